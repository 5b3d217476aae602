"""Exceptions that no part of Pilake wraps. Each is raised in place of a step, since a known one would be wrapped."""

import errno
import socket
import traceback
import urllib.request
from contextlib import closing
from datetime import timedelta

import obstore
import pytest
import requests
import urllib3
from obstore.store import HTTPStore

import pilake
from pilake.runner.step import run_step

PEOPLE = """
bronze:
  people: {source: file, path: data/people.csv, personal: {subject: cpf, columns: [name]}}
silver:
  people: {sql: FROM bronze.people, purpose: billing}
gold:
  headcount: {sql: SELECT count(*) AS n FROM silver.people}
"""


@pytest.fixture
def failure(shop, monkeypatch):
    """Gives the error of a run in which one table's step makes a call."""

    def fail(call, pipeline="shop", table="silver.orders", **options):
        def step_or_call(run, step, report):
            return call() if step.table == table else run_step(run, step, report)

        monkeypatch.setattr("pilake.project.table_run.run_step", step_or_call)
        with pytest.raises(pilake.PilakeError) as raised:
            shop.run(pipeline, **{"tables": [table], **options})
        return raised.value

    return fail


@pytest.fixture
def servers(monkeypatch):
    """The addresses of a port that refuses connections, and of one that accepts them and never answers."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(socket.socket()) as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))
        yield [f"http://127.0.0.1:{one.getsockname()[1]}" for one in (refusing, silent)]


def throw(error, cause=None):
    raise error from cause


def shown(error):
    return "".join(traceback.format_exception(error))


def test_the_message_and_the_place_are_kept_and_so_are_the_reports(failure):
    error = failure(lambda: int("twelve"), tables=None)
    assert "Writing silver.orders failed. Unexpected ValueError: invalid literal" in str(error)
    assert "'twelve'" in error.message and "test_unexpected.py" in error.hint
    assert not error.retryable and error.reports["bronze.orders"].written == 3


def test_the_message_is_hidden_only_where_the_lineage_is_personal(failure, project):
    project.pipeline("people", PEOPLE)
    name = "Maria Silva"
    for table in ("bronze.people", "gold.headcount"):
        error = failure(lambda: int(name), "people", table)
        assert "Unexpected ValueError" in str(error) and name not in shown(error)
    assert name in str(failure(lambda: int(name)))
    assert failure(lambda: throw(ConnectionError(name)), "people", "gold.headcount").retryable


def test_secrets_are_always_hidden(failure, project, monkeypatch):
    project.settings({"AWS_SECRET_ACCESS_KEY": "lake/secret", "AIRFLOW_CONN_ERP": "mysql://me:p%40ss-word@db/erp"})
    monkeypatch.setenv("AIRFLOW_CONN_API", '{"conn_type": "http", "extra": {"headers": {"X-Auth": "in-extra"}}}')
    text = "tried lake/secret, lake%2Fsecret, p@ss-word and in-extra at https://ana:typed@example.org/a?sig=signed&b=1"
    error = failure(lambda: throw(RuntimeError(text)))
    assert error.message.endswith("tried ***, ***, *** and *** at https://***@example.org/a?sig=***&b=***")
    assert not [secret for secret in ("lake/secret", "p@ss-word", "in-extra", "signed") if secret in shown(error)]


def with_obstore(url):
    options = {"allow_http": True, "timeout": timedelta(seconds=0.2)}
    obstore.get(HTTPStore(url, client_options=options, retry_config={"max_retries": 0}), "a")


@pytest.mark.parametrize(
    "fetch",
    [
        pytest.param(lambda url: requests.get(url, timeout=0.2), id="requests"),
        pytest.param(lambda url: urllib3.request("GET", url, timeout=0.2, retries=0), id="urllib3"),
        pytest.param(lambda url: urllib3.request("GET", url, timeout=0.2, retries=False), id="urllib3-once"),
        pytest.param(lambda url: urllib.request.urlopen(url, timeout=0.2), id="urllib"),
        pytest.param(with_obstore, id="obstore"),
    ],
)
def test_a_refused_connection_and_a_timeout_can_be_retried(failure, servers, fetch):
    for url in servers:
        error = failure(lambda url=url: fetch(url))
        assert error.retryable and "network error" in error.message, error


@pytest.mark.parametrize(
    ("error", "cause", "retryable"),
    [
        (OSError(errno.EHOSTUNREACH, "No route to host"), None, True),
        (socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution"), None, True),
        (RuntimeError("The driver gave up"), ConnectionResetError(), True),
        (PermissionError(errno.EACCES, "Permission denied"), None, False),
        (requests.HTTPError("404 Client Error"), None, False),
        (requests.exceptions.MissingSchema("Invalid URL"), None, False),
    ],
)
def test_only_an_error_of_the_network_is_retried(failure, error, cause, retryable):
    assert failure(lambda: throw(error, cause)).retryable is retryable
