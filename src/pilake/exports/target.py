"""What an export needs of the table or the file that it fills."""

from collections.abc import Callable
from typing import Protocol

import pyarrow as pa

from pilake.lake.report import Report

Announce = Callable[[str], None]


class Target(Protocol):
    """A stamp says which write a target holds: it is a file's checksum, or a word in a table's comment."""

    name: str  # What the pipeline file calls it, in words.
    place: str  # The server or the worker that has it. Two targets of one name may lie in different places.
    refusal: str  # What to do about one that has a stamp that no export knows.

    def stamp(self) -> str | None:
        """None if the target does not exist. One that something else made has an unknown or an empty stamp."""

    def holds(self, rows: int) -> bool:
        """Whether it still has this many rows, where its stamp would not show that it has lost some."""

    def replace(self, rows: pa.RecordBatchReader, found: str | None, announce: Announce, report: Report) -> None:
        """Put the rows in the place of the content with the stamp `found`.

        `announce` is given the new stamp before any reader can see it, so a crash never leaves an unknown one.
        """

    def close(self) -> None: ...
