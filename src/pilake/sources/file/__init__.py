"""`source: file`: CSV, JSON, Parquet and workbooks as people really save them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.lake.report import Report
from pilake.pipeline.sources.file import ReadSettings
from pilake.sources.base import Reject, Rows
from pilake.sources.file.formats import read_any
from pilake.sources.file.loading import read
from pilake.sources.file.reading import Lessons, Reading
from pilake.sources.locate import local_file

__all__ = ["read", "read_file", "read_table"]


def read_file(
    path: Path,
    settings: ReadSettings | None = None,
    *,
    name: str | None = None,
    text: bool = False,
    report: Report | None = None,
    stored: Mapping[str, pa.DataType] | None = None,
    memory: dict[str, Any] | None = None,
) -> Iterator[Rows | Reject]:
    """One local file, read as a pipeline would read it.

    `name` stands for the path in messages and origins. With `text`, no column is typed. `stored` are types that
    must hold. `memory` is JSON that this updates with the conventions behind them, to pass again with a later file.
    """
    name = name or str(path)
    if not path.is_file():
        raise ConfigError(f"There is no file {name}.", "Check the path.")
    lessons = Lessons(dict(stored or {}), {} if memory is None else memory)
    reading = Reading(name, settings or ReadSettings(), report or Report(path.name), lessons, text=text)
    with local_file(path, name).open() as file:
        yield from read_any(file, reading, None, path.name if path.suffix else name)
    if lessons.records:
        yield from lessons.records.finish()


def read_table(
    path: Path, settings: ReadSettings | None = None, *, text: bool = False, report: Report | None = None
) -> pa.Table:
    """A whole file in memory, under its own column names. Values that do not fit are in a last column, `_rescued`."""
    tables = []
    for event in read_file(path, settings, text=text, report=report):
        if isinstance(event, Reject):
            raise DataError(f"{event.origin}, line {event.line}: {event.reason}", "Correct that line.")
        table = pa.table(event.data)
        tables.append(table if event.rescued is None else table.append_column("_rescued", event.rescued))
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
