"""Backfills, old runs that are cleared, and corrections."""

from dataclasses import replace
from datetime import date

import pytest

from pilake.errors import ConfigError, DataError
from pilake.lake.commits import Change
from pilake.lake.writing import writing
from pilake.project.running import ticks_of

DATED = {"source": "file", "path": "data/{{ ds }}.csv"}


def count(project, table):
    return project.rows(f"SELECT count(*) FROM {table}")[0][0]


@pytest.fixture
def days(project):
    for day in (1, 2, 3):
        project.write(f"data/2026-11-0{day}.csv", f"day,total\n2026-11-0{day},{day}\n2026-11-0{day},10\n")
    return project


@pytest.fixture
def undated(project, api):
    api.answer = lambda asked: [{"id": number, "asked": len(api.asked)} for number in range(3)]
    source = {"source": "http", "url": api.url}
    silver = {
        "each_run": {"sql": "SELECT id FROM bronze.whole", "write": "append"},
        "each_load": {"sql": "SELECT id FROM bronze.whole", "write": "append", "incremental": True},
    }
    project.pipeline("p", {"bronze": {"added": {**source, "mode": "append"}, "whole": source}, "silver": silver})
    return lambda: {count(project, table) for table in ("bronze.added", "silver.each_run", "silver.each_load")}


def test_a_run_of_any_age_can_be_repeated(project, undated):
    for run_id in ("older", "newer", "older", "newer"):
        reports = project.run("p", id=run_id)
    assert undated() == {6}
    assert "already appended" in reports["bronze.added"].warnings[0]


def test_a_table_that_kept_no_log_of_its_runs_finds_them_in_its_history(project, undated, tmp_path):
    project.run("p", id="older"), project.run("p", id="newer")
    for table in project.lake.names():
        with writing(project.lake, table, tmp_path) as writer:
            writer.amend(table, Change(schema=writer.base.schema), replace(writer.state, runs={}))
    project.run("p", id="older")
    assert undated() == {6}


def test_a_run_that_is_too_old_to_be_remembered_adds_nothing(project, undated, monkeypatch):
    monkeypatch.setattr("pilake.runner.repeats.KEPT_RUNS", 2)
    for day in (1, 2, 3, 1):
        project.run("p", id=f"day {day}", date=date(2026, 11, day))
    assert undated() == {9}


def test_a_backfill_of_a_pipeline_that_uses_no_date_adds_its_rows_once(project, undated):
    done = project.cli("run", "p", "--from", "2026-11-01", "--to", "2026-11-03", check=True)
    assert undated() == {3}
    assert "2026-11-03" in done.stdout and "would only get the same rows again" in done.stdout


def test_a_backfill_reaches_a_table_through_one_that_shows_a_single_date(days):
    silver = {"day": {"sql": "SELECT day, total FROM bronze.sales WHERE _date = '{{ ds }}'"}}
    gold = {"all": {"sql": "FROM silver.day", "write": "append"}}
    days.pipeline("p", {"bronze": {"sales": DATED}, "silver": silver, "gold": gold})
    days.run("p", date="2026-11-03")
    done = days.cli("run", "p", "--from", "2026-11-01", "--to", "2026-11-04")
    assert days.rows("SELECT day(day), sum(total) FROM gold.all GROUP BY 1 ORDER BY 1") == [(1, 11), (2, 12), (3, 13)]
    assert "now that of an earlier date" in done.stderr
    assert done.returncode and "To go on with it, use --from 2026-11-04." in done.stderr


def test_a_rebuild_that_is_tried_again_keeps_what_came_after_it(days):
    days.pipeline("p", {"bronze": {"sales": DATED}})
    days.run("p", id="rebuild", date="2026-11-01", rebuild=True)
    days.run("p", date="2026-11-02")
    days.run("p", id="rebuild", date="2026-11-01", rebuild=True)
    assert count(days, "bronze.sales") == 4


def test_a_load_replaces_that_of_the_same_settings_or_the_same_tick(project):
    for name in ("2026-11-Sul", "2026-11-Norte", "202611-Sul"):
        project.write(f"data/{name}.csv", f"name\n{name}x\n")

    def run(pattern, day, **params):
        path = f"data/{{{{ macros.ds_format(ds, '%Y-%m-%d', '{pattern}') }}}}-{{{{ params.region }}}}.csv"
        project.pipeline("p", {"params": {"region": "Sul"}, "bronze": {"t": {"source": "file", "path": path}}})
        project.run("p", date=date(2026, 11, day), params=params)
        return project.rows("SELECT day(_date), name FROM bronze.t ORDER BY ALL")

    run("%Y-%m", 1)
    assert run("%Y-%m", 2) == [(2, "2026-11-Sulx")]
    assert run("%Y-%m", 2, region="Norte") == [(2, "2026-11-Nortex"), (2, "2026-11-Sulx")]
    assert run("%Y%m", 2) == [(2, "2026-11-Nortex"), (2, "202611-Sulx")]


def test_a_table_that_used_to_overwrite_drops_its_undated_load(days):
    days.pipeline("p", {"bronze": {"sales": {"source": "file", "path": "data/2026-11-01.csv"}}})
    days.run("p")
    days.pipeline("p", {"bronze": {"sales": DATED}})
    days.run("p", date="2026-11-01"), days.run("p", date="2026-11-02")
    assert days.rows("SELECT count(*), count(_date) FROM bronze.sales") == [(4, 4)]


def test_the_hours_of_a_day_are_replaced_as_one_and_survive_upkeep(project):
    source = {"source": "file", "path": "data/{{ logical_date.hour }}.csv"}
    table = {"sql": "SELECT _date AS day, sum(n)::INT AS n FROM bronze.t GROUP BY 1", "incremental": True}
    silver = {"t": {**table, "write": "replace", "by": "day"}}
    project.pipeline("p", {"schedule": "@hourly", "bronze": {"t": source}, "silver": silver})
    for hour, value in ((0, 1), (1, 10), (2, 100), (3, 1000), (1, 20), (4, 0)):
        project.write(f"data/{hour}.csv", f"n\n{value}\n")
        project.run("p", date=f"2026-11-01T0{hour}:00")
    assert project.rows("SELECT n FROM silver.t") == [(1121,)]
    project.cli("maintain", check=True)
    assert project.rows("SELECT sum(n) FROM bronze.t") == [(1121,)]


def test_loads_that_overlap_replace_each_other_also_when_they_are_read_together(project):
    project.write("data/2026-11-01.csv", "day,total\n1,1\n2,2\n")
    project.write("data/2026-11-02.csv", "day,total\n2,20\n3,30\n")
    table = {"sql": "SELECT day, total FROM bronze.sales", "incremental": True, "write": "replace", "by": "day"}
    project.pipeline("p", {"bronze": {"sales": DATED}, "silver": {"t": table}})
    project.run("bronze.sales", date="2026-11-01")
    project.run("p", date="2026-11-02")
    assert project.rows("FROM silver.t ORDER BY 1") == [(1, 1), (2, 20), (3, 30)]


def test_replace_keeps_other_values_checks_uniqueness_and_refuses_a_null(engine):
    project = engine.project
    table = engine.table("SELECT day, id FROM bronze.t", write="replace", by=["day"], checks=[{"unique": "id"}])
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": "t.csv"}}, "silver": {"t": table}})

    def run(rows):
        project.write("t.csv", f"day,id\n{rows}")
        return project.run("p")["silver.t"]

    run("1,1\n1,2\n2,3\n")
    assert run("1,2\n2,3\n").written == 1
    assert not run("2,3\n").changed
    for rows, message in (("3,2\n", "unique"), (",9\n4,8\n", "NULL")):
        with pytest.raises(DataError, match=message):
            run(rows)
    assert project.rows("FROM silver.t ORDER BY 1") == [(1, 2), (2, 3)]


def test_a_correction_that_can_be_neither_followed_nor_rebuilt_stops_and_names_the_way_on(days):
    table = {"sql": "SELECT total, now() AS seen FROM bronze.sales", "incremental": True, "write": "append"}
    days.pipeline("p", {"bronze": {"sales": DATED}, "silver": {"t": table}})
    days.run("p", date="2026-11-01")
    days.write("data/2026-11-01.csv", "day,total\n2026-11-01,5\n")
    with pytest.raises(DataError, match=r"1 corrected date.*pilake rebuild silver\.t --yes.*selects _date"):
        days.run("p", date="2026-11-01")
    assert count(days, "silver.t") == 2
    days.cli("rebuild", "silver.t", "--yes", check=True)
    assert days.rows("SELECT total FROM silver.t") == [(5,)]


@pytest.mark.parametrize("columns", ["id", "id, _source"])
def test_the_rows_of_a_corrected_file_are_not_appended_twice(project, columns):
    table = {"sql": f"SELECT {columns} FROM bronze.t", "incremental": True, "write": "append"}
    table["checks"] = [{"condition": "id < 9", "on_fail": "reject"}]
    source = {"source": "file", "path": "data/*.csv", "mode": "incremental"}
    project.pipeline("p", {"bronze": {"t": source}, "silver": {"t": table}})
    for name, rows in (("jan", "1\n2\n9"), ("feb", "3\n10"), ("jan", "1\n4")):
        project.write(f"data/{name}.csv", f"id\n{rows}\n")
        report = project.run("p")["silver.t"]
    assert project.rows("SELECT id FROM silver.t ORDER BY 1") == [(1,), (3,), (4,)]
    assert project.rows("SELECT id FROM silver.t_rejects") == [(10,)]
    assert ("rebuilt for a correction" in report.counts) == (columns == "id")


def test_an_earlier_date_opens_no_false_version(days):
    table = {"sql": "SELECT 1 AS id, '{{ ds }}' AS state", "write": "history", "key": "id"}
    days.pipeline("p", {"silver": {"t": table}})
    days.run("p", date="2026-11-02")
    assert "later date" in days.run("p", date="2026-11-01")["silver.t"].warnings[0]
    assert days.rows("SELECT state FROM silver.t") == [("2026-11-02",)]


def test_a_range_with_no_tick_or_too_many_is_refused(project):
    project.pipeline("p", {"schedule": "* * * * *", "silver": {"t": {"sql": "SELECT 1"}}})
    for last, message in ((date(2026, 10, 1), "no tick"), (date(2027, 11, 1), "more than 20,000")):
        with pytest.raises(ConfigError, match=message):
            ticks_of(project.workspace, "p", date(2026, 11, 1), last)
