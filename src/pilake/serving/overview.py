"""The lake as its summaries describe it. This runs on the master, so it opens no table and imports no data library."""

import json
import shutil
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pilake.cluster.last_backup import BACKUP_KEY
from pilake.lake.layout import SUMMARIES
from pilake.lake.report import CheckResult
from pilake.lake.store import BucketStore, Store
from pilake.workspace import Workspace

VIEWS = f"{SUMMARIES}/views/all.json"
MAX_BYTES = 4 << 20  # of one summary


@dataclass(slots=True)
class Table:
    name: str
    key: str
    step: str
    pipeline: str
    inputs: list[str]
    rows: int | None  # What its name shows. None until it is first written.
    exact: bool  # If not, its name shows at most that many.
    stored_rows: int  # In bronze, those of all loads.
    side: bool  # It is written with another table, which is the main one of its step.
    size: int
    columns: int
    changed: datetime | None
    ran: datetime | None
    error: str
    checks: list[CheckResult]
    run_warnings: list[str]
    due: datetime | None  # When new rows are overdue by its `freshness`.

    @property
    def warnings(self) -> list[str]:
        """No run can warn of a table whose pipeline has stopped running, so the page does."""
        if self.due and self.ran and self.ran <= self.due < datetime.now(UTC):
            return [
                *self.run_warnings,
                "It has had no new rows within its `freshness`, and no run since they were due.",
            ]
        return self.run_warnings

    @property
    def layer(self) -> str:
        return self.name.partition(".")[0]

    @property
    def state(self) -> str:
        return "failed" if self.error else "warned" if self.warnings or any(c.failed for c in self.checks) else "ok"


@dataclass(frozen=True)
class Machine:
    name: str
    at: datetime | None
    cores: int
    memory: int
    memory_free: int
    disk: int
    disk_free: int
    budget: int
    stacks: dict[str, int]


@dataclass(frozen=True)
class Export:
    name: str
    origin: str
    pipeline: str
    target: str
    rows: int | None  # None until it is first written
    ran: datetime | None
    error: str


@dataclass
class Overview:
    tables: dict[str, Table] = field(default_factory=dict)
    rejects: dict[str, Table] = field(default_factory=dict)  # by the main table of their step
    views: dict[str, list[str]] = field(default_factory=dict)  # what each one reads
    exports: list[Export] = field(default_factory=list)
    workers: list[Machine] = field(default_factory=list)
    backup: datetime | None = None
    unreadable: list[str] = field(default_factory=list)


class Summaries:
    """Lists the summaries for each page, and fetches only those that have changed."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, tuple[str, Any]] = {}

    def overview(self) -> Overview:
        known, found = {}, Overview()
        for entry in sorted(self.store.entries(SUMMARIES), key=lambda entry: entry.key):
            if not entry.key.endswith(".json"):
                continue
            tag, item = self._known.get(entry.key, ("", None))
            if not tag or tag != entry.etag:
                item = self._read(entry.key) if entry.size <= MAX_BYTES else None
            known[entry.key] = (entry.etag, item)
            match item:
                case Table() if item.name.endswith("_rejects"):
                    found.rejects[item.step] = item
                case Table():
                    found.tables[item.name] = item
                case Export():
                    found.exports.append(item)
                case Machine():
                    found.workers.append(item)
                case datetime():
                    found.backup = item
                case dict():
                    found.views |= item
                case _:
                    found.unreadable.append(entry.key)
        self._known = known
        # A source such as nfe writes several tables, and none has the name of the step. Its main one shows them.
        main = {table.step: table.name for table in reversed(found.tables.values()) if not table.side}
        found.rejects = {main[step]: rejects for step, rejects in found.rejects.items() if step in main}
        return found

    def details(self, table: Table) -> dict[str, Any]:
        """A whole summary. Columns are not kept between pages, since a table may have thousands."""
        summary: dict[str, Any] = json.loads(self.store.get(table.key) or b"{}")
        return summary

    def _read(self, key: str) -> Table | Export | Machine | datetime | dict[str, list[str]] | None:
        try:
            facts = json.loads(self.store.get(key) or b"{}")
            if key == VIEWS:
                return {name: [str(read) for read in view["reads"]] for name, view in facts.items()}
            if key == BACKUP_KEY:
                return _moment(facts["at"])
            if key.startswith(f"{SUMMARIES}/workers/"):
                return _machine(facts)
            if key.startswith(f"{SUMMARIES}/exports/"):
                return _export(facts)
            return _table(key, facts) if "table" in facts else {}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).astimezone() if text else None


def _table(key: str, facts: dict[str, Any]) -> Table:
    run = facts.get("run") or {}
    checks = facts.get("checks") or run.get("checks") or []
    name, stored = str(facts["table"]), int(facts.get("rows", 0))
    shown = facts.get("shown") or {"rows": stored, "exact": not (stored and name.startswith("bronze."))}
    return Table(
        name=name,
        key=key,
        step=str(facts.get("step") or facts["table"]),
        pipeline=str(facts.get("pipeline", "")),
        inputs=[str(name) for name in facts.get("inputs", [])],
        rows=int(shown["rows"]) if "rows" in facts else None,
        exact=bool(shown["exact"]),
        stored_rows=stored,
        side=bool(facts.get("side", "step" in facts and "freshness" not in facts)),  # Older summaries do not say.
        size=int(facts.get("bytes", 0)),
        columns=len(facts.get("columns", [])),
        changed=_moment(facts.get("changed_at")),
        ran=_moment(facts.get("ran_at")),
        error=str(facts.get("error") or ""),
        checks=[CheckResult(check["name"], check["on_fail"], int(check["failed"])) for check in checks],
        run_warnings=[str(warning) for warning in run.get("warnings", [])],
        due=_moment((facts.get("freshness") or {}).get("due")),
    )


def _export(facts: dict[str, Any]) -> Export:
    return Export(
        name=str(facts["export"]),
        origin=str(facts["from"]),
        pipeline=str(facts["pipeline"]),
        target=str(facts["target"]),
        rows=None if facts.get("rows") is None else int(facts["rows"]),
        ran=_moment(facts.get("ran_at")),
        error=str(facts.get("error") or ""),
    )


def _machine(facts: dict[str, Any]) -> Machine:
    sizes = {
        name: int(facts.get(name) or 0) for name in ("cores", "memory", "memory_free", "disk", "disk_free", "budget")
    }
    stacks = {name: int(limit) for name, limit in facts.get("stacks", {}).items()}
    return Machine(name=str(facts["name"]), at=_moment(facts["at"]), stacks=stacks, **sizes)


def own_disk(workspace: Workspace, store: Store) -> tuple[int, int]:
    """Free and total bytes on the disk of a lake in a folder, or on this machine's, which on a master is MinIO's."""
    folder = workspace.local_dir if isinstance(store, BucketStore) else store.path("")
    usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return usage.free, usage.total
