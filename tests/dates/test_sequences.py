"""Dated runs in any order, repeats, corrections, code changes and kills, against a plain model."""

import subprocess
import sys
import tempfile
from collections import Counter
from datetime import date

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.support.project import Project

DAYS = [date(2026, 11, day) for day in (1, 2, 3)]
days = st.sampled_from(DAYS)
sales = st.dictionaries(st.sampled_from("abc"), st.integers(1, 3))

KILLED_RUN = """
import os, signal, sys
import pilake
from pilake.lake import writing

commit, moments = writing.commit, iter(range(100))

def maybe_die():
    if next(moments) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

def dying(*arguments):
    maybe_die()
    committed = commit(*arguments)
    maybe_die()
    return committed

writing.commit = dying
pilake.open().run("p", run_id=sys.argv[1], date=sys.argv[2])
"""


def pipeline(factor):
    dated = {"source": "file", "path": "data/{{ ds }}.csv", "columns": {"shop": "text", "total": "integer"}}
    sales = f"SELECT _date AS day, shop, total * {factor} AS total FROM bronze.sales"
    return {
        "schedule": "@daily",
        "bronze": {
            "sales": dated,
            "latest": {**dated, "key": ["shop"]},
            "first_seen": {**dated, "mode": "append"},
        },
        "silver": {
            "by_day": {
                "sql": sales,
                "incremental": True,
                "write": "replace",
                "by": ["day"],
            },
            "one_day": {
                "sql": sales + " WHERE _date = {{ ds }}",
                "write": "replace",
                "by": ["day"],
            },
            "proved": {"sql": "SELECT _date, shop, total FROM bronze.sales", "incremental": True, "write": "append"},
            "unproved": {"sql": "SELECT shop, total FROM bronze.sales", "incremental": True, "write": "append"},
            "newest": {
                "sql": "SELECT shop, total FROM bronze.latest",
                "incremental": True,
                "write": "upsert",
                "key": ["shop"],
            },
            "runs": {"sql": "SELECT 1 AS one", "write": "append"},
        },
        "gold": {"total": {"sql": f"SELECT coalesce(sum(total), 0)::INT + {factor} AS total FROM silver.by_day"}},
    }


class Runs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.project = Project(self.folder.name)
        self.factor, self.ids, self.built = 1, [], set()
        self.source, self.loaded, self.first, self.one_day = {}, {}, {}, {}
        self.project.pipeline("p", pipeline(1))
        for day in DAYS:
            self.correct(day, {"a": day.day, "b": 1})

    def teardown(self):
        self.folder.cleanup()

    def finish(self, run_id, day):
        reports = self.project.run("p", id=run_id, date=day)
        self.loaded[day] = self.source[day]
        self.built.add(day)
        self.first.setdefault(day, self.source[day])
        self.one_day[day] = {shop: total * self.factor for shop, total in self.source[day].items()}
        if (run_id, day) not in self.ids:
            self.ids.append((run_id, day))
        return reports

    @rule(day=days, rows=sales)
    def correct(self, day, rows):
        self.source[day] = rows
        self.project.write(f"data/{day}.csv", "shop,total\n" + "".join(f"{s},{t}\n" for s, t in sorted(rows.items())))

    @rule(day=days)
    def run(self, day):
        self.finish(f"run {len(self.ids)}", day)

    @rule(day=days, rows=sales)
    def run_a_correction(self, day, rows):
        self.correct(day, rows)
        self.run(day)

    @precondition(lambda self: self.ids)
    @rule(data=st.data())
    def repeat(self, data):
        run_id, day = data.draw(st.sampled_from(self.ids))
        if self.loaded[day] != self.source[day] or day not in self.built:  # The source or the code has changed.
            self.finish(run_id, day)
        assert [table for table, report in self.finish(run_id, day).items() if report.changed] == []

    @rule(day=days, moment=st.integers(0, 19))
    def kill_and_try_again(self, day, moment):
        run_id = f"run {len(self.ids)}"
        command = [sys.executable, "-c", KILLED_RUN, run_id, str(day), str(moment)]
        done = subprocess.run(command, cwd=self.project.root, capture_output=True, text=True)
        assert done.returncode in (0, -9), done.stderr
        self.finish(run_id, day)

    @precondition(lambda self: self.ids)
    @rule()
    def change_the_code(self):
        self.factor += 1
        self.built.clear()
        self.project.pipeline("p", pipeline(self.factor))
        self.project.run("silver.by_day+", rebuild=True)

    @invariant()
    def each_table_equals_the_model(self):
        if not self.ids:
            return

        def rows(days, factor=1):
            return [(day, shop, total * factor) for day, shops in days.items() for shop, total in shops.items()]

        newest = {shop: total for _, shop, total in sorted(rows(self.loaded))}
        expected = {
            "SELECT _date, shop, total FROM bronze.sales": rows(self.loaded),
            "SELECT shop, total FROM bronze.latest": newest.items(),
            "SELECT shop, total FROM bronze.first_seen": [row[1:] for row in rows(self.first)],
            "FROM silver.by_day": rows(self.loaded, self.factor),
            "FROM silver.one_day": rows(self.one_day),
            "FROM silver.proved": rows(self.loaded),
            "FROM silver.unproved": [row[1:] for row in rows(self.loaded)],
            "FROM silver.newest": newest.items(),
            "FROM silver.runs": [(1,)] * len(self.ids),
            "FROM gold.total": [(sum(row[2] for row in rows(self.loaded, self.factor)) + self.factor,)],
        }
        for query, wanted in expected.items():
            assert Counter(self.project.rows(query)) == Counter(list(wanted)), query


@pytest.mark.slow
@pytest.mark.parametrize("examples", [1, pytest.param(12, marks=pytest.mark.long)])
def test_every_table_equals_the_model_after_every_step(examples):
    options = settings(max_examples=examples, stateful_step_count=10, phases=[Phase.generate])
    run_state_machine_as_test(seed(examples)(lambda: Runs()), settings=options)
