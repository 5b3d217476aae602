"""A schedule's ticks and intervals, and the tables that a name stands for."""

from datetime import date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pendulum
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilake.pipeline.schedules import Timetable

LINES = ["@daily", "@hourly", "@weekly", "@monthly", "@quarterly", "30 6 * * 1-5", "0 */4 * * *", "30 1 * * *"]


@pytest.mark.slow
@given(
    st.sampled_from(LINES),
    st.sampled_from(["UTC", "America/Sao_Paulo", "America/New_York", "Europe/Lisbon"]),
    st.sampled_from([date(2026, 3, 6), date(2026, 3, 27), date(2026, 9, 29), date(2026, 10, 23), date(2026, 10, 30)]),
)
def test_the_ticks_are_those_of_airflows_scheduler(line, zone, first):
    from airflow.timetables.trigger import CronTriggerTimetable

    theirs, ours = CronTriggerTimetable(line, timezone=zone), Timetable(line, ZoneInfo(zone))
    ticks = list(ours.ticks(first, first + timedelta(days=4)))
    expected = [theirs._align_to_next(pendulum.instance(ours.local(first)))]
    while len(expected) <= len(ticks):
        expected.append(theirs._get_next(expected[-1]))
    assert [tick.timestamp() for tick in ticks] == [tick.timestamp() for tick in expected[:-1]]
    assert expected[-1].timestamp() >= ours.local(first + timedelta(days=5)).timestamp()
    for earlier, tick in pairwise(ticks):
        assert [end.timestamp() for end in ours.interval(tick)] == [earlier.timestamp(), tick.timestamp()]


def test_a_day_stands_for_its_tick_and_a_run_by_hand_has_the_last_whole_interval():
    timetable = Timetable("0 6 * * 1-5", ZoneInfo("America/Sao_Paulo"))
    assert str(timetable.logical_date(date(2026, 11, 2))) == "2026-11-02 06:00:00-03:00"
    assert str(timetable.logical_date(date(2026, 11, 1))) == "2026-11-01 00:00:00-03:00"
    interval = timetable.interval(timetable.local(datetime(2026, 11, 2, 15, 30, 7)))
    assert list(map(str, interval)) == ["2026-10-30 06:00:00-03:00", "2026-11-02 06:00:00-03:00"]


def test_a_table_runs_alone_with_its_sources_or_with_its_products_in_any_pipeline(project):
    silver = {"a": {"sql": "SELECT {{ params.n }} AS n"}, "b": {"sql": "FROM silver.a"}, "c": {"sql": "SELECT 1"}}
    project.pipeline("one", {"params": {"n": 1}, "silver": silver})
    project.pipeline("two", {"gold": {"d": {"sql": "FROM silver.b"}}})
    assert list(project.run("+gold.d")) == ["silver.a", "silver.b", "gold.d"]
    assert list(project.run("silver.b")) == ["silver.b"]
    assert list(project.run("one", only=["silver.a+"])) == ["silver.a", "silver.b"]
    assert list(project.run("silver.a+", params={"n": 2})) == ["silver.a", "silver.b", "gold.d"]
    assert project.rows("FROM gold.d") == [(2,)]
