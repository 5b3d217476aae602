"""What tasks leave for the Lake page of a table's rows, and who may see it."""

import json
import re
import zipfile
from datetime import timedelta

import pytest
from deltalake import DeltaTable

from pilake.errors import PilakeError
from pilake.lake import previews
from pilake.lake.summaries import read_summary
from pilake.pipeline.details import without_values
from pilake.project.tables import drop_table, dropped_with, list_versions, restore_version
from pilake.project.upkeep import maintain
from pilake.serving.page import LakePage
from tests.privacy.people import ANA, BIA, PERSONAL, consent, erase, register
from tests.serving.helpers import add_order, edit, shown
from tests.support.tools import ROOT

PEOPLE = {"source": "file", "path": "people.csv"}
ADULTS = {"sql": "FROM bronze.people", "checks": [{"name": "adult", "condition": "age >= 18", "on_fail": "reject"}]}
VALUES = ("Anabela", "Beatriz", "Torquato")  # In a row that is kept, one that a check rejects, and a broken line.


def summary(project, table):
    return read_summary(project.lake.store, table)


def on_pages(project, values=VALUES):
    tables = re.findall(r'\?table=([\w.]+)"', LakePage(project.workspace).html()[1])
    text = " ".join(shown(project, table) for table in {None, *tables})
    return [value for value in values if value in text]


def in_summaries(project, values=VALUES):
    store = project.lake.store
    text = b"".join(store.get(entry.key) for entry in store.entries("_summaries")).decode()
    return [value for value in values if value in text]


def declare(project, bronze=None, silver=None):
    tables = {"bronze": {"people": PEOPLE | (bronze or {})}, "silver": {"adults": ADULTS | (silver or {})}}
    project.pipeline("p", tables)


@pytest.fixture
def people(project):
    others = "".join(f",Other {number},50\n" for number in range(4))
    project.write("people.csv", f"cpf,nome,age\n{ANA},Anabela,30\n{BIA},Beatriz,9\n{others}1,Torquato,2,3,4\n")
    declare(project)
    return project


def test_a_table_shows_its_rows_sql_descriptions_and_rejects(any_lake, shop):
    shop.run("shop")
    revenue = shown(shop, "gold.revenue")
    for row in shop.rows("FROM gold.revenue"):
        assert " ".join(map(str, row)) in revenue
    assert "JOIN silver.stores ON" in revenue and "What each region sold" in revenue
    assert "month date The first day of the month" in revenue
    [rejected] = shop.rows("SELECT _reason, * EXCLUDE _reason FROM silver.orders_rejects")
    orders = shown(shop, "silver.orders")
    assert f"1 {rejected[0]} _reason" in orders and " ".join(map(str, rejected)) in orders
    assert len(summary(shop, "silver.orders")["preview"]["rows"]) == 10


def test_odd_values_become_short_texts(project):
    columns = {
        "NULL::INT": None,
        "0::DECIMAL(20,10)": "0.0000000000",
        "DATE '12000-01-01'": "…",
        "TIMESTAMP '2026-01-02 03:04:05'": "2026-01-02 03:04:05 UTC",
        "'ab'::BLOB": "(2 bytes)",
        "[{'a': 'é'}]": '[{"a": "é"}]',
        "'NaN'::DOUBLE": "nan",
        "repeat('x', 5000)": "x" * 199 + "…",
        f"'CPF ' || {int(ANA)}": "CPF ***.456.789-**",
    }
    listed = ", ".join(f"{value} AS c{number}" for number, value in enumerate([*columns, *range(50)]))
    project.pipeline("p", {"silver": {"t": {"sql": f"SELECT {listed}"}, "none": {"sql": "SELECT 1 AS n LIMIT 0"}}})
    project.run("p")
    assert summary(project, "silver.t")["preview"]["rows"][0][: len(columns)] == list(columns.values())
    assert "In the first 40 of 59 columns" in shown(project, "silver.t")
    assert "First rows" not in shown(project, "silver.none")


def test_bronze_gives_reasons_and_shows_rows_only_when_asked(people):
    people.run("p")
    assert in_summaries(people) == on_pages(people) == ["Anabela", "Beatriz"]
    bronze = shown(people, "bronze.people")
    assert "1 The row has 5 field(s)" in bronze and "only with `preview: true`" in bronze and "Anabela" not in bronze
    declare(people, {"preview": True}, {"preview": False})
    assert on_pages(people) == []
    assert people.run("p")["silver.adults"].skipped
    assert "Anabela" in shown(people, "bronze.people") and "1,Torquato,2,3,4" in shown(people, "bronze.people")
    assert "rows" not in summary(people, "silver.adults_rejects")["preview"]
    assert "1 adult" in shown(people, "silver.adults") and summary(people, "silver.adults")["preview"] is None


@pytest.mark.parametrize(
    ("bronze", "silver"),
    [
        ({"personal": PERSONAL, "preview": True}, {"purpose": "study", "serve": True, "preview": True}),
        ({}, {"purpose": "study"}),
        ({}, {"serve": False}),
    ],
)
def test_a_table_that_becomes_private_leaves_the_page_at_once_and_the_summaries_with_its_run(people, bronze, silver):
    register(people, "purposes", ("people", "study", "consent"))
    consent(people, ANA, BIA)
    secret = {"sql": "FROM bronze.people WHERE nome <> 'Zuleica' -- Zuleica asked"}
    declare(people, {"preview": bool(bronze)}, secret)
    people.run("p")
    values = (*VALUES, "Zuleica")
    assert {"Anabela", "Beatriz", "Zuleica"} <= set(on_pages(people, values))
    declare(people, bronze, secret | silver)
    assert on_pages(people, values) == []
    people.run("p")
    assert on_pages(people, values) == in_summaries(people, values) == []
    assert "nome <> '…'" in shown(people, "silver.adults") and "1 adult" in shown(people, "silver.adults")


def test_a_private_tables_check_with_no_name_quotes_no_value(people):
    checks = [{"condition": "nome <> 'Beatriz'", "on_fail": "reject"}, {"condition": "nome <> 'Anabela'"}]
    declare(people, silver={"serve": False, "checks": [checks[0], {**checks[1], "on_fail": "warn"}]})
    for _ in range(2):
        people.run("p")
        assert on_pages(people) == in_summaries(people) == [] and "1 nome <> '…'" in shown(people, "silver.adults")


@pytest.mark.parametrize("sweep", ["run", "upkeep"])
def test_a_personal_source_takes_the_previews_of_another_pipeline_that_cannot_run(people, sweep):
    people.pipeline("p", {"bronze": {"people": PEOPLE}})
    people.pipeline("q", {"silver": {"adults": ADULTS}})
    people.run("p"), people.run("q")
    assert in_summaries(people)
    people.pipeline("p", {"bronze": {"people": {**PEOPLE, "personal": PERSONAL}}})
    assert on_pages(people) == []
    people.run("p") if sweep == "run" else list(maintain(people.workspace, timedelta(days=7)))
    assert in_summaries(people) == []


@pytest.mark.parametrize(
    "text",
    [
        "bronze: {people: [",
        "bronze: {people: {source: file}}",
        "bronze: {people: {<<: {personal: {subject: cpf}}}}\nsilver: {adults: {sql: FROM x}}",
        "bronze: {people: {source: file}}\nsilver: {adults: {serve: flase}}",
    ],
)
def test_the_page_shows_no_row_where_the_files_leave_a_doubt(people, text):
    people.run("p")
    people.pipeline("p", text)
    assert on_pages(people) == []


def test_the_setting_turns_previews_off_and_on_again_with_no_write(people, monkeypatch):
    people.run("p")
    monkeypatch.setenv("PILAKE_PREVIEWS", "off")
    assert on_pages(people) == [] and "PILAKE_PREVIEWS is off" in shown(people, "silver.adults")
    assert people.run("p")["silver.adults"].skipped and in_summaries(people) == []
    monkeypatch.setenv("PILAKE_PREVIEWS", "nope")
    people.run("p")
    assert "must be on or off" in shown(people, "silver.adults") and in_summaries(people) == []
    monkeypatch.delenv("PILAKE_PREVIEWS")
    assert people.run("p")["silver.adults"].skipped and on_pages(people) == ["Anabela", "Beatriz"]


def test_an_erasure_reaches_the_previews_of_tables_that_nobody_declared_personal(people):
    declare(people, {"preview": True})
    people.run("p")
    erase(people, BIA)
    assert in_summaries(people, ["Beatriz"]) == []
    erase(people, ANA)
    assert in_summaries(people, ["Anabela"]) == []
    people.run("p", only=["silver.adults"])
    assert "Other 1" in shown(people, "silver.adults") and in_summaries(people, ["Anabela", "Beatriz"]) == []


def test_a_run_with_nothing_new_reads_no_row_for_a_preview(shop, monkeypatch):
    shop.run("shop")
    before = summary(shop, "gold.revenue")["preview"]
    for name in ("shown_rows", "first_rows", "reasons"):
        monkeypatch.setattr(previews, name, lambda *_, **__: pytest.fail("a table was read"))
    shop.run("shop")
    assert summary(shop, "gold.revenue")["preview"] == before


def test_restore_and_upkeep_leave_the_page_as_the_tables_are(shop):
    shop.run("shop")
    add_order(shop, 61, "-7.25")
    shop.run("shop")
    assert "Rejected rows 2 " in shown(shop) and "-7.25" in shown(shop, "silver.orders")
    restore_version(shop.workspace, "silver.orders", 0)
    for _ in range(2):
        orders = shown(shop, "silver.orders")
        assert "Rejected rows 1 " in shown(shop) and "-7.25" not in orders and "rows of version 0 again" in orders
        assert summary(shop, "silver.orders")["preview"]["rows"] and "_reason" in orders
        list(maintain(shop.workspace, timedelta(0)))


def test_bronze_counts_the_rows_that_its_name_shows(project, monkeypatch):
    sources = {"keyed": {"mode": "append", "key": "id"}, "newest": {}, "corrected": {"mode": "incremental"}}
    bronze = {name: {"source": "file", "path": "a.csv", "preview": True, **keys} for name, keys in sources.items()}
    project.pipeline("p", {"bronze": bronze})
    for content in ("id,v\n1,old\n2,old\n3,old\n", "id,v\n1,new\n4,new\n"):
        project.write("a.csv", content)
        project.run("p")
    for table in (f"bronze.{name}" for name in sources):
        rows = project.rows(f"SELECT id::TEXT, v FROM {table} ORDER BY ALL")
        assert f"Rows {len(rows)} Rows of all loads 5 " in shown(project, table)
        assert sorted(map(tuple, summary(project, table)["preview"]["rows"])) == rows
    monkeypatch.setattr(previews, "MAX_KEYED_ROWS", 5)
    project.write("a.csv", "id,v\n1,last\n")
    project.run("p")
    assert "Rows ≤ 6 " in shown(project, "bronze.keyed")


def test_an_invoices_reject_is_on_the_invoices_and_its_reason_names_no_file(project):
    sample = next(
        path for path in sorted((ROOT / "examples/invoices/xml").glob("*.xml")) if "<det " in path.read_text()
    )
    project.write("xml/good.xml", sample.read_bytes())
    with zipfile.ZipFile(project.root / "xml/a.zip", "w") as archive:
        for name in ("Anabela", "Beatriz"):
            archive.writestr(f"{name}.xml", "")
    project.pipeline("p", {"bronze": {"nfe": {"source": "nfe", "path": "xml"}}})
    project.run("p")
    assert re.findall(r"table=([\w.]+)#rejects", LakePage(project.workspace).html()[1]) == ["bronze.nfe_invoices"]
    assert "2 the document is empty" in shown(project, "bronze.nfe_invoices")
    assert summary(project, "bronze.nfe_rejects")["preview"]["reasons"] == [["the document is empty", 2]]


def test_a_table_that_failed_and_was_removed_is_not_red_and_can_be_dropped(project):
    project.pipeline("p", {"silver": {"old": {"sql": "SELECT 1 AS n"}}})
    project.run("p")
    project.pipeline("p", {"silver": {name: {"sql": "SELECT error('no') AS n"} for name in ("old", "never")}})
    with pytest.raises(PilakeError):
        project.run("p")
    assert "Failed tables 2" in shown(project) and "error('no')" in shown(project, "silver.never")
    project.pipeline("p", {"silver": {"other": {"sql": "SELECT 1 AS n"}}})
    assert "Failed tables 0" in shown(project) and "silver.never" not in LakePage(project.workspace).html()[1]
    assert dropped_with(project.workspace, "silver.never") == {"silver.never": 0}
    drop_table(project.workspace, "silver.never")
    with pytest.raises(PilakeError, match="no table"):
        dropped_with(project.workspace, "silver.never")


def test_python_tables_and_exports_are_shown(project):
    project.write("python_jobs/one.py", "def extract(run):\n    yield {'city': 'Recife'}\n")
    project.write("python_jobs/same.py", "import pyarrow\ndef transform(one: pyarrow.Table):\n    return one\n")
    tables = {
        "bronze": {"one": {"source": "python", "job": "one.py"}},
        "silver": {"same": {"python_job": "same.py", "inputs": ["bronze.one"]}},
    }
    project.write("taken", "A file, where the export needs a folder.")
    exports = {name: {"from": "silver.same", "path": f"{name}/a.csv"} for name in ("out", "taken")}
    project.pipeline("p", {**tables, "exports": exports})
    with pytest.raises(PilakeError):
        project.run("p")
    assert "source: python, job: one.py" in shown(project, "bronze.one")
    same = shown(project, "silver.same")
    assert "python_job: same.py" in same and "Recife" in same and "export.out" in same
    assert "out silver.same out/a.csv 1 just now" in shown(project) and "The export taken failed" in shown(project)
    project.pipeline("p", tables)
    assert "Exports" not in shown(project) and "The export" not in shown(project)


def test_descriptions_follow_the_file_into_the_delta_metadata(shop):
    def metadata(folder):
        table = DeltaTable(shop.root / "lake" / folder)
        fields = json.loads(table.schema().to_json())["fields"]
        comments = {field["name"]: text for field in fields if (text := field["metadata"].get("comment"))}
        return table.metadata().description or "", comments

    edit(shop, "shop", lambda file: file["bronze"]["orders"].update(column_descriptions={"Unit Price": "Em R$"}))
    shop.run("shop")
    add_order(shop, 61, "1.00")
    shop.run("shop")
    description, comments = metadata("03_gold/revenue")
    assert description == "What each region sold in each month" and set(comments) == {"month", "revenue"}
    assert metadata("01_bronze/orders") == ("", {"unit_price": "Em R$"})
    assert [version.operation for version in list_versions(shop.workspace, "gold.revenue")] == ["overwrite"] * 2

    changed = {"description": "", "column_descriptions": {"region": "Região", "revenu": "A typo"}}
    edit(shop, "shop", lambda file: file["gold"]["revenue"].update(changed))
    for _ in range(2):
        report = shop.run("shop")["gold.revenue"]
        assert report.skipped and "Did you mean `revenue`?" in report.warnings[0]
        assert metadata("03_gold/revenue") == ("", {"region": "Região"})
        assert shop.lake.stored("gold.revenue").version == 5


@pytest.mark.parametrize(
    ("sql", "bare"),
    [
        ("SELECT 'Ana''s', e'x', $$Ana$$, 12, 99887766 FROM t", "SELECT '…', '…', '…', 12, … FROM t"),
        ('SELECT "é" /* Ana */, 1 -- Ana\n  FROM t -- Ana', 'SELECT "é" , 1\n  FROM t'),
        ("FROM t GROUP BY /* Ana */ ALL", "FROM t GROUP BY ALL"),
    ],
)
def test_private_sql_keeps_its_shape_and_no_value(sql, bare):
    assert without_values(sql) == bare
