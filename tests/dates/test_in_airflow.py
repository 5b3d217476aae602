"""Airflow's own Backfill, Clear, Trigger form and catch-up, in a real browser."""

import os
import re
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from pilake.cli.template import write_workspace
from tests.connectors.servers import Api, serving
from tests.serving.helpers import chromium, new_page
from tests.support.airflow import CeleryAirflow
from tests.support.project import Project
from tests.support.tools import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

WEEK = [date(2024, 11, day) for day in range(1, 8)]
TODAY = datetime.now(UTC).date()
LAST_WEEK = [TODAY - timedelta(days=days) for days in range(6, -1, -1)]


class Rig:
    def __init__(self, project, erp):
        self.project, self.totals = project, {}
        erp.answer = lambda asked: [
            {"region": asked.query.get("region", ""), "total": total}
            for total in self.totals.get(asked.query.get("day"), [1, 2])
        ]
        write_workspace(project.root, examples=False)
        source = {"source": "http", "url": erp.url, "params": {"day": "{{ ds }}", "region": "{{ params.region }}"}}
        silver = {"sql": "SELECT _date AS day, region, total FROM bronze.sales", "incremental": True}
        common = {"schedule": "@daily", "params": {"region": "Sul"}}
        project.pipeline(
            "sales",
            {
                **common,
                "bronze": {"sales": source, "undated": {"source": "http", "url": erp.url, "mode": "append"}},
                "silver": {"sales": {**silver, "write": "replace", "by": "day"}},
            },
        )
        project.pipeline("missed", {**common, "start": LAST_WEEK[0], "bronze": {"missed": source}})

    def finished(self, dag, count):
        def runs():
            found = self.api.get(f"dags/{dag}/dagRuns?order_by=id")["dag_runs"]
            return len(found) == count and all(run["state"] in ("success", "failed") for run in found) and found

        found = wait_for(runs, f"{count} runs of {dag}", 1200, 2)
        assert {run["state"] for run in found} == {"success"}
        return found

    def sales(self):
        rows = Counter(self.project.rows("FROM silver.sales"))
        assert rows == Counter(self.project.rows("SELECT _date, region, total FROM bronze.sales"))
        return rows

    def undated(self):
        return self.project.rows("SELECT count(*) FROM bronze.undated")[0][0]


def rows_of(days, region="Sul", totals=(1, 2)):
    return Counter((day, region, total) for day in days for total in totals)


@pytest.fixture(scope="module")
def rig(tmp_path_factory, postgres, redis):
    project = Project(tmp_path_factory.mktemp("workspace"))
    home, queue = tmp_path_factory.mktemp("airflow"), redis.url.replace("/0", "/7")
    with serving(Api()) as erp, CeleryAirflow(project.root, home, postgres, queue) as airflow:
        made = Rig(project, erp)
        airflow.start_worker("pc", "default", 2)
        airflow.start_master(parse_once=True)
        made.url, made.password, made.api = airflow.url, airflow.password, airflow.api
        yield made


def open_form(page, rig):
    page.goto(f"{rig.url}/dags/sales")
    page.get_by_test_id("trigger-dag-button").first.click()
    return page.get_by_role("dialog").first


def test_backfill_clear_and_trigger_leave_the_right_tables(rig, tmp_path):
    shots = Path(os.environ.get("PILAKE_SCREENSHOTS", tmp_path))
    rig.api.unpause("sales")
    rig.finished("sales", 1)
    with chromium() as browser:
        page = new_page(browser)
        page.goto(f"{rig.url}/dags/sales")
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(rig.password)
        page.locator("button[type=submit]").click()
        page.get_by_test_id("trigger-dag-button").first.wait_for()

        form = open_form(page, rig)
        form.get_by_text("Backfill", exact=True).click()
        for field, day in zip(form.get_by_test_id("datetime-input").all(), (WEEK[0], WEEK[-1]), strict=True):
            field.click()
            picker = page.locator("[data-scope=popover][data-part=content][data-state=open]")
            picker.get_by_placeholder("YYYY/MM/DD").fill(f"{day:%Y/%m/%d}")
            picker.get_by_placeholder("HH:mm").fill("00:00")
            field.click()
        form.get_by_text("7 runs will be triggered").wait_for()
        page.screenshot(path=shots / "airflow-backfill.png")
        form.get_by_role("button", name="Run Backfill").click()
        runs = rig.finished("sales", 8)
        assert (rig.sales(), rig.undated()) == (rows_of([*WEEK, TODAY]), 2)

        rig.totals[str(WEEK[2])] = [30]
        page.goto(f"{rig.url}/dags/sales/runs/{runs[3]['dag_run_id']}")
        page.get_by_role("button", name=re.compile(r"shift\+c|Clear Dag Run", re.IGNORECASE)).first.click()
        page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
        page.get_by_role("dialog").wait_for(state="hidden")
        rig.finished("sales", 8)
        right = rows_of([*WEEK[:2], *WEEK[3:], TODAY]) + rows_of([WEEK[2]], totals=[30])
        assert (rig.sales(), rig.undated()) == (right, 2)

        form = open_form(page, rig)
        form.locator("#element_region").fill("d'Oeste & --")
        page.screenshot(path=shots / "airflow-trigger.png")
        form.get_by_test_id("trigger-dag-submit").click()
        rig.finished("sales", 9)
        assert (rig.sales(), rig.undated()) == (right + rows_of([TODAY], "d'Oeste & --"), 4)

        form = open_form(page, rig)
        form.locator("#element_region").fill("Sul")
        form.locator("#element_tables").fill("bronze.undated")
        form.locator("label:has(input[name=element_rebuild])").last.click()
        form.get_by_test_id("trigger-dag-submit").click()
        rig.finished("sales", 10)
        assert (rig.sales(), rig.undated()) == (right + rows_of([TODAY], "d'Oeste & --"), 2)


def test_a_week_of_missed_ticks_is_made_up_and_an_unknown_key_is_a_warning(rig):
    rig.api.unpause("missed")
    rig.finished("missed", 7)
    assert Counter(rig.project.rows("SELECT _date, region, total FROM bronze.missed")) == rows_of(LAST_WEEK)
    asked = {"dag_run_id": "slip", "logical_date": None, "conf": {"regoin": "Norte"}}
    rig.api.call("POST", "dags/missed/dagRuns", json=asked).raise_for_status()
    rig.finished("missed", 8)
    log = rig.api.get("dags/missed/dagRuns/slip/taskInstances/bronze.missed/logs/1")
    assert "has `regoin`, which is not used. Did you mean `region`?" in str(log)
