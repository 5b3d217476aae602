"""Warns of a source that has given no new rows for longer than its `freshness`."""

from datetime import UTC, datetime

from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.lake.snapshot import Snapshot
from pilake.lake.summaries import read_summary
from pilake.pipeline.steps import SourceStep, Step
from pilake.units import format_duration


def check_freshness(step: Step, lake: Lake, report: Report) -> dict[str, str] | None:
    """Gives, for the table's summary, when its last rows came and when the next are due."""
    if not (isinstance(step, SourceStep) and step.spec.freshness):
        return None
    table, limit, now = step.outputs[0], step.spec.freshness, datetime.now(UTC)
    if report.changed and report.written and report.table == step.table:
        since = now
    elif loaded := _last_loaded(lake.stored(table)):
        since = loaded
    else:  # A table with no rows is timed from the last that it had, or from the first run that found it so.
        earlier = read_summary(lake.store, table).get("freshness")
        since = datetime.fromisoformat(earlier["since"]) if earlier else now
    if now - since > limit:
        report.warn(
            f"{table} has had no new rows for {format_duration((now - since).total_seconds())}, and its `freshness` "
            f"is {format_duration(limit.total_seconds())}. Check whatever feeds the source."
        )
    return {"since": since.isoformat(), "due": (since + limit).isoformat()}


def _last_loaded(table: Snapshot | None) -> datetime | None:
    """The rows themselves say when they came, so compaction and commits that add no row do not count."""
    import pyarrow.compute as pc  # Most tables have no `freshness`, and need not wait for this.
    import pyarrow.parquet as pq

    files = [file for file in table.files if file.rows] if table else []
    if not (table and files):
        return None
    newest = max(files, key=lambda file: file.bounds.get("_load_id", (0, 0))[1])
    with table.store.open(table.key(newest)) as content:
        batches = pq.ParquetFile(content).iter_batches(columns=["_loaded_at"])
        moment: datetime = max(pc.max(batch.column(0)).as_py() for batch in batches)
    return moment
