import datetime
from decimal import Decimal

import openpyxl
import pytest

from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.pipeline.served import served
from tests.serving.helpers import add_order, edit

PEOPLE = {
    "bronze": {"people": {"source": "file", "path": "p.csv", "personal": {"subject": "cpf", "columns": ["cpf"]}}},
    "silver": {"people": {"sql": "FROM bronze.people", "purpose": "marketing"}},
    "gold": {
        "heads": {"sql": "SELECT count(*) AS n FROM silver.people", "serve": True},
        "names": {"sql": "FROM silver.people"},
    },
}


def mistakes(project):
    return [str(problem) for problem in load_plan(project.workspace).problems if not problem.warning]


def test_three_tiers_show_the_newest_rows(shop):
    shop.run("shop")
    total = "SELECT sum(revenue) FROM "
    names = ("gold.revenue", "staging.gold_revenue", "business.sales", "application.region_ranking")
    assert {shop.rows(total + name)[0][0] for name in names} == {Decimal("7868.40")}
    add_order(shop, 61, "100.00")
    shop.run("shop")
    assert {shop.rows(total + name)[0][0] for name in names} == {Decimal("7968.40")}
    assert shop.rows("SELECT region FROM APPLICATION.Region_Ranking WHERE place = 1") == [("Sudeste",)]


def test_views_are_listed_and_described_even_if_one_is_broken(shop):
    edit(shop, "shop", lambda file: file["views"]["business"].update(bad="SELECT nope FROM gold.revenue"))
    shop.run("shop")
    listed = {f"{row['schema']}.{row['name']}" for row in shop.sql("SHOW ALL TABLES")}
    assert {"staging.silver_orders", "business.sales", "application.region_ranking"} <= listed
    assert [row[0] for row in shop.rows("DESCRIBE business.sales")] == ["region", "month", "orders", "revenue"]
    with pytest.raises(ConfigError, match=r"The view business\.bad of shop is wrong.*nope"):
        shop.sql("FROM business.bad")


def test_a_view_reads_tables_and_views_of_other_pipelines_at_a_pinned_version(shop):
    shop.pipeline("more", {"views": {"application": {"total": "SELECT sum(orders) AS n FROM business.sales"}}})
    shop.run("shop")
    add_order(shop, 61, "1.00")
    shop.run("shop")
    query = ("sql", "FROM application.total", "--format", "csv")
    assert shop.cli(*query, check=True).stdout == "n\n60\n"
    assert shop.cli(*query, "--at", "gold.revenue@0", check=True).stdout == "n\n59\n"


def test_bronze_rejects_and_purposes_are_not_served(shop):
    shop.pipeline("people", PEOPLE)
    edit(shop, "shop", lambda file: file["silver"]["stores"].update(serve=False))
    assert mistakes(shop) == []
    assert served(load_plan(shop.workspace)).tables == ["gold.heads", "gold.revenue", "silver.orders"]
    for view in ("bronze_orders", "silver_orders_rejects", "silver_people", "gold_names", "silver_stores"):
        with pytest.raises(ConfigError, match="is not served"):
            shop.sql(f"FROM staging.{view}")
    with pytest.raises(ConfigError, match="There is no view"):
        shop.sql("FROM staging.registry_consents")


def test_nothing_downstream_of_a_broken_file_is_served(shop):
    shop.pipeline("people", {**PEOPLE, "gold": {}, "retires": 1})
    shop.pipeline("heads", {"gold": PEOPLE["gold"], "views": {"business": {"heads": "FROM staging.gold_heads"}}})
    offered = served(load_plan(shop.workspace))
    assert not [name for name in (*offered.tables, *offered.views) if "heads" in name]
    assert "business.sales" in offered.views
    with pytest.raises(ConfigError, match=r"people\.yml:\d+: Unknown key `retires`"):
        shop.sql("FROM business.heads")


def view(sql):
    return {"views": {"business": {"v": sql}}}


def chart(**keys):
    plain = {"title": "T", "type": "number", "view": "business.sales", "value": "count(*)"}
    return {"dashboards": {"d": {"title": "D", "charts": [plain | keys]}}}


def report(**keys):
    return {"reports": {"r": {"to": "ana@example.org", **keys}}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (view("FROM bronze.orders"), "bronze and rejects are never served"),
        (view("FROM bronze_all.orders"), "bronze and rejects are never served"),
        (view("SELECT (SELECT max(id) FROM silver.orders_rejects)"), "bronze and rejects are never served"),
        (view("FROM staging.gold_names"), "give it `serve: true`"),
        (view("FROM registry.consents"), "does not exist"),
        (view("FROM staging.gold_revenu"), "Did you mean `staging.gold_revenue`"),
        (view("FROM sales"), "Did you mean `business.sales`"),
        (view("FROM 'examples/shop/stores.csv'"), "reads a file"),
        (view("FROM read_parquet('lake/01_bronze/orders/*')"), "reads a file"),
        (view("FROM application.region_ranking"), "a later tier"),
        (view("FROM business.v"), "Views form a cycle"),
        (view("SELECT 1; SELECT 2"), "exactly one query"),
        (view("SELEC 1 2"), "does not parse"),
        ({"views": {"business": {"sales": "SELECT 1"}}}, "also declared at dags/pipelines/shop.yml"),
        ({"views": {"busines": {}}}, "Did you mean `business`"),
        ({"views": {"business": {"Bad Name": "SELECT 1"}}}, "lower-case"),
        (chart(view="gold.revenue"), "Name its view, staging.gold_revenue"),
        (chart(view="staging.bronze_orders"), "never served"),
        (chart(value="(SELECT max(id) FROM bronze.orders)"), "must be one aggregate"),
        (chart(type="pie"), "needs `by`"),
        (report(sql="FROM silver.people"), "is not served"),
        (report(dashboard="shpo"), "There is no dashboard shpo"),
        (report(), "exactly one of"),
        (report(dashboard="shop", to="a@example.org\nBcc: b@example.org"), "each address by itself"),
        (report(dashboard="shop", schedule="mondays"), "not a cron schedule"),
    ],
)
def test_mistakes_name_the_file_and_the_way_out(shop, content, message):
    shop.pipeline("people", PEOPLE)
    shop.pipeline("extra", content)
    found = [text for text in mistakes(shop) if text.startswith("dags/pipelines/extra.yml:")]
    assert len(found) == 1 and message in found[0], found


@pytest.mark.parametrize("rows", ["range(3)", "generate_series(1, 3)", "unnest([1, 2, 3])", "(VALUES (1), (2), (3))"])
def test_a_view_may_make_its_own_rows(project, rows):
    project.pipeline("p", view(f"WITH made AS (FROM {rows}) SELECT count(*) FROM made"))
    assert project.rows("FROM business.v") == [(3,)]


def test_sql_joins_a_csv_as_excel_saves_it_in_brazil(shop):
    shop.run("shop")
    shop.write("my data/metas.csv", "Região;Meta de março\r\nSul;1.000,50\r\nSudeste;5.000,00\r\n".encode("cp1252"))
    query = """SELECT 'ação' AS word, region, revenue - metas.meta_de_marco AS gap
        FROM application.region_ranking JOIN 'my data/metas.csv' ON regiao = region
        WHERE region IN (SELECT m.regiao FROM "my data/metas.csv" m) ORDER BY region"""
    printed = shop.cli("sql", query, "--format", "csv", check=True).stdout
    assert printed == "word,region,gap\nação,Sudeste,-889.4500\nação,Sul,858.6000\n"


def test_sql_reads_a_sheet_of_a_workbook(project):
    book = openpyxl.Workbook()
    book.active.append(["other"])
    sheet = book.create_sheet("Plano 2026")
    sheet.append(["Mês", "Valor"])
    sheet.append([datetime.date(2026, 3, 1), "ok"])
    book.save(project.root / "plan.xlsx")
    assert project.cli("sql", "FROM 'plan.xlsx#Plano 2026'", "--format", "csv").stdout == "mes,valor\n2026-03-01,ok\n"
    absent = project.cli("sql", "FROM 'gone.csv'")
    assert absent.returncode == 2 and "There is no file gone.csv" in absent.stderr
