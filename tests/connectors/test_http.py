"""Paging, credentials, retries and files of `source: http`."""

import base64
import gzip
import json
import threading
import traceback
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime
from types import SimpleNamespace

import pytest

from pilake.errors import ConfigError, DataError, TransientError
from tests.connectors.servers import Answer, Api, serving
from tests.files.reading import zipped

ITEMS = [{"id": number} for number in range(7)]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr("pilake.sources.http.client.time", SimpleNamespace(sleep=asked.append))
    return asked


@pytest.fixture
def load(project, api):
    def run(answer=None, **settings):
        api.answer = answer or api.answer
        project.pipeline("api", {"bronze": {"items": {"source": "http", "url": f"{api.url}/items", **settings}}})
        return project.run("api")["bronze.items"]

    return run


def ids(project):
    return [key for (key,) in project.rows("SELECT id FROM bronze.items ORDER BY id")]


def page(number):
    return ITEMS[(int(number) - 1) * 3 :][:3]


def linked(asked):
    number = int(asked.query.get("p", 1))
    following = f'</items?p={number + 1}>; rel="next", ' if page(number + 1) else ""
    return Answer(page(number), headers={"Link": following + '</items?p=1>; rel="first"'})


def by_token(asked):
    number = int(asked.query.get("after", "t+1")[2:])
    return {"items": page(number), "meta": {"next": f"t+{number + 1}" if page(number + 1) else None}}


def by_last_id(asked):
    start = int(asked.query.get("starting_after", -1)) + 1
    return {"data": ITEMS[start : start + 3], "has_more": start + 3 < len(ITEMS)}


def by_address(asked):
    number = int(asked.query.get("p", 1))
    return {"value": page(number)} | ({"@odata.nextLink": f"items?p={number + 1}"} if page(number + 1) else {})


PAGING = {
    "page": ("page", lambda asked: {"dados": page(asked.query["page"]), "links": [{"rel": "self"}]}),
    "from zero": ({"type": "page", "param": "p", "start": 0}, lambda asked: page(int(asked.query["p"]) + 1)),
    "404 at the end": ("page", lambda asked: page(asked.query["page"]) or Answer(status=404)),
    "400 at the end": ("page", lambda asked: page(asked.query["page"]) or Answer(status=400)),
    "last page again": ("page", lambda asked: page(min(3, int(asked.query["page"])))),
    "offset": ("offset", lambda asked: {"r": {"orders": ITEMS[int(asked.query["offset"]) :][:2]}}),
    "total": ({"type": "page", "total": "count"}, lambda asked: {"count": 7, "results": page(asked.query["page"])}),
    "token": ({"type": "cursor", "param": "after", "next": "meta.next"}, by_token),
    "last id": ({"type": "cursor", "param": "starting_after", "next": "data.-1.id", "more": "has_more"}, by_last_id),
    "link header": (None, linked),
    "address in the body": ({"type": "link", "next": "@odata.nextLink"}, by_address),
}


@pytest.mark.parametrize("style", PAGING)
def test_paging_reads_every_record(project, load, style):
    paging, answer = PAGING[style]
    assert not load(answer, paging=paging).warnings
    assert ids(project) == list(range(7))


def test_paging_in_the_body_of_a_post(project, api, load):
    paging = {"type": "page", "send": "body", "param": "variables.page"}
    load(lambda asked: page(asked.body["variables"]["page"]), method="POST", body={"query": "q"}, paging=paging)
    assert ids(project) == list(range(7))
    assert api.asked[1].body == {"query": "q", "variables": {"page": 2}}


def test_paging_that_loops_is_stopped(api, load):
    for paging, answer in [
        ("page", lambda asked: page(1)),
        ("link", lambda asked: Answer([{"id": len(api.asked)}], headers={"Link": "</items>; rel=next"})),
        ({"type": "cursor", "next": "next"}, lambda asked: {"data": [{"id": len(api.asked)}], "next": "same"}),
        ({"type": "page", "max_pages": 4}, lambda asked: [{"id": len(api.asked)}]),
    ]:
        api.asked.clear()
        with pytest.raises(DataError, match=r"loops|more than 4 pages"):
            load(answer, paging=paging)
        assert len(api.asked) <= 4


def test_a_short_load_never_looks_complete(project, load):
    load(lambda asked: ITEMS)
    with pytest.raises(TransientError, match="said it has 9 records, and gave 7"):
        load(lambda asked: {"n": 9, "data": page(asked.query["page"])}, paging={"type": "page", "total": "n"})
    with pytest.raises(DataError, match=r"Page 2 .* has: message"):
        load(lambda asked: {"data": page(1)} if asked.query["page"] == "1" else {"message": "quota"}, paging="page")
    for reply, records in [({"error": "quota"}, None), ({"data": None, "errors": [{"message": "no"}]}, "data")]:
        with pytest.raises(DataError, match="in place of records"):
            load(lambda asked, reply=reply: reply, records=records)
    with pytest.raises(DataError, match="The reply has: data"):
        load(lambda asked: {"data": ITEMS}, records="items")
    with pytest.raises(TransientError, match="cut"):
        load(lambda asked: Answer(json.dumps(ITEMS).encode()[:30], measured=False))
    with pytest.raises(TransientError, match="cut"):
        load(lambda asked: Answer(b"id\n1\n", measured=False, headers={"Content-Length": 99}), attempts=2)
    assert ids(project) == list(range(7))
    assert "Set `paging`" in load(lambda asked: {"results": page(1), "next": "/items?p=2"}).warnings[-1]


def test_json_numbers_are_exact_and_nested_values_whole(project, load):
    body = b'[{"id": 9007199254740993, "sum": 12345678901234567890.12, '
    body += b'"to": {"city": "S\\u00e3o Paulo"}, "on": "2024-05-01"}]'
    load(lambda asked: Answer(gzip.compress(body), headers={"Content-Encoding": "gzip"}), columns={"on": "timestamp"})
    assert project.rows("""SELECT id, sum, "to"->>'city', "on" FROM bronze.items""") == [
        (2**53 + 1, Decimal("12345678901234567890.12"), "São Paulo", datetime(2024, 5, 1, tzinfo=UTC))
    ]


def test_a_reply_that_is_a_file_is_read_as_one(project, load):
    text = "id;preço\n1;1.234,56\n"
    load(lambda asked: text.encode("latin-1"), mode="incremental", cursor="id")
    text += "2;0,50\n"
    assert load(mode="incremental", cursor="id").written == 1
    assert project.rows("SELECT id, preco FROM bronze.items ORDER BY id") == [
        (1, Decimal("1234.56")),
        (2, Decimal("0.5")),
    ]


def test_a_file_s_unreadable_lines_are_rejected_once(project, load):
    text = "id,a,b\n1,x,y\n2,x,y,z\n3,x,y\n"
    settings = {"mode": "incremental", "cursor": "id"}
    assert load(lambda asked: text.encode(), **settings).rejected == 1
    assert not load(**settings).changed
    text += "2,x,y,z\n"
    assert [load(**settings).rejected for _ in range(2)] == [1, 0]
    assert project.rows("SELECT _line FROM bronze.items_rejects ORDER BY 1") == [(3,), (5,)]


def test_the_rejects_of_an_archive_have_the_origin_of_its_rows(project, api, load):
    load(lambda asked: zipped({"a.csv": "id,a\n1,x\n2,x,y\n3,x\n"}))
    assert project.rows("SELECT _source, _reason[:6] FROM bronze.items_rejects") == [(f"{api.url}/items", "a.csv:")]


def test_a_large_json_reply_streams(project, load, monkeypatch):
    monkeypatch.setattr("pilake.sources.http.pages.STREAM_BYTES", 20)
    settings = {"records": "data", "mode": "incremental", "cursor": "meta.n"}
    load(lambda asked: {"data": [{"id": n, "meta": {"n": n}} for n in range(5)]}, **settings)
    assert load(lambda asked: {"data": [{"id": n, "meta": {"n": n}} for n in range(7)]}, **settings).written == 2
    assert ids(project) == list(range(7))


@pytest.mark.parametrize(
    ("value", "settings", "sent"),
    [
        ("2024-05-01T12:00:00.5-03:00", {"lookback": "1h"}, "2024-05-01T10:59:59-03:00"),
        ("2024-05-01 12:00:00", {}, "2024-05-01 11:59:59"),
        ("2024-05-01", {}, "2024-04-30"),
        ("2024-05-01T12:00:00Z", {"since_format": "%d/%m/%Y"}, "01/05/2024"),
        ("2024-05-01T12:00:00Z", {"since_format": "unix"}, "1714564799"),
        ("9007199254740993", {}, "9007199254740992"),
    ],
)
def test_the_saved_cursor_is_sent_as_the_api_writes_it(api, load, value, settings, sent):
    settings = {"mode": "incremental", "cursor": "at", "since": "from", "params": {"from": "start"}, **settings}
    load(lambda asked: [{"at": value}], **settings)
    assert load(**settings).written == 0
    assert [asked.query["from"] for asked in api.asked] == ["start", sent]


def test_records_in_any_order_are_loaded_once(project, load):
    times = ["2024-05-01T12:00:00Z", "2024-05-01T10:00:00-03:00", "2024-05-01T09:00:00Z"]
    settings = {"mode": "incremental", "cursor": "at"}
    load(lambda asked: [{"id": key, "at": time} for key, time in enumerate(times)], **settings)
    times += ["2024-05-01T13:00:00Z", "2024-05-01T11:00:00-03:00"]
    assert load(**settings).written == 2
    with pytest.raises(DataError, match="Remove `ascending`"):
        load(**settings, ascending=True)
    assert ids(project) == list(range(5))


def test_a_cursor_that_no_record_has_is_a_mistake(load):
    with pytest.raises(ConfigError, match="No record has the field 'updated'"):
        load(lambda asked: ITEMS, mode="incremental", cursor="updated")


CREDENTIALS = {
    "basic": ("me:s3cret@{host}", {}, "Basic " + base64.b64encode(b"me:s3cret").decode()),
    "bearer": (":s3cret@{host}", {}, "Bearer s3cret"),
    "header": (":s3cret@{host}", {"token_header": "X-Key"}, "'X-Key': 's3cret'"),
    "extra": ("{host}?X-Key=s3cret", {}, "'X-Key': 's3cret'"),
    "parameter": (":s3cret@{host}", {"token_param": "key"}, "'key': 's3cret'"),
}


@pytest.mark.parametrize("style", CREDENTIALS)
def test_credentials_go_to_their_own_host_only(project, api, load, style):
    address, settings, expected = CREDENTIALS[style]
    project.settings({"AIRFLOW_CONN_API": "http://" + address.format(host=f"127.0.0.1:{api.port}")})
    with serving(Api()) as other:
        other.answer = lambda asked: Answer(
            [{"id": len(other.asked)}], headers={"Link": "</2>; rel=next"} if asked.path == "/1" else {}
        )
        query = "?key=s3cret" if style == "parameter" else ""
        moves = {"/items": "/moved", "/moved": f"{other.url}/1{query}"}
        load(
            lambda asked: Answer(status=302, headers={"Location": moves[asked.path], "Set-Cookie": "session=s3cret"}),
            connection="api",
            url="items",
            **settings,
        )
        assert [expected in str(asked) for asked in api.asked] == [True, True]
        assert len(other.asked) == 2
        assert not any(word in str(other.asked) for word in ("s3cret", "Authorization"))
        with pytest.raises(ConfigError, match="somewhere else"):
            load(connection="api", url=other.url, **settings)
    assert project.rows("SELECT DISTINCT _source FROM bronze.items") == [(f"{api.url}/items",)]


def test_a_connection_may_have_its_port_in_the_host_too(project, api, load):
    project.settings({"AIRFLOW_CONN_API": json.dumps({"conn_type": "http", "host": api.url, "port": api.port})})
    load(lambda asked: ITEMS, connection="api", url="items")
    assert ids(project) == list(range(7))


def test_errors_hold_no_secret(project, api, load):
    for status, kind in [(401, ConfigError), (503, TransientError)]:
        project.settings({"AIRFLOW_CONN_API": "http://:s3cret@"})
        with pytest.raises(kind, match=str(status)) as raised:
            load(lambda asked, status=status: Answer(b"s3cret", status), connection="api", token_param="key")
        assert "s3cret" not in "".join(traceback.format_exception(raised.value, limit=0))
    project.settings({"AIRFLOW_CONN_API": "http://:s3cret%0A@"})
    with pytest.raises(ConfigError, match="line break") as raised:
        load(connection="api")
    assert "s3cret" not in "".join(traceback.format_exception(raised.value, limit=0))


def test_retries_back_off_and_obey_retry_after(project, load, waits):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=300), usegmt=True)
    answers = [
        Answer(status=500),
        Answer(status=502),
        Answer(status=429, headers={"Retry-After": 42}),
        Answer(status=503, headers={"Retry-After": later}),
        ITEMS,
    ]
    load(lambda asked: answers.pop(0))
    assert waits == [1, 2, 42, pytest.approx(270, abs=30)]
    assert ids(project) == list(range(7))
    with pytest.raises(TransientError, match="wait of 60 minutes"):
        load(lambda asked: Answer(status=429, headers={"Retry-After": 3600}))
    assert len(waits) == 4


def test_a_silent_server_times_out(load):
    released = threading.Event()
    with pytest.raises(TransientError, match="did not answer in time"):
        load(lambda asked: released.wait(30), request_timeout="0.1s", attempts=2)
    released.set()
