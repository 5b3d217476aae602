"""Prints a query's result as a table, CSV or JSON, with numbers exact."""

import csv
import io
import json
import math
import sys
from base64 import b64encode
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa

from pilake.cli.output import print_table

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
                writer.writerow(map(_text, row))
    elif form == "json":
        sys.stdout.write("[")
        for number, row in enumerate(rows):
            sys.stdout.write(f"{',' if number else ''}\n{_json(dict(zip(names, row, strict=True)))}")
        sys.stdout.write("\n]\n")
    else:
        numeric = [
            f.name
            for f in batches.schema
            if pa.types.is_integer(f.type) or pa.types.is_floating(f.type) or pa.types.is_decimal(f.type)
        ]
        print_table(names, [list(map(_text, row)) for row in islice(rows, TABLE_ROWS)], right=numeric)
        if next(rows, None):
            print(f"Only the first {TABLE_ROWS} rows are shown. --format csv gives them all.", file=sys.stderr)


def _rows(batches: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool() | list() | dict():
            return _json(value)
        case Decimal():
            return format(value, "f")
        case datetime():
            return value.isoformat(" ")
        case bytes():
            return b64encode(value).decode()
    return str(value)


def _json(value: Any) -> str:
    match value:
        case Decimal():
            return _text(value)
        case dict():
            return "{" + ", ".join(f"{_json(str(name))}: {_json(item)}" for name, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_json, value)) + "]"
        case date() | time():
            return json.dumps(value.isoformat())
        case float() if not math.isfinite(value):
            return json.dumps(str(value))
    return json.dumps(value, ensure_ascii=False, default=_text)
