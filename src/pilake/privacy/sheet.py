"""A file of purposes, contracts or consents, read column by column, with all its mistakes told at once."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa

from pilake.errors import DataError
from pilake.pipeline.names import plain_name

COLUMNS = {
    "purposes": ("dataset", "purpose", "basis"),
    "contracts": ("contract", "dataset", "purpose", "valid_from", "valid_to"),
    "consents": ("subject", "purpose", "attributes", "granted_at", "revoked_at"),
}
_DAY_FIRST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4})(?:,? +(\d\d?)(:.*))?")
_SHOWN = 10


@dataclass
class Sheet:
    """A file's cells as text. Mistakes are told by row and column, never by value."""

    name: str
    kind: str
    cells: pa.Table
    zone: tzinfo = UTC
    mistakes: list[tuple[int, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        names = [plain_name(name) for name in self.cells.column_names]
        if wrong := [name for name in COLUMNS[self.kind] if names.count(name) != 1]:
            raise DataError(
                f"{self.name} must have exactly one column called {', '.join(wrong)}. Nothing was imported.",
                f"The header of a file of {self.kind} is {','.join(COLUMNS[self.kind])}.",
            )
        self.cells = self.cells.rename_columns(names)

    def read(self, column: str, parse: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
        """`parse` is called once for each distinct cell, and raises ValueError with what is wrong."""
        distinct = self.cells[column].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        values, order = [], distinct.indices.to_numpy()
        wrong: dict[str, list[int]] = {}
        for position, text in enumerate(distinct.dictionary.to_pylist()):
            try:
                values.append(parse(text.strip()))
            except ValueError as error:
                values.append(None)
                wrong.setdefault(f"{column} {error}", []).append(position)
        for message, found in wrong.items():
            self.refuse(np.isin(order, found), message)
        return pa.array(values, kind).take(order)

    def refuse(self, rows: Any, message: str) -> None:
        flags = rows if isinstance(rows, np.ndarray) else rows.fill_null(False).to_numpy(zero_copy_only=False)
        self.mistakes += [(int(row) + 2, message) for row in np.flatnonzero(flags)]

    def verify(self) -> None:
        if self.mistakes:
            lines = [f"{self.name}, row {row}: {message}." for row, message in sorted(self.mistakes)[:_SHOWN]]
            count = (
                f"Nothing was imported: the file has {len(self.mistakes):,} mistake(s), counting the header as row 1."
            )
            raise DataError("\n".join([*lines, count]), "Correct them and import it again.")

    def instant(self, text: str, *, end: bool = False) -> datetime | None:
        """With `end`, a date stands for the end of its day."""
        if not text:
            return None
        if match := _DAY_FIRST.fullmatch(text):
            text = f"{match[3]}-{match[2]:0>2}-{match[1]:0>2}" + (f" {match[4]:0>2}{match[5]}" if match[4] else "")
        try:
            moment = datetime.fromisoformat(re.sub(" ?UTC$", "Z", text.replace("/", "-")))
            if end and moment.year < 9999 and not (moment.hour or moment.minute or moment.second):
                moment += timedelta(days=1)
            return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC)
        except (ValueError, OverflowError):
            raise ValueError("is not a date such as 2026-01-31, 31/01/2026 or 2026-01-31 14:30-03:00") from None
