"""Keeps a broken export from taking the place of good rows: a load that is mostly rejects, or that has no rows."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from pilake.errors import DataError
from pilake.lake.dated_loads import DatedLoad, dated_loads
from pilake.lake.report import Report
from pilake.lake.selection import Selection, selection_of
from pilake.lake.session import Session
from pilake.lake.writing import TableWriter
from pilake.pipeline.base import BronzeSpec
from pilake.runner.context import Run
from pilake.sources.base import BLANK_FILES, Event, Reject, Rows


class LoadGuard:
    """It sees one table's events as the source gave them, so rows that privacy withholds do not count as missing."""

    def __init__(self, run: Run, spec: BronzeSpec, writer: TableWriter, report: Report) -> None:
        self._spec, self._writer, self._report = spec, writer, report
        self._may_stop = not (run.allow_deletes or run.rebuild)
        self._counts: Counter[str | None] = Counter()
        self._rejected = 0
        self._first_reject = ""

    @property
    def _rows(self) -> int:
        """Those of the main table, so that an invoice's items do not outweigh rejects. With none, any others count."""
        return self._counts[None] + self._counts[self._spec.suffixes()[0]] or self._counts.total()

    def watched(self, event: Event) -> Event:
        if isinstance(event, Rows):
            self._counts[event.table] += event.data.num_rows
        elif isinstance(event, Reject):
            self._rejected += 1
            place = f"{event.origin}, line {event.line}" if event.line else event.origin
            self._first_reject = self._first_reject or f"{place}: {event.reason.rstrip('.')}."
        return event

    def check(self, *, supersedes: bool, replaces: Collection[str], dated: DatedLoad | None) -> None:
        """Call this before the last commit. `supersedes` and `replaces` say which stored rows give way to the load."""
        if self._rejected > self._rows:
            self._mostly_rejected()
        if self._rows or not (supersedes or replaces) or self._writer.base is None:
            return
        shown = selection_of(self._writer.table, self._writer.base, self._writer.base)
        if dated:
            loads = [one.load for one in dated_loads(self._writer.state) if dated.supersedes(one)]
            if loads and self._has_rows(shown, f"_load_id IN ({', '.join(map(str, loads))})"):
                self._report.warn(f"The source had rows for {dated.date}, and now has none. That date is now empty.")
            return
        left = replace(shown, replaced={**shown.replaced, **dict.fromkeys(replaces, self._writer.next_id)})
        if self._has_rows(shown) and (supersedes or not self._has_rows(left)):
            self._emptied()

    def _mostly_rejected(self) -> None:
        table, total = self._writer.table, self._rows + self._rejected
        what = f"{self._rejected:,} of the {total:,} rows read for {table} were rejected"
        if self._may_stop and self._spec.mode in ("overwrite", "replace"):
            raise DataError(
                f"{what}, so nothing was loaded. The first is {self._first_reject}",
                "Correct the source or its settings. To load it as it is, run with --allow-deletes.",
            )
        self._report.warn(f"{what}. The first is {self._first_reject}")

    def _emptied(self) -> None:
        """An empty query or reply is often true. A file with only a header is more often an export that failed."""
        if self._may_stop and self._report.counts.get(BLANK_FILES):
            raise DataError(
                f"{self._spec.files()} now gives no rows, so {self._writer.table} was left as it is.",
                "Export it again. If the table is to be empty, run with --allow-deletes.",
            )
        self._report.warn("The source had rows, and now has none. The table is now empty.")

    def _has_rows(self, selection: Selection, condition: str = "true") -> bool:
        if not selection.files:
            return False
        with Session(self._writer.lake, self._writer.scratch) as session, session.explained("Counting stored rows"):
            rows = session.selected(replace(selection, key=[]))
            return bool(session.count(f"(SELECT 1 FROM ({rows}) WHERE {condition} LIMIT 1)"))
