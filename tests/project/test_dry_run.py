"""`pilake run --dry-run`."""

import pytest

from pilake.project.checking import check_workspace
from pilake.project.request import Request
from pilake.project.running import preview_pipeline
from tests.support.engines import Engine

POSITIVE = {"condition": "total > 0", "on_fail": "reject"}
TOTALS = "SELECT city, sum(total) AS total FROM silver.orders GROUP BY city"


def declare(engine, sql="SELECT id, city, total FROM bronze.orders", gold=TOTALS, **keys):
    bronze = {"orders": {"source": "file", "path": "orders.csv"}}
    silver = {"orders": engine.table(sql, **keys)}
    totals = engine.table(gold, checks=[{"unique": "city"}])
    engine.project.pipeline("p", {"bronze": bronze, "silver": silver, "gold": {"totals": totals}})


def first_run(engine, **keys):
    engine.project.write("orders.csv", "id,city,total\n1,Recife,10\n2,Recife,20\n3,Natal,30\n")
    declare(engine, **keys)
    engine.project.run("p")


def everything(project):
    """A job takes its table's lock, which is an object in the lake."""
    entries = (entry for entry in project.lake.store.entries() if not entry.key.startswith("_locks/"))
    local = [path for path in (project.root / ".pilake" / "scratch").iterdir() if path.is_dir()]
    return sorted((entry.key, entry.etag) for entry in entries), local, project.workspace.dotenv


def preview(project, name="p", **request):
    before = everything(project)
    found = preview_pipeline(project.workspace, name, Request(**request), project.options.get("spark"))
    assert everything(project) == before
    return {one.report.table: one for one in found}


def counts(one):
    assert one.error is None, one.error
    return one.difference.added, one.difference.changed, one.difference.removed, one.difference.rows


def change_and_preview(engine):
    first_run(engine, checks=[{"unique": "id"}, POSITIVE])
    engine.project.write("orders.csv", "not, read, at all")
    sql = "SELECT id, city, total - 10 AS total, 'x' AS note FROM bronze.orders WHERE id < 3"
    declare(engine, sql, checks=[{"unique": "id"}, POSITIVE])
    found = preview(engine.project)
    assert counts(found["silver.orders"]) == (0, 1, 2, 1) and found["silver.orders"].report.rejected == 1
    assert found["silver.orders"].difference.new_columns == {"note": "text"}
    assert counts(found["gold.totals"]) == (0, 1, 1, 1)
    assert found["gold.totals"].difference.samples["after"].to_pylist() == [{"city": "Recife", "total": 10}]


def test_later_tables_read_what_earlier_ones_would_hold_and_nothing_is_left(any_lake):
    change_and_preview(Engine("duckdb", any_lake))


def test_so_do_jobs(job_project):
    change_and_preview(Engine("job", job_project))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (2, 0, 2, 3)),
        ({"write": "append"}, (3, 0, 0, 6)),
        ({"write": "append", "incremental": True}, (3, 0, 0, 6)),
        ({"write": "upsert", "key": "id"}, (1, 1, 0, 4)),
        ({"write": "history", "key": "id"}, (2, 2, 0, 5)),
    ],
)
def test_the_preview_is_what_the_run_then_does(project, keys, expected):
    first_run(Engine("duckdb", project), **keys)
    project.write("orders.csv", "id,city,total\n1,Recife,10\n2,Recife,21\n4,Natal,40\n")
    project.run("bronze.orders")
    found = preview(project)
    assert counts(found["silver.orders"]) == expected
    project.run("p")
    assert [project.lake.require(table).rows for table in found] == [one.difference.rows for one in found.values()]
    assert keys == {"write": "append"} or not any(one.difference for one in preview(project).values())


def test_a_rebuild_shows_what_new_code_would_do_to_the_loads_already_read(project):
    keys = {"write": "upsert", "key": "id", "incremental": True}
    first_run(engine := Engine("duckdb", project), **keys)
    declare(engine, "SELECT id, city, total + 1 AS total FROM bronze.orders", **keys)
    for request, changed in (({}, 0), ({"rebuild": True}, 3), ({"where": "city = 'Natal'"}, 1)):
        assert counts(preview(project, "silver.orders", **request)["silver.orders"]) == (0, changed, 0, 3)


def test_a_table_with_a_long_log_and_a_new_one_with_pseudonyms(project):
    first_run(engine := Engine("duckdb", project), write="append")
    for _ in range(11):
        project.run("silver.orders")
    declare(engine, write="append")
    project.pipeline("q", {"gold": {"hidden": {"sql": "SELECT DISTINCT pseudonym(id) AS who FROM silver.orders"}}})
    found = preview(project, "silver.orders+")
    assert counts(found["silver.orders"]) == (3, 0, 0, 39)
    assert found["gold.hidden"].new and counts(found["gold.hidden"]) == (3, 0, 0, 3)


@pytest.mark.slow
def test_the_command_prints_columns_rows_and_what_would_fail(project):
    first_run(engine := Engine("duckdb", project), checks=[{"unique": "id"}])
    declare(engine, "SELECT id, upper(city) AS city, total / 4 AS total FROM bronze.orders", checks=[{"unique": "id"}])
    shown = project.cli("run", "p", "--dry-run", check=True).stdout
    for text in ("types changed: total (bigint to double)", "city in 3 row(s)", "RECIFE", "nothing was written"):
        assert text in shown
    declare(engine, checks=[{"condition": "total > 10"}])
    done = project.cli("run", "p", "--dry-run")
    assert done.returncode == 1 and "would fail" in done.stdout and "not run" in done.stdout
    assert "check total > 10 failed: 1 row(s)" in done.stderr


def test_changed_code_on_a_history_table_warns_before_and_when_it_opens_versions(project):
    def warnings():
        return " ".join(check_workspace(project.workspace).warnings)

    first_run(engine := Engine("duckdb", project), write="history", key="id")
    assert not warnings()
    declare(engine, "SELECT id, city, total FROM bronze.orders WHERE true", write="history", key="id")
    assert not project.run("p")["silver.orders"].warnings and not warnings()
    project.write("orders.csv", "id,city,total\n1,Recife,11\n2,Recife,21\n3,Natal,31\n")
    assert not project.run("p")["silver.orders"].warnings

    declare(engine, "SELECT id, upper(city) AS city, total FROM bronze.orders", write="history", key="id")
    assert "the code of silver.orders has changed" in warnings() and "--dry-run" in warnings()
    assert "3 of 3 current keys get a new version" in preview(project)["silver.orders"].report.warnings[0]
    version = project.lake.require("silver.orders").version
    (warning,) = project.run("p")["silver.orders"].warnings
    assert f"pilake restore silver.orders --version {version}" in warning and not warnings()
