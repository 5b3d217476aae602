from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilake.errors import ConfigError, DataError, PilakeError
from pilake.lake.management import drop_table, reset_state, restore_table
from pilake.lake.names import ORIGINAL, column_names
from tests.support.engines import parquet
from tests.support.tools import sample

COPY = {"copy": {"sql": "SELECT id FROM bronze.t", "incremental": True, "write": "append"}}


def declare(project, silver=None, path="in/*", **keys):
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": path, **keys}}, "silver": silver or {}})


def ids(project, table="bronze.t"):
    return [row[0] for row in project.rows(f"SELECT id FROM {table} ORDER BY id")]


def test_overwrite_shows_the_newest_load_and_keeps_them_all(any_lake):
    declare(any_lake)
    for content in ("id\n1\n2\n", "id\n3\n", "id\n3\n"):
        any_lake.write("in/a.csv", content)
        report = any_lake.run("p")["bronze.t"]
    assert not report.changed
    assert ids(any_lake) == [3]
    assert any_lake.rows("SELECT id, _load_id FROM bronze_all.t ORDER BY id") == [(1, 1), (2, 1), (3, 2)]
    any_lake.write("in/a.csv", "id\n")
    any_lake.run("p", allow_deletes=True)
    assert ids(any_lake) == []


def test_incremental_replaces_a_changed_file_and_its_rejects(any_lake):
    declare(any_lake, mode="incremental")
    any_lake.write("in/a.jsonl", '{"id": 1}\n{"id": oops\n')
    any_lake.write("in/it's.jsonl", '{"id": 2}\n')
    report = any_lake.run("p")["bronze.t"]
    assert (report.read, report.written, report.rejected) == (3, 2, 1)
    assert any_lake.rows("SELECT _source, _line, _raw FROM bronze.t_rejects") == [("in/a.jsonl", 2, b'{"id": oops')]
    any_lake.write("in/a.jsonl", '{"id": 1}\n{"id": 3}\n')
    any_lake.write("in/it's.jsonl", '{"id": 44}\n')
    any_lake.run("p")
    assert ids(any_lake) == [1, 3, 44]
    assert any_lake.rows("FROM bronze.t_rejects") == []
    assert len(any_lake.rows("FROM bronze_all.t_rejects")) == 1


def test_a_key_shows_its_newest_row_and_hides_no_row_without_one(project):
    declare(project, mode="incremental", key="Código")
    project.write("in/1.csv", "Código,v\n1,a\n1,b\n2,c\n,x\n")
    project.run("p")
    project.write("in/2.csv", "Código,v\n2,d\n,y\n")
    project.run("p")
    assert project.rows("SELECT codigo, v FROM bronze.t ORDER BY v") == [(1, "b"), (2, "d"), (None, "x"), (None, "y")]
    assert project.lake.require("bronze.t").schema.field("codigo").metadata[ORIGINAL].decode() == "Código"


def test_new_columns_are_accepted_and_a_type_that_nothing_can_hold_is_refused_by_name(any_lake):
    declare(any_lake, mode="incremental")
    any_lake.write("in/1.parquet", parquet([{"id": 1}]))
    any_lake.run("p")
    any_lake.write("in/2.parquet", parquet([(2, "new")], [("id", pa.uint8()), ("note", pa.large_string())]))
    any_lake.run("p")
    any_lake.write("in/3.parquet", parquet([{"id": b"secret"}]))
    with pytest.raises(DataError, match=r"bronze\.t\.id is stored as bigint.*\(binary\)") as raised:
        any_lake.run("p")
    assert "secret" not in str(raised.value)
    assert any_lake.rows("SELECT id, note FROM bronze.t ORDER BY id") == [(1, None), (2, "new")]


def test_a_source_with_nothing_yet_holds_back_its_tables_without_failing(project):
    declare(project, {**COPY, "later": {"sql": "FROM silver.copy"}}, mode="incremental")
    assert "Nothing has been loaded" in project.run("p")["silver.later"].warnings[0]
    project.write("in/1.csv", "id\n1\n")
    project.run("p")
    assert ids(project, "silver.later") == [1]


def load_two_files(project):
    declare(project, COPY, mode="incremental")
    for number in (1, 2):
        project.write(f"in/{number}.jsonl", f'{{"id": {number}}}\nbad\n')
        project.run("p")


def test_restore_rewinds_rows_rejects_and_progress(any_lake):
    load_two_files(any_lake)
    restore_table(any_lake.lake, "silver.copy", 0)
    assert ids(any_lake, "silver.copy") == [1]
    any_lake.run("p")
    assert ids(any_lake, "silver.copy") == [1, 2]

    restore_table(any_lake.lake, "bronze.t", 0)
    assert (ids(any_lake), len(any_lake.rows("FROM bronze.t_rejects"))) == ([1], 1)
    with pytest.raises(PilakeError, match=r"would double rows.*pilake rebuild silver\.copy"):
        any_lake.run("p")
    restore_table(any_lake.lake, "silver.copy", 0)
    any_lake.run("p")
    assert ids(any_lake) == ids(any_lake, "silver.copy") == [1, 2]
    assert any_lake.rows("SELECT _load_id FROM bronze.t_rejects ORDER BY 1") == [(1,), (3,)]

    restore_table(any_lake.lake, "bronze.t", 1)  # a restore can itself be undone
    assert any_lake.rows("SELECT _load_id FROM bronze.t_rejects ORDER BY 1") == [(1,), (2,)]
    with pytest.raises(ConfigError, match="has no version 99"):
        restore_table(any_lake.lake, "bronze.t", 99)


@pytest.mark.parametrize("start_over", [drop_table, reset_state])
def test_a_source_that_starts_over_never_doubles_rows(any_lake, start_over):
    load_two_files(any_lake)
    start_over(any_lake.lake, "bronze.t")
    with pytest.raises(PilakeError, match="would double rows"):
        any_lake.run("p")
    any_lake.run("p", only=["silver.copy"], rebuild=True)
    any_lake.run("p")
    assert ids(any_lake) == ids(any_lake, "silver.copy") == [1, 2]
    assert len(any_lake.rows("FROM bronze.t_rejects")) == 2


def test_a_lake_in_a_folder_with_odd_characters(project):
    project.settings({"PILAKE_LAKE": project.root / "meu lago [ação] a=1 *"})
    load_two_files(project)
    assert project.sql("FROM silver.copy ORDER BY id") == [{"id": 1}, {"id": 2}]


def test_a_newer_lake_is_refused(project):
    load_two_files(project)
    project.write("lake/_pilake.json", '{"format": 3}')
    with pytest.raises(ConfigError, match=r"has format 3.*Upgrade Pilake"):
        project.run("p")


@given(st.lists(st.text("aAçÇ _1.", max_size=3), max_size=6), st.randoms())
def test_column_names_are_distinct_and_stay_with_their_column(originals, chance):
    names = column_names(originals)
    assert len(set(names)) == len(names)
    assert all(name.isascii() and name == name.lower() and name[0] != "_" for name in names)
    stored = pa.schema(
        [pa.field(name, pa.string(), metadata={ORIGINAL: own}) for name, own in zip(names, originals, strict=True)]
    )
    later = chance.sample(originals, len(originals))
    assert sorted(zip(later, column_names(later, stored), strict=True)) == sorted(zip(originals, names, strict=True))


def test_adventureworks_sales_by_territory_are_exact(project):
    def source(file, names):
        columns = dict.fromkeys(names.split(), "auto")
        return {"source": "file", "path": str(sample("adventureworks", file)), "header": False, "columns": columns}

    people = "id territory_id quota bonus commission sales_ytd sales_last_year guid modified"
    places = "id name country area sales_ytd sales_last_year cost_ytd cost_last_year guid modified"
    gold = """SELECT t.name, sum(p.sales_ytd) FROM silver.people p
              LEFT JOIN silver.territories t ON t.id = p.territory_id GROUP BY ALL"""
    project.pipeline(
        "aw",
        {
            "bronze": {
                "people": source("SalesPerson.csv", people),
                "territories": source("SalesTerritory.csv", places),
            },
            "silver": {name: {"sql": f"FROM bronze.{name}"} for name in ("people", "territories")},
            "gold": {"sales": {"sql": gold}},
        },
    )
    project.run("aw")

    def lines(file):
        return [line.split("\t") for line in sample("adventureworks", file).read_text().splitlines()]

    names = {line[0]: line[1] for line in lines("SalesTerritory.csv")}
    expected = {}
    for line in lines("SalesPerson.csv"):
        expected[names.get(line[1])] = expected.get(names.get(line[1]), 0) + Decimal(line[5])
    found = dict(project.rows("FROM gold.sales"))
    assert found == expected
    assert {type(total) for total in found.values()} == {Decimal}
