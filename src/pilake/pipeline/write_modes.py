"""The write modes of silver and gold, and their traits. `pilake.writes.NAME` does the writing of the mode NAME."""

from dataclasses import dataclass
from typing import Literal

WriteName = Literal["overwrite", "append", "upsert", "replace", "history"]


@dataclass(frozen=True)
class WriteMode:
    name: WriteName
    keeps_rows: bool = True  # Rows from earlier runs stay in the table.
    keyed: bool = False  # It needs `key`, and a row of the result changes what is stored under its key.
    grouped: bool = False  # It needs `by`, and the result replaces all that is stored under its values of those.
    streams: bool = False  # It reads the result only once, so the result need not be held.
    versioned: bool = False  # It keeps the earlier versions of each key, which no rebuild can bring back.

    @property
    def accumulates(self) -> bool:
        """Whether a row that is written twice is stored twice."""
        return self.keeps_rows and not (self.keyed or self.grouped)


WRITE_MODES = {
    mode.name: mode
    for mode in (
        WriteMode("overwrite", keeps_rows=False, streams=True),
        WriteMode("append", streams=True),
        WriteMode("upsert", keyed=True),
        WriteMode("replace", grouped=True),
        WriteMode("history", keyed=True, versioned=True),
    )
}
