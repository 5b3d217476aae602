"""The small file that each step leaves about its table, so that the master can describe the lake without opening it."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pilake.lake.layout import SUMMARIES
from pilake.lake.report import Report
from pilake.lake.store import Store
from pilake.settings import Settings
from pilake.tax_ids import with_cpfs_masked

if TYPE_CHECKING:
    from pilake.lake.snapshot import Snapshot
    from pilake.pipeline.plan import Plan


def summary_key(table: str) -> str:
    return f"{SUMMARIES}/{table}.json"


def read_summary(store: Store, table: str) -> dict[str, Any]:
    """One that is missing or damaged is empty, and the next run replaces it."""
    try:
        return dict(json.loads(store.get(summary_key(table)) or b"{}"))
    except (ValueError, TypeError):
        return {}


def update_summary(store: Store, table: str, **fields: Any) -> None:
    """What was read from a table's files goes when those files do, as after an erasure or a `restore`."""
    summary = read_summary(store, table)
    if "files" in fields and fields["files"] != summary.get("files"):
        summary |= {"preview": None, "shown": None}
    store.put(summary_key(table), json.dumps({**summary, "table": table, **fields}).encode())


def remove_hidden_previews(store: Store, plan: "Plan", settings: Settings) -> None:
    """Take out of every summary what the pipeline files and the settings no longer allow to be shown."""
    from pilake.pipeline.details import why_no_rows, why_private
    from pilake.pipeline.purposes import datasets_of

    for entry in list(store.entries(SUMMARIES)):
        table = entry.key.removeprefix(f"{SUMMARIES}/").removesuffix(".json")
        summary = read_summary(store, table) if table.startswith(("bronze.", "silver.", "gold.")) else {}
        if not (details := summary.get("details")):
            continue
        preview, no_rows = summary.get("preview") or {}, why_no_rows(settings, plan, table)
        was_personal = any(datasets_of(plan, step) for step in preview.get("lineage", []))
        if (was_personal or why_private(plan, table)) and not details["private"]:
            details = {**details, "sql": "", "private": True}
        elif not (no_rows and (preview.get("rows") or not details["no_rows"])):
            continue
        details = {**details, "no_rows": no_rows or "It drew on personal data."}
        update_summary(store, table, details=details, preview=None, described=False)


def table_facts(snapshot: "Snapshot") -> dict[str, Any]:
    """`files` stays the same through compaction. `described` is unset, so that the next run looks at the rows."""
    from pilake.lake.contents import files_sum
    from pilake.lake.names import original_name
    from pilake.lake.types import describe

    columns = [{"name": c.name, "type": describe(c.type), "original": original_name(c)} for c in snapshot.schema]
    return {
        "rows": snapshot.rows,
        "bytes": snapshot.size,
        "version": snapshot.version,
        "columns": columns,
        "side": bool(snapshot.state.parent),
        "files": f"{files_sum(snapshot.files, snapshot.state):x}",
        "described": False,
    }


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
