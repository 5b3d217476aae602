"""`renamed`: a column that has a new name in the source goes on filling the column that it filled before."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pilake.errors import ConfigError
from pilake.lake.commits import Change
from pilake.lake.names import original_name, stored_field
from pilake.lake.quoting import identifier, sql_type
from pilake.lake.report import Report
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.types import wider, with_types
from pilake.lake.writing import TableWriter
from pilake.pipeline.names import plain_name
from pilake.pipeline.problems import suggestion
from pilake.sources.base import Rows


class Renaming:
    def __init__(self, renamed: Mapping[str, str], stored: Snapshot | None) -> None:
        self._renamed = renamed
        self.given: list[str] = []  # The names with which the last batch came.
        self._targets: dict[str, str] = {}  # From each new name, made plain, to the name that the source first gave.
        for new, old in renamed.items():
            column = stored_field(stored.schema, old) if stored else None
            self._targets[plain_name(new)] = original_name(column) if column else old
            # A table that was first loaded under the new name has nothing to go on filling, and that may be a slip.
            if stored and not column and any(not name.startswith("_") for name in stored.schema.names):
                advice = suggestion(old, stored.schema.names, "Write it as NEW_NAME: STORED_COLUMN.")
                raise ConfigError(f"`renamed` of {stored.name} names `{old}`, which the table does not have.", advice)

    def name(self, given: str) -> str:
        return self._targets.get(plain_name(given), given)

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """What the source is told of the table, so that it gives a renamed column the type that is stored."""
        known = ((new, stored_field(stored, old)) for new, old in self._renamed.items())
        return pa.schema([*stored, *(pa.field(new, column.type) for new, column in known if column)])

    def rows(self, rows: Rows) -> Rows:
        """Where old and new files come in one load, a batch may have both names."""
        data, self.given = rows.data, rows.data.schema.names
        for given in [name for name in self.given if self._targets and self.name(name) != name]:
            names, target = data.schema.names, self.name(given)
            twin = next(
                (n for n, name in enumerate(names) if name != given and plain_name(name) == plain_name(target)), None
            )
            column = data.column(names.index(given))
            if twin is None:
                data = data.set_column(names.index(given), target, column)
            else:
                kind = wider(column.type, data.column(twin).type) or pa.string()
                both = pc.coalesce(column.cast(kind), data.column(twin).cast(kind))
                data = data.set_column(twin, names[twin], both).remove_column(names.index(given))
        return rows if data is rows.data else replace(rows, data=data)

    def merge_stored(self, writer: TableWriter, report: Report) -> None:
        """Move what was loaded under a new name, before `renamed` was written, to the column that it belongs in."""
        for new, old in self._renamed.items():
            stored = writer.base
            source, target = (stored_field(stored.schema, name) if stored else None for name in (new, old))
            if stored and source and target and source.name != target.name:
                _merge(writer, stored, source, target)
                report.changed = True
                report.count("columns merged")


def _merge(writer: TableWriter, stored: Snapshot, source: pa.Field, target: pa.Field) -> None:
    new, old = identifier(source.name), identifier(target.name)
    with Session(writer.lake, writer.scratch) as session, session.explained(stored.name):
        rows = session.scan(stored, stored.files, stored.schema)
        (first,) = session.row(f"SELECT min(_load_id) FROM ({rows}) WHERE {new} NOTNULL")
        if session.count(f"({rows}) WHERE {new}::VARCHAR <> {old}::VARCHAR"):
            raise ConfigError(
                f"`renamed` would merge {source.name} into {target.name}, and some rows of {stored.name} have a "
                "different value in each.",
                "They are two columns, so take them out of `renamed`.",
            )
        kind = (wider(source.type, target.type) or pa.string()) if first else target.type
        schema = with_types(stored.schema.remove(stored.schema.get_field_index(source.name)), {target.name: kind})
        merged = f"coalesce({new}::{sql_type(kind)}, {old}::{sql_type(kind)})"
        files = writer.write(
            stored.name, schema, session.stream(f"SELECT * EXCLUDE ({new}) REPLACE ({merged} AS {old}) FROM ({rows})")
        )
    state = writer.state
    headers = {
        table: [[target.name if name == source.name else name for name in header] for header in own]
        for table, own in state.headers.items()
    }
    state = replace(
        state,
        headers=headers,
        lacking={name: load for name, load in state.lacking.items() if name not in (source.name, target.name)},
        refilled=[*state.refilled, [target.name, first, writer.next_id]] if first else state.refilled,
    )
    writer.commit(Change(schema=schema, add=files, overwrite=True, note={"operation": "merge a renamed column"}), state)
