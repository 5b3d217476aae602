"""A command opens the tables that it is about, however many others the lake has."""

from datetime import timedelta

import pytest

from pilake.errors import ConfigError
from pilake.lake import catalog
from pilake.upkeep.maintain import maintain
from tests.upkeep.helpers import data_files, load, shop


@pytest.fixture
def opened(project, monkeypatch):
    """The name of each table that is opened, in a lake of five whose names start alike."""
    project.pipeline("p", {"silver": {f"sales_{n}": {"sql": f"SELECT {n} AS n"} for n in range(5)}})
    project.run("p")
    names, real = [], catalog.DeltaTable

    def noted(uri, **options):
        names.append(uri.rpartition("/")[2])
        return real(uri, **options)

    monkeypatch.setattr(catalog, "DeltaTable", noted)
    return names


def test_upkeep_opens_a_table_only_in_its_own_turn(project, opened):
    list(maintain(project.workspace, timedelta(days=7), tables=["silver.sales_3"]))
    assert set(opened) == {"sales_3"}
    opened.clear()
    list(maintain(project.workspace, timedelta(days=7)))
    assert opened == sorted(opened)
    assert len(set(opened)) == 5


def test_describe_and_the_like_open_only_their_table(project, opened):
    for statement in ("DESCRIBE {}", "describe table {};", "SHOW {}", "SUMMARIZE {}", "DESCRIBE\nSELECT n FROM {}"):
        assert [row["column_name"] for row in project.sql(statement.format("silver.sales_3"))] == ["n"]
    assert project.sql('DESC "silver"."sales_3"')
    assert project.sql("EXPLAIN ANALYZE FROM silver.sales_3")
    assert set(opened) == {"sales_3"}
    with pytest.raises(ConfigError, match=r"no table silver\.sale_3.*silver\.sales_3"):
        project.sql("DESCRIBE silver.sale_3")
    for statement in ("SHOW ALL TABLES", "SHOW TABLES FROM silver", "DESCRIBE"):
        assert {row["name"] for row in project.sql(statement)} >= {f"sales_{n}" for n in range(5)}


def test_upkeep_finds_the_side_tables_of_a_table_that_has_no_pipeline(project):
    for number in range(4):
        load(shop(project), number)
    (project.root / "dags/pipelines/shop.yml").unlink()
    list(maintain(project.workspace, timedelta(0)))
    assert len(data_files(project, "bronze.orders_rejects")) == 1
