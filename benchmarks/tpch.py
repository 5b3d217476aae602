"""TPC-H through bronze, silver and gold, beside dbt-duckdb building the same 38 tables.

python -m benchmarks.tpch [--scale 1] [--keep FOLDER]

The files come from tpchgen-cli, and the 22 queries from DuckDB's tpch extension. Each scenario changes what it likes,
runs both tools, and gives whether its target is met. The gold tables are compared after each.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest
import sqlglot

from benchmarks.measure import PILAKE, measure, peer_python, target
from tests.support.project import Project

TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")
TOOLS = ("tpchgen-cli", "duckdb==1.5.5", "duckdb-extension-tpch==1.5.5")
QUERIES = """
import json, pathlib, duckdb, duckdb_extension_tpch as package
duckdb.sql(f"LOAD '{next(pathlib.Path(package.__file__).parent.rglob('*.duckdb_extension'))}'")
print(json.dumps({f"q{n:02}": sql.strip().rstrip(";") for n, sql in duckdb.sql("FROM tpch_queries()").fetchall()}))
"""
DBT_ROWS = """
import json, sys, duckdb
with duckdb.connect("bench.duckdb", read_only=True) as database:
    rows = {name: database.sql(f"FROM {name} ORDER BY ALL").fetchall() for name in sys.argv[1:]}
print(json.dumps(rows, default=lambda value: str(value) if hasattr(value, "year") else float(value)))
"""


class Warehouse:
    """One set of files, with a pipeline and a dbt project that make the same tables of them."""

    def __init__(self, folder, scale):
        self.project, self.folder = Project(folder), folder
        self._dbt = peer_python("dbt", "dbt-duckdb==1.10.*", "dbt-core==1.10.*")
        tools = peer_python("tpch", *TOOLS)
        generate = [tools.with_name("tpchgen-cli"), "csv", f"--scale-factor={scale}", f"--output-dir={folder / 'data'}"]
        subprocess.run(generate, check=True, capture_output=True)
        self.queries = json.loads(subprocess.check_output([tools, "-c", QUERIES]))
        self._write_pipeline()
        self._write_dbt_project()

    def run_pilake(self, label):
        cost = measure([*PILAKE, "run", "tpch"], self.folder)
        print(f"Pilake, {label}: {cost}", flush=True)
        return cost

    def run_dbt(self, label):
        cost = measure([self._dbt.with_name("dbt"), "run"], self.folder / "dbt")
        print(f"dbt-duckdb, {label}: {cost}", flush=True)
        return cost

    def lake_files(self):
        """The size of each file in the three layers."""
        return {path: path.stat().st_size for path in self.folder.glob("lake/0*/**/*") if path.is_file()}

    def compare(self):
        """dbt reads prices as floats, so numbers are compared with a tolerance."""
        found = subprocess.check_output([self._dbt, "-c", DBT_ROWS, *self.queries], cwd=self.folder / "dbt")
        for name, theirs in json.loads(found).items():
            ours = self.project.rows(f"FROM gold.{name} ORDER BY ALL")
            assert len(ours) == len(theirs), name
            for row, other in zip(ours, theirs, strict=True):
                assert list(map(_comparable, row)) == pytest.approx(list(map(_comparable, other))), name

    def _write_pipeline(self):
        bronze = {name: {"source": "file", "path": f"data/{name}.csv", "tidy": False} for name in TABLES}
        silver = {name: {"sql": _copy(f"bronze.{name}")} for name in TABLES}
        gold = {name: {"sql": _reading(sql, "silver.{}")} for name, sql in self.queries.items()}
        self.project.pipeline("tpch", {"bronze": bronze, "silver": silver, "gold": gold})

    def _write_dbt_project(self):
        write = self.project.write
        settings = "flags: {send_anonymous_usage_stats: false}\nmodels: {+materialized: table}\n"
        write("dbt/dbt_project.yml", f"name: bench\nprofile: bench\n{settings}")
        write("dbt/profiles.yml", "bench: {target: a, outputs: {a: {type: duckdb, path: bench.duckdb}}}\n")
        for name in TABLES:
            write(f"dbt/models/bronze_{name}.sql", f"SELECT * FROM '../data/{name}.csv'")
            write(f"dbt/models/silver_{name}.sql", _copy(f"{{{{ ref('bronze_{name}') }}}}"))
        for name, sql in self.queries.items():
            write(f"dbt/models/{name}.sql", _reading(sql, "{{{{ ref('silver_{}') }}}}"))


def _copy(table):
    return f"SELECT COLUMNS('^[a-z]') FROM {table}"


def _reading(sql, pattern):
    """The query with each of its tables spelt by the pattern. Two queries also have a column called `nation`."""
    query = sqlglot.parse_one(sql, read="duckdb")
    for table in query.find_all(sqlglot.exp.Table):
        if table.name in TABLES:
            table.this.set("this", f"__{table.name}__")
    return re.sub(r"__(\w+)__", lambda name: pattern.format(name[1]), query.sql("duckdb"))


def _comparable(value):
    if value is None or isinstance(value, str):
        return value and value.strip()
    return str(value) if hasattr(value, "year") else float(value)


def first_load(warehouse):
    warehouse.run_pilake("first load")
    warehouse.run_dbt("first load")
    return True


def nothing_new(warehouse):
    before = warehouse.lake_files()
    ratio = warehouse.run_pilake("nothing new").cpu / warehouse.run_dbt("nothing new").cpu
    assert warehouse.lake_files() == before
    return target("CPU against dbt-duckdb, with nothing new", ratio, at_most=0.1)


SCENARIOS = (first_load, nothing_new)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", default="1", help="1 is about 1 GB of CSV")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is left in place for profiling")
    options = parser.parse_args()
    met = []
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        warehouse = Warehouse(Path(folder).resolve(), options.scale)
        for scenario in SCENARIOS:
            met.append(scenario(warehouse))
            warehouse.compare()
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
