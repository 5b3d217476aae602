"""`freshness`, and how warnings reach people: on the Lake page, and once through `notify`."""

import uuid
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pilake
from pilake.pipeline.loading import load_plan
from pilake.project.request import Request
from pilake.project.running import run_task
from pilake.project.warning_notices import identity
from pilake.serving.page import LakePage
from pilake.units import format_duration, format_size
from tests.connectors.servers import Answer, Api, serving
from tests.connectors.test_docs import blocks
from tests.serving.helpers import smtp_server


@pytest.fixture
def pass_hours(monkeypatch):
    """Sets how far the clock is ahead, for loads, the check and the page alike."""
    ahead = []

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=sum(ahead))

    for module in ("runner.freshness", "runner.landing", "lake.summaries", "serving.overview"):
        monkeypatch.setattr(f"pilake.{module}.datetime", Later)
    return ahead.append


@pytest.fixture
def sales(project):
    project.pipeline("shop", blocks("warnings.md", "yaml")[0])
    project.write("data/sales.csv", "id,total\n1,5\n")
    return project


@pytest.fixture
def people(project):
    """The webhook's server, with the mailbox as its `mails`."""
    with serving(Api()) as chat, smtp_server() as chat.mails:
        chat.answer = lambda asked: {}
        project.settings({**chat.mails.setting, "AIRFLOW_CONN_CHAT": chat.url})
        yield chat


def warnings_of(project):
    return project.run("shop")["bronze.sales"].warnings


def as_task(project, table="bronze.sales"):
    plan = load_plan(project.workspace)
    return run_task(project.workspace, plan, plan.step(table), f"shop/{uuid.uuid4().hex}", None, Request())


def test_only_stored_rows_make_a_table_fresh(any_lake, sales, pass_hours):
    assert not warnings_of(sales)
    pass_hours(25)
    sales.write("data/sales.csv", "id,total\n1,5\n")  # It is exported again, with nothing new.
    assert not warnings_of(sales)
    pass_hours(2)
    assert "no new rows for 27 hours, and its `freshness` is 26 hours" in warnings_of(sales)[0]
    sales.write("data/sales.csv", "id,total\n2,5\n")
    assert not warnings_of(sales)
    pass_hours(25)
    assert not warnings_of(sales)


def test_a_full_load_that_equals_the_last_brings_no_new_rows(project, pass_hours):
    with serving(Api()) as api:
        api.answer = lambda asked: [{"id": 1}]
        project.pipeline("shop", {"bronze": {"sales": {"source": "http", "url": api.url, "freshness": "26h"}}})
        assert not warnings_of(project)
        pass_hours(27)
        assert "no new rows for 27 hours" in warnings_of(project)[0]


def test_compaction_brings_no_new_rows(project, pass_hours):
    source = {"source": "file", "path": "data/*.csv", "mode": "incremental"}
    project.pipeline("shop", {"bronze": {"sales": source}})
    for number in range(12):
        project.write(f"data/{number}.csv", f"id,total\n{number},5\n")
        project.run("shop")
    pass_hours(96)
    project.cli("maintain", check=True)
    assert len(project.lake.stored("bronze.sales").files) == 1
    project.pipeline("shop", {"bronze": {"sales": {**source, "freshness": "1d"}}})
    assert "no new rows for 4 days" in warnings_of(project)[0]


def test_a_source_that_has_never_had_a_row_goes_stale(sales, pass_hours):
    sales.write("data/sales.csv", "id,total\n")
    assert "no new rows" not in str(warnings_of(sales))
    pass_hours(27)
    assert "no new rows for 27 hours" in str(warnings_of(sales))


def test_a_freshness_that_is_no_duration_is_a_mistake(project):
    for value, said in [(26, "with its unit"), ("0h", "more than zero")]:
        project.pipeline("shop", {"bronze": {"sales": {"source": "file", "path": "a.csv", "freshness": value}}})
        assert said in "".join(map(str, pilake.open(project.root).check()))


def test_the_overview_shows_warnings_and_tables_that_no_run_has_checked(sales, pass_hours):
    page = LakePage(sales.workspace)
    sales.run("shop")
    assert 'id="warnings"' not in page.html()[1]
    pass_hours(27)
    assert "no run since they were due" in page.html()[1]
    sales.run("shop")
    assert "no new rows for 27 hours" in page.html()[1] and "no run since" not in page.html()[1]


def test_a_warning_is_sent_when_it_appears_and_again_only_after_it_went_away(sales, people, pass_hours):
    as_task(sales)
    pass_hours(27)
    assert warnings_of(sales) and not people.asked  # Outside Airflow nothing is sent.
    for _ in range(2):
        assert as_task(sales).warnings
        pass_hours(100)
    sales.write("data/sales.csv", "id,total\n2,5\n")
    as_task(sales)
    pass_hours(30)
    as_task(sales)
    assert [asked.body["warnings"][0][:45] for asked in people.asked] == [
        "bronze.sales has had no new rows for 27 hours",
        "bronze.sales has had no new rows for 30 hours",
    ]
    assert [mail["Subject"] for mail in people.mails] == ["Pilake: bronze.sales of shop has a warning"] * 2


def test_a_notice_that_was_not_sent_is_tried_again_by_its_own_channel(sales, people, pass_hours):
    as_task(sales)
    pass_hours(27)
    people.answer = lambda asked: Answer(status=500 if len(people.asked) < 3 else 200)
    as_task(sales)
    as_task(sales)
    sales.write("data/sales.csv", "id,total\n2,5\n")
    as_task(sales)
    as_task(sales)
    assert [len(asked.body["warnings"]) for asked in people.asked] == [1, 1, 1]
    assert len(people.mails) == 1


def test_a_failed_or_skipped_run_does_not_make_a_warning_new(project, people):
    check = {"name": "large", "condition": "total > 9", "on_fail": "warn"}
    silver = {"sales": {"sql": "SELECT id, total FROM bronze.sales", "checks": [check]}}
    bronze = {"sales": {"source": "file", "path": "sales.csv"}}
    project.pipeline("shop", {"notify": {"webhook": "chat"}, "bronze": bronze, "silver": silver})
    reports = []
    for rows in ("1,5\n", "1,5\n", "1,5\n2,6\n"):
        project.write("sales.csv", f"id,total\n{rows}")
        as_task(project)
        reports.append(as_task(project, "silver.sales"))
    project.pipeline(
        "shop", {"notify": {"webhook": "chat"}, "bronze": bronze, "silver": {"sales": {"sql": "SELECT error('x')"}}}
    )
    with pytest.raises(pilake.PilakeError):
        as_task(project, "silver.sales")
    project.pipeline("shop", {"notify": {"webhook": "chat"}, "bronze": bronze, "silver": silver})
    reports.append(as_task(project, "silver.sales"))
    assert reports[1].skipped and all(report.warnings for report in reports)
    assert [asked.body["task"] for asked in people.asked] == ["silver.sales"]


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.dates(), st.dates())
def test_figures_do_not_make_a_warning_new_and_names_do(first, second, day, other_day):
    def warning(number, date, column="q1", table="silver.t1"):
        rows, age = f"{number:,} row{'s' * (number != 1)}", format_duration(number)
        return f"sales_{date}.csv: {rows} of '{column}' in {table}: {format_size(number)} in {age}."

    assert identity(warning(first, day)) == identity(warning(second, other_day))
    others = [
        warning(first, day, column="2020"),
        warning(first, day, column="2021"),
        warning(first, day, table="silver.t_2"),
    ]
    assert len({identity(one) for one in (warning(first, day), *others)}) == 4
