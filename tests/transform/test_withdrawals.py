"""An incremental table follows deleted keys, corrected files and late dimension rows."""

import pyarrow as pa
import pytest

from pilake.errors import DataError
from pilake.sources.base import Checkpoint, Present, Rows

UPSERT = {"incremental": True, "write": "upsert", "key": ["id"]}
FILES = {"source": "file", "path": "data/*.csv", "mode": "incremental"}


def rows(project, table, columns="id, status"):
    return project.rows(f"SELECT {columns} FROM {table} ORDER BY ALL")


@pytest.mark.parametrize("keyed", [{"key": ["id"]}, {}])
@pytest.mark.parametrize("columns", ["id, status", "id + 0 AS id, status", "id, status, now() AS seen"])
def test_a_corrected_file_keeps_its_place_and_loses_what_it_no_longer_has(project, keyed, columns):
    silver = {"o": {"sql": f"SELECT {columns} FROM bronze.o", **UPSERT}}
    project.pipeline("p", {"bronze": {"o": {**FILES, **keyed}}, "silver": silver})
    for name, lines in (("01", "1,open\n2,opne\n3,x\n4,old"), ("02", "1,paid\n4,new"), ("01", "1,open\n2,open\n4,old")):
        project.write(f"data/{name}.csv", f"id,status\n{lines}\n")
        report = project.run("p")["silver.o"]
    assert rows(project, "silver.o") == [(1, "paid"), (2, "open"), (4, "new")]
    assert ("rebuilt for a correction" in report.counts) == ("+" in columns)
    project.write("data/02.csv", "id,status\n1,paid\n")
    project.run("p")
    assert rows(project, "silver.o") == [(1, "paid"), (2, "open"), (4, "old")]


def test_files_of_one_load_keep_their_order_when_one_is_corrected(project):
    project.pipeline("p", {"bronze": {"o": {**FILES, "key": "id"}}})
    project.write("data/01.csv", "id,status\n1,open\n2,opne\n"), project.write("data/02.csv", "id,status\n1,paid\n")
    project.run("p")
    project.write("data/01.csv", "id,status\n2,open\n3,x\n4,x\n1,open\n")
    project.run("p")
    assert rows(project, "bronze.o")[:2] == [(1, "paid"), (2, "open")]


def test_newest_by_decides_whatever_the_order_of_the_loads(project):
    silver = {"o": {"sql": "SELECT id, status FROM bronze.o", **UPSERT}}
    project.pipeline("p", {"bronze": {"o": {**FILES, "key": "id", "newest_by": "Counted At"}}, "silver": silver})
    for name, lines in (("a", "1,new,2026-02-01\n2,old,2026-01-01"), ("b", "1,old,2026-01-01\n2,new,2026-02-01")):
        project.write(f"data/{name}.csv", f"id,status,Counted At\n{lines}\n")
        project.run("p")
    assert rows(project, "silver.o") == rows(project, "bronze.o") == [(1, "new"), (2, "new")]


@pytest.fixture(params=["detect", "cdc"])
def feed(request, project, monkeypatch):
    """Loads changes as a database with `deletes: detect` does, or as Airbyte's CDC does. None deletes a key."""
    live = {}
    source = {"source": "sql", "connection": "x", "table": "o", "mode": "incremental", "cursor": "id", "key": "id"}

    def run(changes, silver, **options):
        now = {key: status for key, status in (live | changes).items() if status}
        sent = {key: status for key, status in changes.items() if status or request.param == "cdc"}
        data = {"id": pa.array(sent, pa.int64()), "status": pa.array(sent.values(), pa.string())}
        if request.param == "cdc":
            data["_ab_cdc_deleted_at"] = pa.array([None if s else "2026-11-01" for s in sent.values()], pa.string())
        listed = [Present(pa.table({"id": pa.array(now, pa.int64())}))] if request.param == "detect" else []
        monkeypatch.setattr(
            "pilake.sources.sql.read", lambda *_: (e for e in [Rows(pa.table(data)), *listed, Checkpoint({})])
        )
        deletes = {"deletes": "detect"} if listed else {}
        project.pipeline("p", {"bronze": {"o": source | deletes}, "silver": silver})
        reports = project.run("p", **options)
        live.update(changes)
        return reports

    run.kind = request.param
    return run


def test_a_deleted_key_leaves_every_table_and_may_come_back(project, feed):
    sql = "SELECT id, status FROM bronze.o"
    silver = {
        "whole": {"sql": sql},
        "upsert": {"sql": sql, **UPSERT},
        "unproved": {"sql": "SELECT id * 1 AS id, status FROM bronze.o", **UPSERT},
        "append": {"sql": sql, "incremental": True, "write": "append"},
        "history": {"sql": sql, **UPSERT, "write": "history"},
    }
    tables = ["bronze.o", *(f"silver.{name}" for name in list(silver)[:-1]), "silver.history WHERE _is_current"]
    feed({1: "a", 2: "b", 3: "c", 4: "d"}, silver)
    assert feed({2: None, 5: "e"}, silver)["bronze.o"].counts["keys deleted"] == 1
    for table in tables:
        assert rows(project, table) == [(1, "a"), (3, "c"), (4, "d"), (5, "e")], table
    assert not any(report.changed for report in feed({}, silver).values())
    feed({2: "back", 1: None}, silver)
    for table in tables:
        assert rows(project, table) == [(2, "back"), (3, "c"), (4, "d"), (5, "e")], table
    assert len(rows(project, "silver.history")) == 6


def test_a_mass_deletion_stops_until_it_is_allowed(project, feed):
    feed({1: "a", 2: "b", 3: "c"}, {})
    with pytest.raises(DataError, match=r"delete 2 of 3 keys.*--allow-deletes"):
        feed({1: None, 2: None, 4: "d"}, {})
    assert len(rows(project, "bronze.o")) == 3
    feed({1: None, 2: None, 4: "d"}, {}, allow_deletes=True)
    assert rows(project, "bronze.o") == [(3, "c"), (4, "d")]


def test_a_history_table_that_reads_the_mark_of_a_deletion_still_sees_it(project, feed):
    mark = "_deleted_at" if feed.kind == "detect" else "ab_cdc_deleted_at"
    table = {"sql": f"SELECT id, status, {mark} AS gone FROM bronze.o", **UPSERT, "write": "history"}
    silver = {"o": {**table, "deleted_when": "gone IS NOT NULL", "track": "status"}}
    feed({1: "a", 2: "b", 3: "c"}, silver)
    assert feed({2: None}, silver)["silver.o"].read == 1
    assert rows(project, "silver.o", "id, _is_current") == [(1, True), (2, False), (3, True)]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ({"write": "append"}, [(1, 1), (2, 2), (3, 1), (3, 2)]),
        ({"write": "upsert", "key": "id"}, [(1, 1), (2, 2), (3, 1)]),
        ({"write": "history", "key": "id"}, [(1, 1), (2, 2), (3, 1)]),
        ({"write": "replace", "by": "batch"}, [(1, 1), (2, 2), (3, 1), (3, 2)]),
    ],
)
def test_a_fact_whose_dimension_row_was_late_is_tried_again(project, write, expected):
    check = {"column": "shop", "references": "silver.shops.id", "on_fail": "reject"}
    facts = {"sql": "SELECT id, shop, batch FROM bronze.facts", "incremental": True, "checks": [check], **write}
    bronze = {"facts": FILES, "shops": {"source": "file", "path": "shops.csv"}}
    project.pipeline(
        "p", {"bronze": bronze, "silver": {"shops": {"sql": "SELECT id FROM bronze.shops"}, "facts": facts}}
    )
    project.write("shops.csv", "id\n1\n")
    for batch, lines in enumerate((["1,1", "2,2", "3,2", "4,9"], ["3,1"])):
        project.write(f"data/{batch}.csv", "id,shop,batch\n" + "".join(f"{line},{batch}\n" for line in lines))
        project.run("p")
    project.write("shops.csv", "id\n1\n2\n")
    project.run("p")
    assert rows(project, "silver.facts", "id, shop") == expected
    assert rows(project, "silver.facts_rejects", "id") == [(4,)]
    assert project.run("p")["silver.facts"].skipped
