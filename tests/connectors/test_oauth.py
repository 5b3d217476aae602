"""OAuth 2.0, against a server that follows RFC 6749 and revokes a grant whose spent refresh token comes again."""

import base64
import gzip
import json
import logging
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest

from pilake.errors import ConfigError, TransientError
from pilake.lake.store import open_store
from tests.connectors.servers import Answer, Api, serving
from tests.connectors.test_docs import blocks
from tests.connectors.test_http import ids, waits  # noqa: F401
from tests.support.project import Project

CLIENT = ("my app", "s3cret:+/%é")


class Provider:
    def __init__(self):
        self.grants, self.pages, self.access, self.refresh = [], [], None, "s3cret-refresh-0"
        self.rotates, self.before_page, self.more = True, lambda number: None, {"expires_in": 3600}

    def __call__(self, asked):
        if asked.path == "/oauth/token":
            return self.token(asked)
        number = int(asked.query.get("page", 1))
        self.before_page(number)
        sent = asked.headers.get("Authorization")
        self.pages.append(sent == f"Bearer {self.access}")
        assert "s3cret" not in str({**asked.headers, "Authorization": ""})
        return [{"id": number}][: number <= 3] if self.pages[-1] else Answer({"message": f"{sent} is void"}, 401)

    def token(self, asked):
        form, client = asked.body, (asked.body.get("client_id"), asked.body.get("client_secret"))
        if basic := asked.headers.get("Authorization"):
            assert client == (None, None)
            client = tuple(map(unquote_plus, base64.b64decode(basic.removeprefix("Basic ")).decode().split(":")))
        if client != CLIENT:
            return Answer({"error": "invalid_client"}, 401)
        self.grants.append(form)
        reply = {"access_token": f"s3cret-access-{len(self.grants)}", "token_type": "Bearer", **self.more}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.refresh:
                self.refresh = None
                return Answer({"error": "invalid_grant", "error_description": f"{form['refresh_token']} is spent"}, 400)
            if self.rotates:
                self.refresh = reply["refresh_token"] = f"s3cret-refresh-{len(self.grants)}"
        self.access = reply["access_token"]
        return reply


@pytest.fixture
def provider(api):
    api.answer = Provider()
    return api.answer


def connect(project, api, password=CLIENT[1], name="items", **extra):
    extra = {"token_url": f"{api.url}/oauth/token", **extra}
    fields = {"conn_type": "http", "host": api.url, "login": CLIENT[0], "password": password, "extra": extra}
    project.settings({"AIRFLOW_CONN_API": json.dumps(fields)})
    source = {"source": "http", "connection": "api", "url": "/items", "paging": "page", "attempts": 2}
    project.pipeline(name, {"bronze": {name: source}})


def test_the_documented_connection(project, api, provider, monkeypatch):
    monkeypatch.setattr(f"{__name__}.CLIENT", ("CLIENT_ID", "CLIENT_SECRET"))
    connect(project, api)
    project.write(".env", blocks("http.md", "sh")[0].replace("https://api.example.com", api.url))
    project.run("items")
    assert provider.grants == [{"grant_type": "client_credentials", "scope": "orders.read"}]


@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_a_token_that_is_revoked_in_a_load_is_renewed(project, api, provider, client_auth):
    connect(project, api, client_auth=client_auth)
    provider.before_page = lambda number: number == 2 and len(provider.grants) == 1 and setattr(provider, "access", "")
    project.run("items")
    assert (ids(project), provider.pages) == ([1, 2, 3], [True, False, True, True, True])
    assert ("client_secret" in provider.grants[0]) == (client_auth == "body")


def test_a_token_is_renewed_before_it_expires(project, api, provider, monkeypatch):
    monkeypatch.setattr("pilake.sources.http.oauth.time", SimpleNamespace(time=lambda: 1790 * len(provider.pages)))
    connect(project, api, refresh_token=provider.refresh)
    project.run("items")
    assert (len(provider.grants), provider.pages) == (2, [True] * 4)


@pytest.mark.parametrize("rotates", [True, False])
def test_a_refresh_token_serves_later_runs_and_other_workers(project, api, provider, tmp_path_factory, caplog, rotates):
    caplog.set_level(logging.DEBUG)
    provider.rotates = rotates
    project.settings({"PILAKE_LAKE": project.workspace.lake_url})
    connect(project, api, refresh_token=provider.refresh)
    other = Project(tmp_path_factory.mktemp("worker"))
    shutil.copy(project.root / ".env", other.root)
    connect(other, api, refresh_token=provider.refresh)
    for worker in (project, other, project):
        provider.access = None
        worker.run("items")
    other.run("items")  # The last access token is still good.
    assert (ids(project), len(provider.grants)) == ([1, 2, 3], 3)
    store = open_store(project.workspace)
    files = [(gzip.decompress if one.key.endswith(".gz") else bytes)(store.get(one.key)) for one in store.entries()]
    assert not any(b"s3cret" in content for content in [*files, caplog.text.encode()])


def test_tasks_that_start_together_spend_a_refresh_token_once(project, api, provider, any_lake):
    granting = provider.token
    provider.token = lambda asked: time.sleep(0.3) or granting(asked)
    for name in "abc":
        connect(project, api, name=name, refresh_token=provider.refresh)
    with ThreadPoolExecutor() as pool:
        assert [reports.popitem()[1].written for reports in pool.map(project.run, "abc")] == [3, 3, 3]
    assert len(provider.grants) == 1


def test_a_rotated_token_survives_a_crash(project, api, provider):
    connect(project, api, refresh_token=provider.refresh)
    reached, killed = threading.Event(), threading.Event()
    provider.before_page = lambda number: reached.set() or killed.wait(60)
    with subprocess.Popen(project.command("run", "items"), cwd=project.root, stdout=subprocess.DEVNULL) as process:
        assert reached.wait(120)
        process.kill()
    provider.access = None
    killed.set()
    project.run("items")
    assert [grant["refresh_token"] for grant in provider.grants] == ["s3cret-refresh-0", "s3cret-refresh-1"]


def test_a_spent_refresh_token_is_replaced_in_the_connection(project, api, provider):
    connect(project, api, refresh_token=provider.refresh)
    project.run("items")
    provider.access, provider.refresh = None, "another program's"
    with pytest.raises(ConfigError, match=r'says "invalid_grant; \*\*\* is spent".*Authorise again'):
        project.run("items")
    provider.refresh = "s3cret-entered-anew"
    connect(project, api, refresh_token=provider.refresh)
    assert project.run("items")["bronze.items"].read == 3


def test_mistakes_name_the_setting(project, api, provider):
    for given, said in [
        ({"password": "wrong"}, "invalid_client.*client_auth"),
        ({"password": ""}, "the secret as its password"),
        ({"client_auth": "post"}, "basic or body"),
        ({"token_url": "auth.example.com/token"}, "Start it with https://"),
    ]:
        connect(project, api, **given)
        with pytest.raises(ConfigError, match=said):
            project.run("items")
    connect(project, api)
    provider.before_page = lambda number: setattr(provider, "access", None)
    with pytest.raises(ConfigError, match=r'401 Unauthorized, and says "\*\*\* is void"'):
        project.run("items")
    provider.more = {"token_type": "mac"}
    with pytest.raises(ConfigError, match="not a bearer token"):
        project.run("items")


def test_the_token_server_is_tried_again_and_never_followed_elsewhere(project, api, provider):
    connect(project, api)
    provider.token = lambda asked: Answer(status=503)
    with pytest.raises(TransientError, match=r"needs a token, but .*/oauth/token answered 503 .*try 2 of 2"):
        project.run("items")
    with serving(Api()) as other:
        provider.token = lambda asked: Answer(status=307, headers={"Location": other.url})
        with pytest.raises(ConfigError, match="answered 307"):
            project.run("items")
        assert not other.asked
