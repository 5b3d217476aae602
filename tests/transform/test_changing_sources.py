"""A PostgreSQL table and a folder of files change at random. Each run stops with a message, or leaves right tables."""

import re
import tempfile
from collections import Counter
from contextlib import closing
from decimal import Decimal
from itertools import count

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from pilake.errors import DataError
from tests.connectors.origins import Postgres
from tests.support.project import Project

ids = st.integers(1, 6)
notes = st.sampled_from(["x", "y", None])
SMALL, LARGE = [Decimal(1), Decimal(20)], [Decimal("12345.671"), Decimal("0.000001")]


def tables(name, keyed, log, by):
    """One table for each write mode. `log` is the query of the one that appends."""
    rows = f"SELECT id, note, amount FROM bronze.{keyed}"
    return {
        f"{name}_whole": {"sql": rows},
        f"{name}_upsert": {"sql": rows, "incremental": True, "write": "upsert", "key": "id"},
        f"{name}_history": {"sql": rows, "incremental": True, "write": "history", "key": "id", "track": "amount"},
        f"{name}_append": {"sql": log, "incremental": True, "write": "append"},
        f"{name}_replace": {"sql": by[0], "incremental": True, "write": "replace", "by": by[1]},
    }


class Sources(RuleBasedStateMachine):
    def __init__(self, postgres):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.project = Project(self.folder.name)
        self.database = Postgres(self.project, postgres)
        self.database.connect(self.database.port)
        self.database.execute("CREATE TABLE t (id int PRIMARY KEY, version int, amount numeric(5,2), note text)")
        self.clock, self.note, self.amounts, self.extras = count(1), "note", SMALL, []
        self.settings = {}  # What the messages have asked for.
        self.live, self.read, self.log = {}, {}, {}  # The table's rows; those rows as they were read; each one's past.
        self.files, self.places = {}, []
        for key in (1, 2, 3):
            self.write_row(key, "x", 0)
        self.write_file("m", {1: ("x", 0), 2: ("y", 1)})
        self.run()

    def teardown(self):
        with closing(self.database):
            self.folder.cleanup()

    @rule(key=ids, note=notes, amount=st.integers(0, 3))
    def write_row(self, key, note, amount):
        row = {"id": key, "version": next(self.clock), "amount": self.amounts[amount % len(self.amounts)]}
        self.live[key] = (row["version"], note, row["amount"])
        row |= {self.note: note} if self.note else {}
        self.database.execute(f"DELETE FROM t WHERE id = {key}")
        self.database.db.execute(
            f"INSERT INTO t ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))})", [*row.values()]
        )

    @rule(keys=st.sets(ids, min_size=1, max_size=3))
    def delete_rows(self, keys):
        self.database.execute(f"DELETE FROM t WHERE id IN ({', '.join(map(str, keys))})")
        self.live = {key: row for key, row in self.live.items() if key not in keys}

    @rule(name=st.sampled_from("amz"), rows=st.dictionaries(ids, st.tuples(notes, st.integers(0, 3)), min_size=1))
    def write_file(self, name, rows):
        """A new file, a late one, or a correction."""
        rows = {key: (self.note and note, self.amounts[n % len(self.amounts)]) for key, (note, n) in rows.items()}
        header = ["id", "amount", *filter(None, [self.note]), *self.extras]
        lines = [
            [key, amount, *[note or ""] * bool(self.note), *["e"] * len(self.extras)]
            for key, (note, amount) in rows.items()
        ]
        self.project.write(f"data/{name}.csv", "".join(",".join(map(str, line)) + "\n" for line in [header, *lines]))
        self.files[name] = rows

    @rule()
    def add_a_column(self):
        self.extras.append(f"extra_{len(self.extras)}")
        self.database.execute(f"ALTER TABLE t ADD {self.extras[-1]} text")

    @precondition(lambda self: self.note == "note")
    @rule()
    def rename_a_column(self):
        self.database.execute("ALTER TABLE t RENAME note TO nota")
        self.note = "nota"

    @precondition(lambda self: self.note == "note")
    @rule()
    def drop_a_column(self):
        self.database.execute("ALTER TABLE t DROP note")
        self.note = None

    @precondition(lambda self: self.amounts == SMALL)
    @rule()
    def widen_a_column(self):
        self.database.execute("ALTER TABLE t ALTER amount TYPE numeric(14,6)")
        self.amounts = LARGE + SMALL

    @rule(key=ids, note=notes, name=st.sampled_from("amz"), amount=st.integers(0, 3))
    def write_and_run(self, key, note, name, amount):
        self.write_row(key, note, amount)
        self.write_file(name, {key: (note, amount), key % 6 + 1: ("x", 1)})
        self.run()

    @rule()
    def run(self):
        self.places += sorted(set(self.files) - set(self.places))
        self.log = {key: self.log.get(key, []) for key in self.live}
        for key, (version, note, amount) in self.live.items():
            if (version, amount) not in self.log[key]:
                self.log[key].append((version, amount))
                self.read[key] = (self.note and note, amount)
        options = {}
        for _ in range(5):
            if not (options := self.try_a_run(options)):
                return self.compare()
        raise AssertionError("Following the messages did not lead to a green run.")

    def try_a_run(self, options):
        """Gives the options of the next try, if one is needed, after doing what the messages say."""
        self.declare()
        before = {table: self.project.lake.stored(table).files for table in self.project.lake.names()}
        try:
            reports, failures = self.project.run("p", allow_deletes=options.get("allow_deletes", False)), {}
        except DataError as error:
            reports, failures = error.reports, error.failures
        for table, message in failures.items():
            assert self.project.lake.stored(table).files == before[table], message
            assert re.search("renamed:|--allow-deletes|pilake rebuild", message), message
            if f"pilake rebuild {table} --yes" in message:
                self.project.run(table, rebuild=True)
                if table == "silver.db_append":
                    self.log = {key: past[-1:] for key, past in self.log.items()}
        said = " ".join([*failures.values(), *(text for report in reports.values() for text in report.warnings)])
        if "dropped: [note]" in said and not self.settings:
            self.settings = {"renamed": {"nota": "note"}} if self.note else {"dropped": ["note"]}
            return {"again": True}
        return {"allow_deletes": "--allow-deletes" in said} if failures else {}

    def declare(self):
        database = {"source": "sql", "connection": "shop", "table": "t", "cursor": "version", "deletes": "detect"}
        files = {"source": "file", "path": "data/*.csv", "mode": "incremental", **self.settings}
        bronze = {
            "db": {**database, "mode": "incremental", "key": "id", **self.settings},
            "keyed": {**files, "key": "id"},
            "all": files,
        }
        silver = {
            **tables(
                "db",
                "db",
                "SELECT id, version, amount FROM bronze.db",
                ("SELECT id, note, amount FROM bronze.db", "id"),
            ),
            **tables(
                "file",
                "keyed",
                "SELECT id, note, amount FROM bronze.all",
                ("SELECT id, note, amount, _source FROM bronze.all", "_source"),
            ),
        }
        self.project.pipeline("p", {"bronze": bronze, "silver": silver})

    def compare(self):
        table = [(key, *self.read[key]) for key in self.live]
        every = [(key, *row) for name in self.places for key, row in self.files[name].items()]
        newest = list({row[0]: row for row in every}.values())
        expected = {
            **dict.fromkeys(("db_whole", "db_upsert", "db_replace", "db_history WHERE _is_current"), table),
            **dict.fromkeys(("file_whole", "file_upsert", "file_history WHERE _is_current"), newest),
            **dict.fromkeys(("file_append", "file_replace"), every),
        }
        for name, rows in expected.items():
            assert Counter(self.project.rows(f"SELECT id, note, amount FROM silver.{name}")) == Counter(rows), name
        log = [(key, *row) for key, past in self.log.items() for row in past]
        assert Counter(self.project.rows("FROM silver.db_append")) == Counter(log)


@pytest.mark.slow
@pytest.mark.parametrize("examples", [1, pytest.param(10, marks=pytest.mark.long)])
def test_each_run_stops_with_a_way_on_or_leaves_right_tables(postgres, examples):
    options = settings(max_examples=examples, stateful_step_count=16, phases=[Phase.generate])
    run_state_machine_as_test(seed(examples)(lambda: Sources(postgres)), settings=options)
