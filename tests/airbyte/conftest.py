import json
import sys
from pathlib import Path

import pytest

SCRIPTED = [sys.executable, "-S", str(Path(__file__).with_name("scripted.py"))]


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
