"""The small file that each step leaves about its table, so that the master can describe the lake without opening it."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pilake.lake.layout import SUMMARIES
from pilake.lake.report import Report
from pilake.lake.store import Store
from pilake.tax_ids import with_cpfs_masked

if TYPE_CHECKING:
    from pilake.lake.snapshot import Snapshot


def summary_key(table: str) -> str:
    return f"{SUMMARIES}/{table}.json"


def read_summary(store: Store, table: str) -> dict[str, Any]:
    """One that is missing or damaged is empty, and the next run replaces it."""
    try:
        return dict(json.loads(store.get(summary_key(table)) or b"{}"))
    except (ValueError, TypeError):
        return {}


def update_summary(store: Store, table: str, **fields: Any) -> None:
    store.put(summary_key(table), json.dumps({**read_summary(store, table), "table": table, **fields}).encode())


def table_facts(snapshot: "Snapshot") -> dict[str, Any]:
    from pilake.lake.names import original_name
    from pilake.lake.types import describe

    columns = [{"name": c.name, "type": describe(c.type), "original": original_name(c)} for c in snapshot.schema]
    return {"rows": snapshot.rows, "bytes": snapshot.size, "version": snapshot.version, "columns": columns}


def write_facts(report: Report, snapshot: "Snapshot") -> dict[str, int]:
    """The figures of a write, which stay while later runs change nothing."""
    figures = {name: getattr(report, name) for name in ("read", "written", "rejected", "rescued")}
    return {**figures, "version": snapshot.version}


def run_facts(report: Report, error: str | None, earlier: dict[str, Any]) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    error = with_cpfs_masked(error) if error and report.personal else error
    facts: dict[str, Any] = {"run": asdict(replace(report, on_progress=None)), "ran_at": now, "error": error}
    if report.checks or report.changed:
        facts["checks"] = [asdict(check) for check in report.checks]
        if not error:
            facts["stored_checks"] = facts["checks"]
    elif not error and "stored_checks" in earlier:  # The results for the rows that the table holds are shown again.
        facts["checks"] = earlier["stored_checks"]
    return {**facts, "changed_at": now} if report.changed else facts
