"""A small pipeline with a side table and a silver table, and ways to look at what its lake stores."""

import os
import time

from pilake.lake.layout import table_folder
from pilake.lake.scratch import scratch_folder
from pilake.lake.writing import writing

PIPELINE = """
bronze:
  orders: {source: file, path: data/*.csv, mode: MODE, columns: {id: integer, total: integer}}
silver:
  orders: {sql: "SELECT id, total FROM bronze.orders"}
"""


def shop(project, mode="incremental", **more):
    extra = "".join(f", {key}: {value}" for key, value in more.items())
    project.pipeline("shop", PIPELINE.replace("MODE", mode + extra))
    return project


def load(project, number, *, name=None, only=None):
    """Load three rows and one line that cannot be read."""
    rows = "".join(f"{number * 10 + row},{number}\n" for row in range(3))
    project.write(f"data/{name or f'{number:05}'}.csv", f"id,total\n{rows}{number},too,many,fields\n")
    return project.run("shop", only=only)


def contents(project, tables=("bronze.orders", "bronze.orders_rejects", "silver.orders")):
    return {table: project.rows(f"SELECT * FROM {table} ORDER BY ALL") for table in tables}


def keys(project, table):
    """What a table's folder holds, relative to it."""
    folder = table_folder(table)
    return sorted(entry.key.removeprefix(f"{folder}/") for entry in project.lake.store.entries(folder))


def data_files(project, table):
    return [key for key in keys(project, table) if key.startswith("part-")]


def age(project, days):
    """Move every file of a folder lake into the past."""
    for path in (project.root / "lake").rglob("*"):
        moment = min(path.stat().st_mtime, time.time()) - days * 86400
        os.utime(path, (moment, moment))


def locked(project, table, work):
    with scratch_folder(project.workspace) as scratch, writing(project.lake, table, scratch) as writer:
        return work(writer)
