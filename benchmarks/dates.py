"""How much is written to replace one day of a 1 GB table that holds 1,000 days: python -m benchmarks.dates"""

import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from benchmarks.measure import PILAKE, measure, target
from tests.support.project import Project

DAYS, DAYS_A_RUN, ROWS_A_DAY = 1000, 4, 24_000
FIRST = date(2024, 1, 1)
SQL = f"""
SELECT DATE '{{{{ ds }}}}' + d::INT AS day, n AS id, hash(d, n, {{{{ ds }}}}, {{{{ params.edition }}}}) AS h
FROM range({{{{ params.days }}}}) a(d), range({ROWS_A_DAY}) b(n)
"""
NOISE = ", ".join(f"(hash(h, {number}) >> 1)::BIGINT AS value_{number}" for number in range(5))


def sizes(folder):
    return {path: path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()}


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        table = {"sql": f"SELECT day, id, {NOISE} FROM ({SQL})", "write": "replace", "by": "day"}
        project.pipeline("p", {"params": {"days": 1, "edition": 1}, "silver": {"days": table}})
        for day in range(0, DAYS, DAYS_A_RUN):
            project.run("p", date=FIRST + timedelta(days=day), params={"days": DAYS_A_RUN})
        measure([*PILAKE, "maintain"], cwd=folder)
        stored = project.lake.stored("silver.days")
        print(f"After upkeep: {stored.rows:,} rows, {stored.size / 1e6:,.0f} MB in {len(stored.files)} files")
        # The worst day is one that lies in two files, so the days at the edges of files are among those replaced.
        edges = [file.bounds["day"][1] for file in sorted(stored.files, key=lambda file: -file.size)[:4]]
        written = []
        for day in [*edges, FIRST + timedelta(days=500)]:
            before = sizes(folder)
            cost = measure([*PILAKE, "run", "p", "--date", day, "--param", "edition=2"], cwd=folder)
            written.append(sum(size for path, size in sizes(folder).items() if path not in before))
            print(f"{day}: {written[-1] / 1e6:.1f} MB written, {cost}")
        assert project.lake.stored("silver.days").rows == DAYS * ROWS_A_DAY
        return target("The most that one day wrote, as a share of the table", max(written) / stored.size, at_most=0.05)


if __name__ == "__main__":
    sys.exit(not main())
