"""What a reply says about itself must agree with what was loaded. Every API here holds five records."""

import itertools
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.errors import ConfigError, DataError, TransientError
from pilake.sources.http import shapes
from pilake.sources.http.claims import Claims
from pilake.sources.http.envelope import fields_around
from pilake.sources.http.failures import failure_in
from tests.connectors.servers import Answer
from tests.connectors.test_http import ids, load, waits  # noqa: F401

# ruff: noqa: F811
FIVE = [{"id": number, "name": f"n{number}"} for number in range(1, 6)]
ALL = [1, 2, 3, 4, 5]


def page(number):
    return FIVE[(number - 1) * 2 :][:2]


def paged(reply):
    """An API that answers with `reply(number, records)`."""
    return lambda asked: reply(number := int(asked.query.get("page", 1)), page(number))


def about_the_reply(report):
    """The warnings, without those on columns that come and go as one table takes replies of several shapes."""
    return [warning for warning in report.warnings if "column(s)" not in warning]


def failing_on(number, failure):
    return paged(lambda n, rows: failure if n == number else {"success": True, "message": "ok", "data": rows})


def test_a_rate_limit_in_a_200_reply_is_tried_again(project, load, waits):
    limited = {"success": False, "message": "rate limit exceeded", "data": None}
    with pytest.raises(TransientError, match=r'says "rate limit exceeded".*disregard: \["success"\]'):
        load(failing_on(2, limited), paging="page", attempts=2)
    refusals = [limited, {"message": "Limite de requisições atingido", "data": []}, {"status": 503, "data": None}]
    load(paged(lambda n, rows: refusals.pop() if n == 2 and refusals else {"data": rows}), paging="page")
    assert (ids(project), waits) == (ALL, [1, 1, 2, 4])


def test_every_way_to_report_a_failure_fails_the_load(project, load):
    load(lambda asked: FIVE)
    for failure in [
        {"success": False, "message": "broken", "data": []},
        {"success": 0, "msg": "broken", "data": []},
        {"ok": False, "error": "broken", "data": page(2)},
        {"status": "error", "message": "broken", "data": None},
        {"status": False, "message": "broken"},
        {"sucesso": "false", "mensagem": "broken", "data": []},
        {"erro": True, "descrição": "broken", "data": []},
        {"meta": {"code": 403, "error_message": "broken"}, "data": []},
        {"errors": [{"status": "422", "detail": "broken"}]},
        {"error": {"code": "BadRequest", "message": {"lang": "en", "value": "broken"}}},
        {"error": "ошибка", "message": "broken", "data": page(2)},
        {"sucesso": False, "mensagem": "broken: erro no item 3", "data": []},
        {"name": "ValidationError", "error": "broken"},
        {"faultstring": "broken", "faultcode": "SOAP-ENV:Client"},
        {"id": "request-7", "errorCode": 17, "message": "broken", "data": None},
    ]:
        with pytest.raises(DataError, match=r'Page 2 .* says ".*broken'):
            load(failing_on(2, failure), paging="page")
        with pytest.raises(DataError, match=r'Page 1 .* says ".*broken'):
            load(lambda asked, failure=failure: failure)
    assert ids(project) == ALL


def test_a_failure_is_not_taken_for_a_record_or_for_the_end(project, load):
    load(lambda asked: FIVE)
    down = {"success": False, "message": "broken"}
    for answer in [
        paged(lambda n, rows: [{"errorCode": "X", "message": "broken"}] if n == 2 else rows),
        paged(lambda n, rows: {"data": {"error": "broken"} if n == 2 else rows}),
        paged(lambda n, rows: down if n == 3 else {"data": rows[: 3 - n], "total_pages": 3}),
    ]:
        with pytest.raises(DataError, match="broken"):
            load(answer, paging="page")
    assert ids(project) == ALL
    assert "3 pages" in load(lambda asked: [{"page": 1, "pages": 3}, page(1)], records="1").warnings[0]


def test_graphql_errors_beside_partial_data_fail_the_load(project, load, monkeypatch):
    load(lambda asked: {"data": {"orders": FIVE}, "errors": []})
    partial = {"data": {"orders": FIVE[:2]}, "errors": [{"message": "Shard 2 is down", "path": ["orders", 2]}]}
    for records, streamed_from in itertools.product(("data.orders", None), (1 << 20, 20)):
        monkeypatch.setattr("pilake.sources.http.pages.STREAM_BYTES", streamed_from)
        monkeypatch.setattr("pilake.sources.http.replies._OUTLINE_BYTES", 70)
        with pytest.raises(DataError, match="\\('errors'\\) beside its records, and says \"Shard 2 is down\""):
            load(lambda asked: partial, records=records, method="POST", body={"query": "{orders {id}}"})
    assert ids(project) == ALL
    assert not load(records="data.orders", disregard="errors").warnings
    assert ids(project) == [1, 2]


def test_a_server_s_message_hides_secrets_and_personal_values(project, api, load):
    project.settings({"AIRFLOW_CONN_API": f"http://me:s3cret@127.0.0.1:{api.port}"})

    def echo(status):
        return lambda asked: Answer({"error": f"Ana\x1b[0m: s3cret, {asked.headers['Authorization']}"}, status)

    for status, kind in [(200, DataError), (403, ConfigError)]:
        with pytest.raises(kind, match=r'says "Ana \[0m: \*\*\*, \*\*\*"'):
            load(echo(status), connection="api")
        with pytest.raises(kind, match="may quote personal data") as raised:
            load(echo(status), connection="api", personal={"subject": "id"})
        assert "Ana" not in "".join(traceback.format_exception(raised.value, limit=0))


def test_fields_that_only_look_like_a_failure_do_not_fail_a_load(project, load):
    for reply, given_settings in [
        ({"data": [row | {"error": "disk full", "success": False} for row in FIVE]}, {}),
        ({"error": {"code": 0, "message": "success"}, "errors": 3, "erro": "N", "success": 0, "data": FIVE}, {}),
        ({"id": 9, "status": "failed", "error": "two steps failed", "total": 80, "data": FIVE}, {}),
        ({"status": "failed", "data": FIVE}, {"params": {"status": "failed"}}),
        ({"job": {"success": False, "count": 9}, "data": FIVE}, {}),
        ({"errors": FIVE}, {"records": "errors"}),
        ({"total": 50, "data": [row | {"price": 10} for row in FIVE]}, {}),
        ({"has_more": False, "next_cursor": "abc", "data": FIVE}, {}),
    ]:
        assert not about_the_reply(load(lambda asked, reply=reply: reply, **{"records": "data", **given_settings}))
        assert ids(project) == ALL


def test_one_record_may_have_fields_called_error_and_success(project, load):
    for record in [{"id": 1, "job": "copy", "error": "disk full"}, {"job": "copy", "success": False, "id": 2}]:
        assert not about_the_reply(load(lambda asked, record=record: record))
        assert ids(project) == [record["id"]]
    with pytest.raises(DataError, match=r"set `records: \.`"):
        load(lambda asked: {"success": False, "wait": 5})
    assert load(records=".").written == 1


def test_a_failure_that_means_nothing_is_left_ends_the_load(project, load):
    for number, ending in [
        (4, {"success": False, "message": "Código 14", "data": None}),  # It follows a short page.
        (3, {"success": False, "message": "Não existem registros para a página [3]"}),
        (3, {"status": "error", "message": "Page not found", "data": []}),
        (1, {"success": False, "message": "No records found", "data": []}),
    ]:
        load(failing_on(number, ending), paging="page")
        assert ids(project) == ALL[: 2 * (number - 1)]


FURTHER = {
    "list of links": lambda n, more: {
        "links": [{"rel": "self", "href": "?"}, *[{"rel": "next", "href": more}][: n < 3]]
    },
    "JSON:API": lambda n, more: {"links": {"self": "/items", "next": more}},
    "HAL": lambda n, more: {"_links": {"next": {"href": more}} if more else {}},
    "OData": lambda n, more: {"@odata.nextLink": more} if more else {},
    "Django REST": lambda n, more: {"count": 5, "next": more, "previous": None},
    "Portuguese pages": lambda n, more: {"pagina": n, "total_de_paginas": 3},
    "Portuguese total": lambda n, more: {"paginação": {"totalRegistros": "5"}},
    "GraphQL": lambda n, more: {"pageInfo": {"hasNextPage": bool(more), "endCursor": "x"}},
    "Spring": lambda n, more: {"number": n - 1, "first": n == 1, "last": n >= 3},
    "Hydra": lambda n, more: {"hydra:view": {"hydra:next": more}},
    "pages left": lambda n, more: {"paginasRestantes": max(0, 3 - n)},
    "Laravel": lambda n, more: {"meta": {"current_page": n, "last_page": 3}},
    "Slack": lambda n, more: {"ok": True, "response_metadata": {"next_cursor": "abc" if more else ""}},
}


def further(style):
    return paged(lambda n, rows: {"rows": rows, **FURTHER[style](n, f"/items?page={n + 1}" if n < 3 else None)})


@pytest.mark.parametrize("style", FURTHER)
def test_pages_that_were_not_read_are_a_warning(project, load, style):
    (warning,) = load(further(style), records="rows").warnings
    assert "Set `paging`" in warning
    assert not load(records="rows", paging="link" if "to `link`" in warning else "page").warnings
    assert ids(project) == ALL


def test_a_wrong_guess_is_overruled_as_the_warning_says(load):
    (warning,) = load(lambda asked: {"meta": {"total": 900}, "data": FIVE}, records="data").warnings
    assert "900 records, and 5 were read" in warning
    assert 'disregard: ["meta.total"]' in warning
    assert not load(records="data", disregard=["meta.total"]).warnings
    assert not load(records="data", paging="none").warnings


def test_headers_count_too(load):
    for name, value in [("X-Total-Count", 5), ("X-WP-TotalPages", 3), ("Content-Range", "0-1/5"), ("X-Next-Page", 2)]:
        (warning,) = load(lambda asked, headers={name: value}: Answer(page(1), headers=headers)).warnings
        assert f"the header {name}" in warning
    assert not about_the_reply(load(lambda asked: Answer(b"id\n1\n2\n", headers={"X-Total-Count": 2})))
    assert "2 were read" in load(lambda asked: Answer(b"id\n1\n2\n", headers={"X-Total-Count": 5})).warnings[0]


def test_paging_that_misses_or_repeats_records_is_a_warning(load):
    def by_offset(asked):
        return {"total": 5, "data": FIVE[max(0, int(asked.query["offset"]) - 1) :][:2]}

    for answer, paging, said in [
        (paged(lambda n, rows: {"content": page(n + 1), "first": n == 0}), "page", "Set `start: 0`"),
        (paged(lambda n, rows: {"data": rows if n < 3 else [], "totalElements": 5}), "page", "and 4 were read"),
        (paged(lambda n, rows: {"data": page(2 * n - 1), "page": 2 * n - 1}), "page", "at page 3, where 2 was due"),
        (paged(lambda n, rows: {"data": rows, "incomplete_results": n == 1}), "page", "it is incomplete"),
        (paged(lambda n, rows: {"content": page(n + 1), "totalPages": 3}), "page", "the records ended on page 2"),
        (by_offset, "offset", "Pages may overlap"),
        (lambda asked: {"data": page(1), "to": None, "has_more": True}, {"type": "cursor", "next": "to"}, "more pages"),
    ]:
        assert said in "".join(load(answer, paging=paging).warnings)


def test_an_empty_page_does_not_end_a_load_that_is_said_to_go_on(project, load):
    answer = paged(lambda n, rows: {"data": {1: FIVE[:2], 3: FIVE[2:]}.get(n, []), "total_pages": 3})
    assert not load(answer, paging="page").warnings
    assert ids(project) == ALL


def test_a_count_of_each_page_s_own_records_is_no_total(project, load):
    for count in (len, lambda rows: 2, lambda rows: 0):
        assert not load(
            paged(lambda n, rows, count=count: {"count": count(rows), "data": rows}), paging="page"
        ).warnings
    with pytest.raises(DataError, match="Page 2"):
        answer = paged(lambda n, rows: {"count": 2, "data": rows} if n == 1 else {"status": "error"})
        load(answer, paging="page", params={"status": "paid"})
    assert ids(project) == ALL


def test_an_object_keyed_by_id_gives_a_row_for_each(project, load):
    def keyed(rows):
        return {str(row["id"]): {"name": row["name"]} for row in rows}

    for answer, given_settings in [
        (lambda asked: {"data": keyed(FIVE)}, {"records": "data"}),
        (lambda asked: {"data": keyed(FIVE)}, {}),
        (lambda asked: keyed(FIVE), {}),
        (paged(lambda n, rows: {"data": keyed(rows)}), {"paging": "page"}),
    ]:
        assert not load(answer, **given_settings).warnings
        assert project.rows("SELECT id, name FROM bronze.items ORDER BY 1") == [(f"{n}", f"n{n}") for n in ALL]


def test_an_object_that_may_be_keyed_is_a_warning(project, load):
    rates = {"data": {"BRL": {"rate": 5}, "EUR": {"rate": 1}}}
    assert "Set `keyed: true`" in load(lambda asked: rates, records="data").warnings[0]
    assert not load(records="data", keyed=False).warnings
    assert not about_the_reply(load(records="data", keyed=True))
    assert project.rows("SELECT id, rate FROM bronze.items ORDER BY 1") == [("BRL", 5), ("EUR", 1)]


def test_a_page_of_one_record_may_be_an_object(project, load):
    load(paged(lambda n, rows: {"data": rows[0] if len(rows) == 1 else rows}), paging="page")
    assert ids(project) == ALL
    with pytest.raises(DataError, match=r"Page 3 .* no list of records"):
        load(paged(lambda n, rows: {"data": {"why": "?"} if n == 3 else rows}), paging="page")
    load(paged(lambda n, rows: {"data": FIVE[0] if n == 1 else None}), paging="page", records="data")
    assert ids(project) == [1]


NAMES = st.sampled_from(
    [
        "data",
        "meta",
        "links",
        "next",
        "error",
        "errors",
        "success",
        "status",
        "code",
        "message",
        "total",
        "page",
        "id",
        "rel",
        "href",
    ]
)
LEAVES = st.none() | st.booleans() | st.integers(-1, 600) | st.sampled_from(["", "next", "error", "²", "/a", "7"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=8)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(NAMES, VALUES), st.lists(VALUES, max_size=2))
def test_what_the_records_hold_never_counts_as_a_failure(envelope, records):
    def verdict(rows):
        fields = list(fields_around({**envelope, "data": rows}, "data"))
        return failure_in(fields, has_records=True), Claims(fields, rows).link

    assert verdict(records) == verdict([])
    assert len(shapes.keyed_records(envelope)) == len(envelope)
    assert all(isinstance(path, str) for path in shapes.likely_paths(envelope))
