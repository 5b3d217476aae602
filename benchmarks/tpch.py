"""TPC-H through bronze, silver and gold with no settings, beside dbt-duckdb and a bare DuckDB script.

python -m benchmarks.tpch [--scale 1] [--rounds 3] [--larger 10] [--keep FOLDER]

The files come from tpchgen-cli, and the 22 queries from DuckDB's tpch extension. All three build the same 38 tables:
dbt in a DuckDB file, the script as Parquet files, and Pilake in a folder and on MinIO. In each round, Pilake must give
the results that plain DuckDB gives over the same files.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from statistics import median

import duckdb
import pytest
import sqlglot

from benchmarks.measure import PILAKE, Cost, measure, peer_python, target
from tests.support.project import Project
from tests.support.servers import minio_server

TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")
TOOLS = ("tpchgen-cli", "duckdb==1.5.5", "duckdb-extension-tpch==1.5.5")
QUERIES = """
import json, pathlib, duckdb, duckdb_extension_tpch as package
duckdb.sql(f"LOAD '{next(pathlib.Path(package.__file__).parent.rglob('*.duckdb_extension'))}'")
print(json.dumps({f"q{n:02}": sql.strip().rstrip(";") for n, sql in duckdb.sql("FROM tpch_queries()").fetchall()}))
"""
BARE = """
import sys, duckdb
duckdb.connect().execute("SET enable_progress_bar = false").execute(open(sys.argv[1]).read())
"""
PRICES = re.compile(r"\w+_(acctbal|\w*price|discount|tax|supplycost)")


class Warehouse:
    """One set of files, with a pipeline, a dbt project and a script that make the same tables of them."""

    def __init__(self, folder, scale):
        self.project, self.folder = Project(folder), folder
        self.wrong = set()  # The queries whose result has differed from DuckDB's.
        tools = peer_python("tpch", *TOOLS)
        generate = [tools.with_name("tpchgen-cli"), "csv", f"--scale-factor={scale}", f"--output-dir={folder / 'data'}"]
        subprocess.run(generate, check=True, capture_output=True)
        self.queries = json.loads(subprocess.check_output([tools, "-c", QUERIES]))
        self._write_pipeline()
        self._write_dbt_project()
        self._write_script()

    def run_pilake(self, label, lake=None, *, compared=True):
        """A first load, into a new folder or into the lake that these settings name."""
        shutil.rmtree(self.folder / "lake", ignore_errors=True)
        self.project.write(".env", "")
        self.project.settings(lake or {})
        cost = _measured(label, [*PILAKE, "run", "tpch"], self.folder)
        if compared:
            self._compare()
        return cost

    def run_pilake_again(self, label):
        before = self._lake_files()
        cost = _measured(label, [*PILAKE, "run", "tpch"], self.folder)
        assert before and self._lake_files() == before
        return cost

    def run_dbt(self, label):
        dbt = peer_python("dbt", "dbt-duckdb==1.10.*", "dbt-core==1.10.*").with_name("dbt")
        (self.folder / "dbt" / "bench.duckdb").unlink(missing_ok=True)
        return _measured(label, [dbt, "run"], self.folder / "dbt")

    def run_script(self, label):
        for path in self.folder.glob("bare/*.parquet"):
            path.unlink()
        return _measured(label, [sys.executable, "-c", BARE, "all.sql"], self.folder / "bare")

    def _lake_files(self):
        """The size of each file in the three layers."""
        return {path: path.stat().st_size for path in self.folder.glob("lake/0*/**/*") if path.is_file()}

    @cached_property
    def _answers(self):
        """Plain DuckDB's results. It is told that prices are decimals, as TPC-H says, so that sums are exact."""
        with duckdb.connect(config={"temp_directory": str(self.folder / "spill")}) as database:
            for name in TABLES:
                path = str(self.folder / "data" / f"{name}.csv")
                prices = dict.fromkeys(filter(PRICES.fullmatch, database.read_csv(path).columns), "DECIMAL(15,2)")
                database.read_csv(path, **({"dtype": prices} if prices else {})).create(name)
            return {name: database.sql(f"FROM ({sql}) ORDER BY ALL").fetchall() for name, sql in self.queries.items()}

    def _compare(self):
        """A quotient is a float, whose last digit depends on the scale of its decimals. All else must be equal."""
        for name, theirs in self._answers.items():
            ours = self.project.rows(f"FROM gold.{name} ORDER BY ALL")
            if ours != [tuple(map(_expected, row)) for row in theirs]:
                print(f"gold.{name} differs from DuckDB's result. They start with {ours[:1]} and {theirs[:1]}")
                self.wrong.add(name)

    def _write_pipeline(self):
        bronze = {name: {"source": "file", "path": f"data/{name}.csv"} for name in TABLES}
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

    def _write_script(self):
        tables = {
            **{f"bronze_{name}": f"FROM '../data/{name}.csv'" for name in TABLES},
            **{f"silver_{name}": _copy(f"bronze_{name}") for name in TABLES},
            **{name: _reading(sql, "silver_{}") for name, sql in self.queries.items()},
        }
        step = "COPY ({sql}) TO '{name}.parquet'; CREATE VIEW {name} AS FROM '{name}.parquet';\n"
        self.project.write("bare/all.sql", "".join(step.format(name=name, sql=sql) for name, sql in tables.items()))


def _measured(label, command, folder):
    cost = measure(command, folder)
    print(f"{label}: {cost}", flush=True)
    return cost


def _expected(value):
    return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value


def _copy(table):
    return f"SELECT COLUMNS('^[a-z]') FROM {table}"


def _reading(sql, pattern):
    """The query with each of its tables spelt by the pattern. Two queries also have a column called `nation`."""
    query = sqlglot.parse_one(sql, read="duckdb")
    for table in query.find_all(sqlglot.exp.Table):
        if table.name in TABLES:
            table.this.set("this", f"__{table.name}__")
    return re.sub(r"__(\w+)__", lambda name: pattern.format(name[1]), query.sql("duckdb"))


def compare_with_peers(warehouse, minio, count):
    """Gives Pilake's median cost in a folder, and whether each target is met. A machine drifts, so they take turns."""
    rounds = [
        {
            "dbt": warehouse.run_dbt("dbt-duckdb"),
            "folder": warehouse.run_pilake("Pilake, in a folder"),
            "again": warehouse.run_pilake_again("Pilake, with nothing new"),
            "script": warehouse.run_script("The bare script"),
            "MinIO": warehouse.run_pilake("Pilake, on MinIO", minio.new_lake()),
        }
        for _ in range(count)
    ]
    costs = {name: _median([one[name] for one in rounds]) for name in rounds[0]}
    print(*(f"Median, {name}: {cost}" for name, cost in costs.items()), sep="\n")

    def ratio(ours, peer):
        return median(one[ours].cpu / one[peer].cpu for one in rounds)

    met = [
        target("wrong results", len(warehouse.wrong), at_most=0),
        target("CPU against dbt-duckdb, with nothing new", ratio("again", "dbt"), at_most=0.1),
    ]
    for lake in ("folder", "MinIO"):
        met += [
            target(f"{lake}, CPU against dbt-duckdb", ratio(lake, "dbt"), at_most=0.85),
            target(f"{lake}, CPU against the bare script", ratio(lake, "script"), at_most=1.1),
            target(f"{lake}, peak MiB", costs[lake].peak_mib, at_most=600),
        ]
    return costs["folder"], met


def _median(costs):
    return Cost(*map(median, zip(*((cost.cpu, cost.wall, cost.peak_mib) for cost in costs), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="1 is about 1 GB of CSV")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of these")
    parser.add_argument("--larger", type=float, help="also time Pilake alone, once, at this scale; 10 needs 20 GB")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is left in place for profiling")
    options = parser.parse_args()
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        with minio_server() as minio:
            cost, met = compare_with_peers(Warehouse(Path(folder).resolve(), options.scale), minio, options.rounds)
        if options.larger:
            warehouse = Warehouse(Path(folder, "larger").resolve(), options.larger)
            larger = warehouse.run_pilake(f"Pilake, at scale {options.larger:g}", compared=False)
            met += [
                target("CPU of the larger scale", larger.cpu / cost.cpu, at_most=1.2 * options.larger / options.scale),
                target("peak MiB of the larger scale", larger.peak_mib, at_most=1536),
            ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
