"""A good table, and then an export that is broken, a share that is gone, or one more setting."""

import sqlite3
from contextlib import closing

import pytest

import pilake
from pilake.errors import ConfigError, DataError
from tests.files.test_cases import CASES
from tests.files.test_loading import ids, load, source


@pytest.mark.parametrize(
    ("name", "rejected", "left"), [("every-row-short.csv", "2 of the 2", 0), ("rows-widen.csv", "35 of the 40", 5)]
)
def test_an_overwrite_that_rejects_most_rows_stops_until_it_is_allowed(project, name, rejected, left):
    source(project)
    project.write("data/a.csv", "id\n7\n")
    load(project)
    project.write("data/a.csv", (CASES / name).read_bytes())
    with pytest.raises(DataError, match=rf"{rejected} rows.*data/a\.csv, line \d: The row has 3.*--allow-deletes"):
        load(project)
    assert ids(project) == [7]
    assert rejected in " ".join(load(project, allow_deletes=True).warnings)
    assert len(ids(project)) == left
    assert not load(project).changed


@pytest.mark.parametrize("mode", ["append", "incremental"])
def test_other_modes_warn_of_a_load_that_is_mostly_rejects(project, mode):
    source(project, mode=mode)
    project.write("data/a.csv", (CASES / "rows-widen.csv").read_bytes())
    assert "35 of the 40 rows" in " ".join(load(project).warnings)
    assert ids(project) == [1, 2, 3, 4, 5]


def test_one_bad_file_among_good_ones_is_reported(project):
    source(project)
    project.write("data/a.csv", "id,x\n1,a\n2,b\n3,c\n")
    project.write("data/b.csv", "id,x\n")
    project.write("data/c.csv", "id,x,y,z\n4,a,b\n")
    project.write("data/d.csv", "cliente,cidade\nAna,Recife\n")
    warnings = "\n".join(load(project).warnings)
    for part in ("b.csv has no rows", "c.csv: 1 of its 1 rows were rejected", "d.csv: it has few columns in common"):
        assert part in warnings


@pytest.mark.parametrize("mode", ["overwrite", "incremental"])
def test_a_file_with_only_a_header_does_not_empty_a_table(project, mode):
    source(project, mode=mode)
    project.write("data/a.csv", "id,x\n1,a\n2,b\n")
    load(project)
    project.write("data/a.csv", "id,x\n")
    with pytest.raises(DataError, match=r"gives no rows.*--allow-deletes"):
        load(project)
    assert ids(project) == [1, 2]
    assert "now empty" in " ".join(load(project, allow_deletes=True).warnings)
    project.write("data/a.csv", "id,x\r\n")
    assert "now empty" not in " ".join(load(project).warnings)
    assert ids(project) == []


def test_json_that_says_it_has_no_rows_empties_a_table_with_a_warning(project):
    source(project, "a.json")
    project.write("a.json", '[{"id": 1}]')
    load(project)
    project.write("a.json", "[]")
    assert ("now empty" in " ".join(load(project).warnings), ids(project)) == (True, [])


def test_one_file_of_several_may_lose_its_rows(project):
    source(project, mode="incremental")
    project.write("data/a.csv", "id,x\n1,a\n")
    project.write("data/b.csv", "id,x\n2,b\n")
    load(project)
    project.write("data/a.csv", "id,x\n")
    assert (load(project).warnings, ids(project)) == (["data/a.csv has no rows."], [2])


def test_a_date_that_had_rows_may_be_emptied_but_not_replaced_by_rejects(project):
    def load_day(day, content):
        project.write(f"data/2026-01-0{day}.csv", content)
        return " ".join(pilake.open(project.root).run("p", date=f"2026-01-0{day}")["bronze.t"].warnings)

    source(project, "data/{{ ds }}.csv")
    load_day(1, "id,x,y,z\n1,a,b,c\n")
    assert "had rows" not in load_day(2, "id,x,y,z\n")
    with pytest.raises(DataError, match="--allow-deletes"):
        load_day(1, "id,x,y,z\n1,a,b\n")
    assert ids(project) == [1]
    assert "had rows for 2026-01-01" in load_day(1, "id,x,y,z\n")
    assert ids(project) == []


def test_a_database_table_that_has_become_empty_is_reported(project):
    path = project.root / "shop.db"
    project.settings({"AIRFLOW_CONN_SHOP": f"sqlite:///{path}"})
    project.pipeline("p", {"bronze": {"t": {"source": "sql", "connection": "shop", "table": "t"}}})
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)")
        assert not load(project).warnings
        database.execute("DELETE FROM t")
    assert ("now empty" in " ".join(load(project).warnings), ids(project)) == (True, [])
    assert not load(project).warnings


@pytest.mark.parametrize("path", ["{nas}/*.csv", "{nas}", "{nas}/a.csv", "link/*.csv"])
def test_a_share_that_is_not_mounted_is_an_error(project, tmp_path_factory, path):
    nas = tmp_path_factory.mktemp("mnt") / "nas"
    (project.root / "link").symlink_to(nas)
    source(project, path.format(nas=nas), mode="incremental")
    with pytest.raises(ConfigError, match="nas is not on this machine"):
        load(project)
    nas.mkdir()
    with pytest.raises(ConfigError, match=r"nas is empty.*\.keep"):
        load(project)
    (nas / ".keep").touch()
    assert "No file matches" in load(project).warnings[0]


def test_a_harmless_setting_doubles_nothing(project):
    def run(**settings):
        bronze = {
            mode: {"source": "file", "path": "data/*.csv", "mode": mode, **settings}
            for mode in ("incremental", "append")
        }
        silver = {"o": {"sql": "SELECT id, qty FROM bronze.incremental", "incremental": True, "write": "append"}}
        project.pipeline("p", {"bronze": bronze, "silver": silver})
        pilake.open(project.root).run("bronze.append", run_id="monday")
        pilake.open(project.root).run("+silver.o")

    project.write("data/a.csv", "id,qty\n1,5\n2,6\n")
    run()
    run(decimal=".")
    for table in ("bronze.incremental", "bronze.append", "silver.o"):
        assert project.rows(f"SELECT sum(qty) FROM {table}") == [(11,)], table
