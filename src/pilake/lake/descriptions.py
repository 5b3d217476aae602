"""A table's and its columns' descriptions in the Delta metadata, where Spark and other readers look for them."""

from dataclasses import dataclass, field

import pyarrow as pa

from pilake.lake.names import original_name
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.names import stored_column

COMMENT = b"comment"
MAX_LETTERS = 4000  # delta-rs refuses a longer description of a table.


@dataclass(frozen=True)
class Descriptions:
    table: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # By the name in the lake, or the one in the source.

    @property
    def of_table(self) -> str:
        return self.table[:MAX_LETTERS]

    def of_column(self, column: pa.Field) -> str:
        stored = (text for name, text in self.columns.items() if stored_column(name) == column.name)
        return self.columns.get(original_name(column)) or next(stored, "")

    def added_to(self, schema: pa.Schema) -> pa.Schema:
        if not self.columns:
            return schema
        return pa.schema(
            column.with_metadata({**(column.metadata or {}), COMMENT: text.encode()})
            if (text := self.of_column(column))
            else column
            for column in schema
        )

    def missing_from(self, stored: Snapshot, earlier: "Descriptions") -> dict[str | None, str]:
        """The texts to set, by column, with None for the table. Only one that was in `earlier` is ever emptied."""
        texts: dict[str | None, tuple[str, str, str]] = {
            None: (self.of_table, earlier.of_table, stored.delta.metadata().description or "")
        }
        for column in stored.schema if self.columns or earlier.columns else ():
            comment = (column.metadata or {}).get(COMMENT, b"").decode()
            texts[column.name] = (self.of_column(column), earlier.of_column(column), comment)
        return {name: new for name, (new, old, found) in texts.items() if new != found and (new or old == found)}
