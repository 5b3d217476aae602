"""One embedded Airflow, for the Lake page in a browser, the publishing task and a scheduled report."""

import csv
import json
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from playwright.sync_api import expect

from pilake.errors import PilakeError
from pilake.lake.summaries import summary_key
from pilake.lake.workers import leave_worker_summary
from pilake.project.privacy import import_file
from pilake.serving.dremio_api import Dremio
from pilake.serving.http import Login
from pilake.workspace import Workspace
from tests.serving.dremio_standin import Catalog, rest_server
from tests.serving.helpers import add_order, copy_shop, edit, new_page, smtp_server
from tests.serving.large_lake import multiply_shop
from tests.support.airflow import AirflowApi
from tests.support.project import Project
from tests.support.tools import free_port, running, wait_for

pytestmark = pytest.mark.long
VACCINES = ("dags/pipelines/vaccines.yml", "examples/vaccines")
LONG = "orders_of_the_southern_stores_with_their_returns_in_{}_quarter"
MARKUP = "<img src=x onerror=top.hacked=1>"


@pytest.fixture(scope="module")
def site(tmp_path_factory, minio):
    project = copy_shop(Project(tmp_path_factory.mktemp("site")), "plugins", "dags/pilake_dags.py", *VACCINES)
    project.settings(minio.new_lake())
    project.write("odd.csv", f"id,{MARKUP}\n1,{MARKUP}\n")
    odd = {"sql": "FROM bronze.odd", "checks": [{"condition": f"'{MARKUP}' = ''", "on_fail": "fail"}]}
    source = {"source": "file", "path": "odd.csv", "preview": True, "description": MARKUP}
    project.pipeline("odd", {"bronze": {"odd": source}, "silver": {"odd": odd}})
    project.pipeline("long", {"gold": {LONG.format(word): {"sql": "FROM silver.orders"} for word in ("1st", "2nd")}})
    project.cli("run", "shop", check=True)
    with pytest.raises(PilakeError):
        project.run("odd")
    project.run("long")
    for kind in ("purposes", "consents"):
        import_file(project.workspace, kind, project.root / f"examples/vaccines/{kind}.csv")
    check = {"name": "first_dose", "condition": "dose::TEXT LIKE '1%'", "on_fail": "reject"}
    edit(project, "vaccines", lambda file: file["silver"]["vaccinations"].update(checks=[check]))
    edit(project, "vaccines", lambda file: file["bronze"]["vaccinations"].update(preview=True))
    project.run("vaccines")
    store = project.lake.store
    multiply_shop(store, 200)
    # A pipeline file cannot give a table such a name, but anything with the lake's key can write a summary.
    named = {"table": f'gold.">{MARKUP}', "pipeline": MARKUP, "inputs": ["silver.odd"], "rows": 1}
    store.put(summary_key("gold.markup"), json.dumps(named).encode())
    worker = Workspace(project.root)
    worker.dotenv["PILAKE_WORKER"] = f"pc{MARKUP}"
    leave_worker_summary(worker, {"spark": 3 << 30}, 6 << 30)

    dremio, port, log = rest_server(Catalog(), ("127.0.0.1", 0)), free_port(), project.root / "ui.log"
    project.dremio = Login(f"http://127.0.0.1:{dremio.server_port}", "pilake", "password-1")
    project.pipeline("mail", {"reports": {"daily": {"schedule": "@daily", "to": "a@example.org", "dashboard": "shop"}}})
    with smtp_server() as project.mailbox:
        project.settings(project.mailbox.setting)
        project.settings({"PILAKE_DREMIO_URL": project.dremio.url, "PILAKE_DREMIO_PASSWORD": project.dremio.password})
        with running(
            project.command("ui", "--port", port), log, lambda: "password" in log.read_text(), 400, cwd=project.root
        ):
            project.url, project.password = (
                f"http://127.0.0.1:{port}",
                re.search(r"password (\S+)\)", log.read_text())[1],
            )
            project.api = AirflowApi(project.url, project.password)
            yield project
    dremio.shutdown()
    dremio.server_close()


def test_logged_out_nothing_is_shown(site, browser):
    for path in ("", "?table=gold.revenue", "lake.js"):
        for headers, status in (({}, 401), ({"Authorization": "Bearer wrong"}, 403), ({"Cookie": "_token=wrong"}, 403)):
            reply = requests.get(f"{site.url}/lake/{path}", headers=headers, timeout=120)
            assert reply.status_code in (401, status) and "revenue" not in reply.text
    page = new_page(browser)
    page.goto(f"{site.url}/lake/")
    page.wait_for_selector("input[type=password]")
    assert "revenue" not in page.content()


@pytest.fixture(scope="module")
def logged_in(site, browser):
    page = new_page(browser)
    page.goto(f"{site.url}/lake/")
    page.fill("input[name=username]", "admin")
    page.fill("input[type=password]", site.password)
    page.click("button[type=submit]")
    page.wait_for_selector("a[href$='/plugin/lake']")
    state = page.context.storage_state()
    page.context.close()
    return state


def test_logged_in_the_page_shows_two_hundred_tables_and_markup_as_text(site, browser, logged_in, tmp_path):
    page = new_page(browser, storage_state=logged_in)
    page.goto(site.url)
    page.wait_for_selector("a[href$='/plugin/lake']").click()
    lake = page.frame_locator("iframe")
    expect(lake.locator("tr[data-find]")).to_have_count(208, timeout=180_000)
    page.screenshot(path=tmp_path / "large.png")
    assert [lake.locator(f"#{layer} tr[data-find]").count() for layer in ("bronze", "silver", "gold")] == [82, 82, 44]
    orders = lake.locator("tr[data-find='silver.orders shop'] td").all_inner_texts()
    assert orders[:3] == ["orders", "shop", "59"] and orders[4] == "6" and orders[6:8] == ["1 of 2 failed", "1"]
    assert re.fullmatch(r"[\d.]+ KiB", orders[3]) and re.fullmatch(r"just now|\d+ min ago", orders[5])
    assert lake.locator("svg.lineage").count() == 42 and lake.locator(".box.view").count() == 2
    expect(lake.locator(".worker", has_text=f"pc{MARKUP}")).to_contain_text("spark · 3 GiB")
    expect(lake.locator(".figure", has_text="Free disk")).to_contain_text("iB")
    assert lake.locator("img").count() == 0
    # With no master there is no link to a Flower, so one like it is put in.
    link = f'<a href="{site.url}/api/v2/version" target="_blank" rel="noopener noreferrer">Flower</a>'
    lake.locator(".worker").first.evaluate("(card, link) => card.insertAdjacentHTML('beforeend', link)", link)
    with page.context.expect_page() as opened:
        lake.get_by_role("link", name="Flower").click()
    opened.value.wait_for_url("**/api/v2/version")
    opened.value.close()

    lake.locator("#filter").fill("shop_17")
    expect(lake.locator("tr[data-find]:visible")).to_have_count(5)
    expect(lake.locator("svg.lineage:visible")).to_have_count(1)
    lake.locator("tr[data-find]:visible a").first.click()
    expect(lake.locator("h1")).to_contain_text("_17", timeout=180_000)
    page.evaluate("history.back()")
    expect(lake.locator("#filter")).to_have_value("shop_17", timeout=180_000)
    expect(lake.locator("tr[data-find]:visible")).to_have_count(5)
    lake.locator("#filter").fill("onerror")
    lake.locator("tr[data-find]:visible a").click()
    expect(lake.locator("h1")).to_contain_text(f'gold.">{MARKUP}', timeout=180_000)
    lake.locator("a.box.silver").click()
    expect(lake.locator(".notice.failed")).to_contain_text("The last run failed", timeout=180_000)
    assert lake.locator("img").count() == 0
    lake.locator("a.box.bronze").click()
    expect(lake.locator("#columns")).to_contain_text(MARKUP, timeout=180_000)
    expect(lake.locator("#preview")).to_contain_text(MARKUP)
    assert lake.locator("img").count() == 0 and page.evaluate("window.hacked") is None
    assert {urlsplit(url).hostname for url in page.loaded if url.startswith("http")} == {"127.0.0.1"}


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1360, 375])
def test_a_person_finds_a_rejected_row_and_its_reason(site, browser, logged_in, tmp_path, width, scheme):
    page = new_page(browser, width, 800, storage_state=logged_in, color_scheme=scheme)
    pictures = Path(os.environ.get("PILAKE_SCREENSHOTS", tmp_path))

    def look(name):
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.documentElement.classList.contains('dark')") == (scheme == "dark")
        page.screenshot(path=pictures / f"lake-{name}-{width}-{scheme}.png", full_page=True)

    page.goto(f"{site.url}/lake")
    mark = page.locator("tr[data-find='silver.odd odd'] .pill.failed").bounding_box()
    assert mark["x"] + mark["width"] <= width
    page.fill("#filter", "long")
    for word in ("1st", "2nd"):
        expect(page.locator(".box text", has_text=LONG.format(word))).to_have_count(1)
        assert page.locator("td a", has_text=LONG.format(word)).bounding_box()["height"] < 70  # three lines
    look("tables")
    page.fill("#filter", "silver.orders shop")
    page.click("tr[data-find='silver.orders shop'] a[href$='#rejects']")
    [rejected] = site.rows("SELECT _reason, * EXCLUDE _reason FROM silver.orders_rejects")
    expect(page.locator("#rejects li span")).to_have_text(["1", rejected[0]], timeout=180_000)
    expect(page.locator("#rejects td")).to_have_text(list(map(str, rejected)))
    expect(page.locator("#rejects td").first).to_be_in_viewport()
    look("rejects")
    page.context.close()


def test_no_personal_value_is_on_any_page_or_in_the_summaries(site, browser, logged_in):
    with (site.root / "examples/vaccines/vaccinations.csv").open(encoding="utf-8") as file:
        people = list(csv.DictReader(file, delimiter=";"))
    values = {form for one in people for form in (one["nome"], one["cpf"], re.sub(r"\D", "", one["cpf"])) if form}
    values |= {value for row in site.rows("SELECT person, cpf FROM silver.vaccinations") for value in row}
    store, page = site.lake.store, new_page(browser, storage_state=logged_in)
    texts = [str(json.loads(store.get(entry.key))) for entry in store.entries("_summaries")]
    for table in ("bronze.vaccinations", "gold.doses_by_city", "silver.vaccinations"):
        page.goto(f"{site.url}/lake?table={table}")
        expect(page.locator("#preview")).to_contain_text("None is shown. It draws on personal data.")
        texts.append(page.content())
    expect(page.locator("#rejects li")).to_contain_text("first_dose")
    page.goto(f"{site.url}/lake/")
    texts.append(page.content())
    assert len(values) > 10 and [value for value in values if any(value in text for text in texts)] == []


def test_a_dag_shows_its_pipeline_file(site, browser, logged_in):
    page = new_page(browser, storage_state=logged_in)
    page.goto(f"{site.url}/dags/shop")
    page.get_by_role("button", name="Dag Docs").click()
    expect(page.get_by_role("dialog")).to_contain_text("path: examples/shop/stores.csv", timeout=180_000)
    page.context.close()


def test_the_dag_publishes_and_a_scheduled_report_arrives(site):
    add_order(site, 61, "1.00")
    site.api.unpause("shop")
    run = site.api.first_run("shop")
    assert (run["state"], run["tasks"]["publish"]["state"]) == ("success", "success")
    assert list(Dremio(site.dremio).rows("SELECT count(*) AS n FROM staging.silver_orders")) == [{"n": 60}]
    site.api.unpause("report_daily")
    wait_for(lambda: site.mailbox, "the report", 400)
    assert "Orders: 60" in site.mailbox[0].get_body("plain").get_content()
    assert site.api.first_run("report_daily")["run_type"] == "scheduled"
