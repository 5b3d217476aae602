"""What the readers of every format share while they read one file."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.report import Report
from pilake.pipeline.sources.file import ReadSettings
from pilake.sources.file import limits
from pilake.sources.lines import Dialect, Line

if TYPE_CHECKING:
    from pilake.sources.records import Records

# Starts a cell that a workbook or JSON holds as a fraction: its mark is a point, whatever the text around it uses.
NATIVE = "\0"


@dataclass
class Lessons:
    """What earlier files and loads have settled, by column name."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    conventions: dict[str, dict[str, str]] = field(default_factory=dict)  # decimal mark, unit, date order
    hints: dict[str, pa.DataType] = field(default_factory=dict)  # what the other files of a first load will need
    spelt: set[str] = field(default_factory=set)  # JSON fields whose strings are dates or money
    records: "Records | None" = None


@dataclass
class Layout:
    names: list[str]  # distinct
    start: int  # how many of the lines come before the first row
    header: list[str] = field(default_factory=list)  # as written; empty if there is none
    unnamed: set[str] = field(default_factory=set)
    typed: set[int] = field(default_factory=set)  # positions that hold numbers or dates
    needed: int = 0  # the fewest cells that a row may have

    def fits(self, line: Line) -> bool:
        """Whether a line can be a row of the table."""
        return not line.broken and len(line.cells) >= self.needed and line.extent() <= len(self.names)

    def table(self, rows: list[list[str]]) -> pa.Table:
        """Text columns from rows that are as wide as the names."""
        columns = zip(*rows, strict=True) if rows else [()] * len(self.names)
        return pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], self.names)


@dataclass
class Reading:
    name: str
    settings: ReadSettings
    report: Report
    lessons: Lessons = field(default_factory=Lessons)
    text: bool = False  # leave every column as text
    glance: bool = False  # only the first rows are wanted
    found: dict[str, str] = field(default_factory=dict)  # what was detected, by the name of its setting
    unsure: set[str] = field(default_factory=set)  # columns that are text for want of evidence
    assumed: set[tuple[str, str]] = field(default_factory=set)  # conventions that only custom supports
    probes: list[list[str]] = field(default_factory=list)  # rows from further into a large file, to choose types
    delimited: tuple[Dialect, Layout] | None = None  # how a CSV file was split

    def warn(self, message: str) -> None:
        if not self.glance:
            self.report.warn(f"{self.name}: {message}")

    def refuse(self, cause: str, hint: str, line: int | None = None) -> DataError:
        return DataError(f"{self.name}{f', line {line}' if line else ''}: {cause}", hint)

    def check_width(self, columns: int) -> None:
        if columns > limits.COLUMNS:
            raise self.refuse(
                f"there are {columns:,} columns, and the limit is {limits.COLUMNS:,}.",
                "If that is not so, set `delimiter` or `format`.",
            )

    def too_long(self, line: int | None) -> DataError:
        return self.refuse(
            f"a row is longer than the limit of {limits.ROW_BYTES // limits.MIB} MiB.",
            "Look there for a quote or bracket that is not closed. To keep the file as it is, set `format: raw`.",
            line,
        )
