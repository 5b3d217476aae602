"""Whether commands cost the same for each table among 200 as among 20: python -m benchmarks.many_tables"""

import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks.measure import PILAKE, measure, target
from pilake.project.tables import list_tables
from pilake.project.upkeep import maintain
from tests.support.project import Project

FEW, MANY, ROUNDS = 20, 200, 3
DESCRIBE = "DESCRIBE silver.sales_0"
# Each as a command and as a call, and whether it is about every table. Start-up would hide a cost that grows.
JOBS = {
    "maintain": (["maintain"], lambda project: list(maintain(project.workspace, timedelta(days=7))), True),
    "tables": (["tables"], lambda project: list_tables(project.workspace), True),
    "DESCRIBE": (["sql", DESCRIBE], lambda project: project.sql(DESCRIBE), False),
}


def lake_of(folder, count):
    """The names share a stem, as those of one database do. Half of the tables are bronze, with their rejects."""
    project, names = Project(Path(folder, str(count))), [f"sales_{number}" for number in range(count // 2)]
    project.write("sales.csv", "id,total\n1,2\n")
    bronze = {name: {"source": "file", "path": "sales.csv"} for name in names}
    silver = {name: {"sql": f"SELECT id, total FROM bronze.{name}"} for name in names}
    project.pipeline("p", {"bronze": bronze, "silver": silver})
    project.run("p")
    assert len(list_tables(project.workspace)) == count
    return project


def cpu_of(call, project):
    start = time.process_time()
    assert call(project)
    return time.process_time() - start


def main():
    met = []
    with tempfile.TemporaryDirectory() as folder:
        lakes = {count: lake_of(folder, count) for count in (FEW, MANY)}
        for name, (command, call, about_all) in JOBS.items():
            ways = {
                "as a command": lambda project, command=command: measure([*PILAKE, *command], project.root).cpu,
                "without start-up": lambda project, call=call: cpu_of(call, project),
            }
            for way, cost in ways.items():
                rounds = [[cost(project) for project in lakes.values()] for _ in range(ROUNDS)]
                few, many = map(median, zip(*rounds, strict=True))
                print(f"{name}, {way}: {few:.3f} CPU-s among {FEW}, and {many:.3f} among {MANY}")
                ratio = many / few / (MANY / FEW if about_all else 1)
                met.append(target(f"{name}, {way}, for each table", ratio, at_most=1.5))
    return met


if __name__ == "__main__":
    sys.exit(not all(main()))
