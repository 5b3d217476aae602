"""Prints a query's result as a table, CSV or JSON, with numbers exact."""

import csv
import io
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from pilake.cli.output import print_table
from pilake.errors import ConfigError
from pilake.value_text import as_json, as_text

TABLE_ROWS = 1000


def print_result(batches: pa.RecordBatchReader, form: str) -> None:
    names = batches.schema.names
    rows = _rows(batches)
    if isinstance(sys.stdout, io.TextIOWrapper) and form != "table":
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    if form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(names)
        for row in rows:
            if row == (None,):  # csv would write "" to keep the line from being blank
                sys.stdout.write("\n")
            else:
                writer.writerow(map(as_text, row))
    elif form == "json":
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"Two columns are called `{twice[0]}`, and JSON would keep only one.", "Rename one.")
        sys.stdout.write("[")
        for number, row in enumerate(rows):
            sys.stdout.write(f"{',' if number else ''}\n{as_json(dict(zip(names, row, strict=True)))}")
        sys.stdout.write("\n]\n")
    else:
        numeric = [
            f.name
            for f in batches.schema
            if pa.types.is_integer(f.type) or pa.types.is_floating(f.type) or pa.types.is_decimal(f.type)
        ]
        print_table(names, [list(map(as_text, row)) for row in islice(rows, TABLE_ROWS)], right=numeric)
        if next(rows, None):
            print(f"Only the first {TABLE_ROWS} rows are shown. --format csv gives them all.", file=sys.stderr)


def _rows(batches: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
