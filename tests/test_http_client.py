"""Every HTTP client, against servers on loopback that fail in each way."""

import socket
import threading
from contextlib import contextmanager

import pytest

from pilake.cluster.client import fetch
from pilake.connections import parse_connection
from pilake.errors import TransientError
from pilake.http_client import Fault, HttpClient
from pilake.notices import post_webhook
from pilake.serving.http import Login
from pilake.serving.superset_api import Superset
from pilake.sources.airbyte.api import Api
from pilake.sources.download import Download
from pilake.stacks.portainer_api import PortainerApi

CUT = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"


@contextmanager
def server(answer):
    """Gives an address. With no answer the port is closed, and with an empty one the server says nothing."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))

        def serve():
            with listener.accept()[0] as connection:
                connection.recv(1 << 16)
                connection.sendall(answer)
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(1 << 16):
                    pass

        if answer is not None:
            listener.listen()
        if answer:
            threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


class Plain(HttpClient):
    def failure(self, fault, error, url):
        return LookupError(fault)


@pytest.mark.parametrize(
    ("answer", "scheme", "header", "fault"),
    [
        (None, "http", "x", Fault.UNREACHABLE),
        (b"", "http", "x", Fault.TIMEOUT),
        (CUT, "http", "x", Fault.CUT),
        (None, "htp", "x", Fault.ADDRESS),
        (None, "http", "two\nlines", Fault.HEADER),
    ],
)
def test_a_failure_is_sorted_by_its_cause(answer, scheme, header, fault):
    client = Plain(timeout=0.2 if answer == b"" else 60, environment=False)
    with server(answer) as url, pytest.raises(LookupError) as raised:
        client.request("GET", url.replace("http", scheme), headers={"X-Token": header})
    assert raised.value.args == (fault,)


def download(url, folder):
    with Download(f"{url}/a.csv?token=hunter2", folder).open():
        pass


CALLS = {
    "Superset at": lambda url, _: Superset(Login(url, "ana", "hunter2")).log_in(),
    "Portainer at": lambda url, _: PortainerApi(url, "hunter2").call("GET", "/endpoints"),
    "The Airbyte server": lambda url, _: Api(parse_connection("a", url), str).call("GET", "/jobs", key="hunter2"),
    "The master at": lambda url, _: fetch(f"{url}/workers", token="hunter2"),
    "The webhook of": lambda url, _: post_webhook(parse_connection("chat", f"{url}/hunter2"), "Hello"),
    "could not be downloaded": download,
}


@pytest.mark.parametrize("answer", [None, CUT], ids=["closed", "cut"])
@pytest.mark.parametrize("said", CALLS)
def test_an_outage_is_retried_and_shows_no_secret(tmp_path, said, answer):
    with server(answer) as url, pytest.raises(TransientError, match=said) as raised:
        CALLS[said](url, tmp_path)
    assert "hunter2" not in str(raised.value) and raised.value.__suppress_context__
