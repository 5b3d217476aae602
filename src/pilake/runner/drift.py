"""Notices how a source's columns have changed since the last load, and says so."""

import re
from dataclasses import replace

from pilake.errors import DataError
from pilake.lake.names import stored_field
from pilake.lake.quoting import not_distinct
from pilake.lake.report import Report
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.types import describe
from pilake.lake.writing import TableWriter
from pilake.pipeline.base import BronzeSpec
from pilake.pipeline.names import plain_name
from pilake.runner.landing import Landing
from pilake.sources.base import Rows

_LISTED = 8


class Drift:
    """Only a source with fixed columns can lose one. A record that lacks a JSON field just has no value for it."""

    def __init__(self, spec: BronzeSpec, writer: TableWriter, landing: Landing, report: Report) -> None:
        self._spec, self._writer, self._landing, self._report = spec, writer, landing, report
        self._stored = landing.schema  # As it was before this run.
        self._dropped = set(map(plain_name, spec.dropped))
        self._met: set[str] = set()  # The columns of the batches so far.
        self._lacking: dict[str, str] = {}  # For each lost column, the first file or table that came without it.
        self._header: list[str] = []  # The source's own names for the columns of its last batch.
        self._names: list[str] = []
        self._origin = ""

    def see(self, rows: Rows, given: list[str], *, whole: bool, correction: bool) -> None:
        """`given` are the columns' names before any is renamed.

        `whole` says that this load reads all of the source, so its oldest files may rightly lack a later column.
        """
        if rows.sparse or self._spec.link() or not rows.data.num_columns:
            return
        self._header, self._names = given, self._landing.names_of(rows.data.schema)
        self._origin = rows.origin if isinstance(rows.origin, str) else "The source"
        names = set(self._names)
        # A corrected file may have a header that the table has known, from before a column was added.
        as_ever = correction and any(names == set(header) for header in self._landing.headers)
        for name in (self._met if whole or as_ever else {*self._met, *self._stored.names}) - names:
            self._lacking.setdefault(name, self._origin)
        self._met |= names
        key = filter(None, (stored_field(self._stored, name) for name in self._spec.key))
        if lost := [column.name for column in key if column.name not in names]:
            raise DataError(
                f"{self._origin} has no column `{lost[0]}`, which is part of the key, so nothing more was loaded.",
                f"If it has a new name, add `renamed: {{NEW_NAME: {lost[0]}}}`. Otherwise correct the source or `key`.",
            )

    def drop_repeats(self) -> None:
        """A cursor knows the rows that it reads again by their digests, which a change of columns makes useless."""
        stored, landing = self._writer.base, self._landing
        if not (stored and landing.rows and self._spec.order_within_load() and self._spec.mode == "incremental"):
            return
        if not (self._has_changed() or self._writer.state.drifted):
            return
        schema = landing.stored_schema()
        shared = [name for name in self._names or landing.schema.names if name in stored.schema.names]
        same = not_distinct("t", "old", shared)
        with Session(self._writer.lake, self._writer.scratch) as session, session.explained(stored.name):
            old = f"FROM ({session.scan(stored, stored.files, schema)}) WHERE _load_id >= {stored.state.floor}"
            new = session.scan(stored, landing.flush(), schema)
            before = landing.rows
            landing.keep_only(session.stream(f"SELECT * FROM ({new}) t ANTI JOIN ({old}) old ON {same} ORDER BY _row"))
            self._report.written -= before - landing.rows

    def noted(self, state: State, *, whole: bool, last: bool) -> State:
        """The state for the load that is about to be committed, after warning of what has changed."""
        if whole and self._met:
            self._lacking |= {name: self._origin for name in self._stored.names if name not in self._met}
        lost = {name: origin for name, origin in self._lacking.items() if self._counts(name)}
        new = [name for name in self._landing.schema.names if name not in self._stored.names] if self._stored else []
        for origin in dict.fromkeys(lost.values()):
            names = [name for name in lost if lost[name] == origin]
            self._report.warn(
                f"{origin} no longer has the column(s) {_listed(names)}, so new rows have NULL there. For a new name, "
                f"add `renamed: {{{new[0] if len(new) == 1 else 'NEW_NAME'}: {names[0]}}}`. "
                f"For one that is gone for good, add `dropped: [{names[0]}]`."
            )
        if new and last:
            self._report.warn(f"The source has new column(s): {_listed(new)}.")
        for name, kind in self._landing.retyped.items():
            if (column := stored_field(self._stored, name)) and column.type != kind:
                self._report.warn(
                    f"The column {name} was {describe(column.type)}, and is now {describe(kind)} in every load."
                )
        if not self._landing.rows:
            return state
        return replace(
            state,
            lacking=state.lacking | dict.fromkeys(lost, self._writer.next_id),
            header=self._header or state.header,
            drifted=bool(self._landing.retyped) or (state.drifted and not last),
        )

    def _counts(self, name: str) -> bool:
        """A column with no name comes and goes with stray cells."""
        return name not in self._dropped and not re.fullmatch(r"column_\d+", name)

    def _has_changed(self) -> bool:
        before = self._writer.state.header
        other_header = set(before) - set(self._header) if before else self._lacking or self._spec.renamed
        return bool(self._landing.retyped or (self._header and other_header))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")
