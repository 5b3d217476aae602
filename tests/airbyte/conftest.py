import json
import sys
from itertools import zip_longest
from pathlib import Path

import pytest

SCRIPTED = [sys.executable, "-S", str(Path(__file__).with_name("scripted.py"))]
SEVERAL = [sys.executable, "-S", str(Path(__file__).with_name("several.py"))]


class Things:
    """The pipeline `p`, whose table bronze.things comes from the scripted source."""

    def __init__(self, project, how):
        self.project, self._how = project, how
        self._rows, self._witness, self._stop = (project.root / name for name in ("rows.jsonl", "witness", "stop"))
        self._rows.touch()

    def add(self, *rows):
        """Each row is an id, or JSON text."""
        with self._rows.open("a") as file:
            file.writelines((row if isinstance(row, str) else json.dumps({"id": row})) + "\n" for row in rows)

    def clear(self):
        self._rows.write_text("")

    def crash_after(self, line):
        self._stop.write_text(str(line or 0))

    def declare(self, config=None, **keys):
        files = {"rows": str(self._rows), "witness": str(self._witness), "stop": str(self._stop)}
        table = {"source": "airbyte", "stream": "things", **self._how, "config": files | (config or {}), **keys}
        self.project.pipeline("p", {"bronze": {"things": table}})

    def run(self, **options):
        return self.project.run("p", **options)["bronze.things"]

    def ids(self):
        return [row[0] for row in self.project.rows("SELECT id FROM bronze.things ORDER BY id")]

    def witnessed(self):
        """What the source was given when it last read."""
        return json.loads(self._witness.read_text()) if self._witness.exists() else None


@pytest.fixture
def things(project):
    return Things(project, {"command": SCRIPTED})


class Crm:
    """The pipeline `p`, whose source bronze.crm has several streams."""

    def __init__(self, project, how=None):
        self.project, self._how = project, how or {"command": SEVERAL}
        self._log = project.write("log.jsonl", "")

    def add(self, **streams):
        """Each row is an id, a dict or JSON text. The streams' rows are interleaved."""
        with self._log.open("a") as file:
            for rows in zip_longest(*streams.values()):
                for stream, row in zip(streams, rows, strict=True):
                    if row is not None:
                        print(json.dumps([stream, {"id": row} if isinstance(row, int) else row]), file=file)

    def declare(self, streams, config=None, silver=None, **keys):
        config = {"log": str(self._log), **(config or {})}
        source = {"source": "airbyte", **self._how, "config": config, "streams": streams, **keys}
        self.project.pipeline("p", {"bronze": {"crm": source}, "silver": silver})

    def run(self, **options):
        return self.project.run("p", **options)["bronze.crm"]

    def ids(self, *streams):
        found = [[row[0] for row in self.project.rows(f"SELECT id FROM bronze.crm_{s} ORDER BY id")] for s in streams]
        return found if len(found) > 1 else found[0]

    def reads(self):
        """The state that each run of the connector was given."""
        return list(map(json.loads, self._log.with_name("reads.jsonl").read_text().splitlines()))


@pytest.fixture
def crm(project):
    return Crm(project)
