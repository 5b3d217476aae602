"""The files that Airbyte's S3 destination writes: JSON Lines, flattened or not, and Parquet."""

import gzip
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.errors import DataError
from pilake.lake.report import Report
from pilake.lake.store import BucketStore
from pilake.sources.base import Reject
from pilake.sources.jsontext import parse_json

Record = dict[str, Any]
SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")
BATCH_BYTES = 4 << 20


def read_landed(store: BucketStore, key: str, report: Report) -> Iterator[list[Record] | Reject]:
    """Batches of the source's own records, without the fields that Airbyte adds."""
    for item in _stored(store, key, report):
        yield item if isinstance(item, Reject) else [_unwrapped(record, report) for record in item]


class Stamp(NamedTuple):
    sync: int | None  # The id of the job. Destinations before 1.0 do not say.
    generation: int


def stamp(store: BucketStore, key: str) -> Stamp | None:
    """What wrote a file, as its first record tells. Either number may be in quotes."""
    with closing(_stored(store, key, Report(""))) as items:
        first = next((item[0] for item in items if not isinstance(item, Reject) and item), None)
    if first is None:
        return None
    sync = _meta(first).get("sync_id")
    return Stamp(None if sync is None else int(sync), int(first.get("_airbyte_generation_id") or 0))


def _stored(store: BucketStore, key: str, report: Report) -> Generator[list[Record] | Reject, None, None]:
    try:
        with store.open(key) as file:
            if key.endswith(".parquet"):
                yield from _parquet(pq.ParquetFile(file), report)
            else:
                yield from _lines(gzip.GzipFile(fileobj=file) if key.endswith(".gz") else file, store.uri(key))
    except (EOFError, gzip.BadGzipFile, zlib.error, pa.ArrowInvalid):
        raise DataError(
            f"{store.uri(key)}, which Airbyte wrote, is damaged.", "Remove it, then run `pilake rebuild` on the table."
        ) from None


def _lines(file: Any, origin: str) -> Iterator[list[Record] | Reject]:
    batch, size = [], 0
    for number, line in enumerate(file, 1):
        try:
            record = parse_json(line)
        except (ValueError, DataError):
            record = None
        if isinstance(record, dict):
            batch.append(record)
            size += len(line)
        elif line.strip():
            yield Reject(origin, number, "the line is not a JSON object", line.rstrip(b"\r\n"))
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parquet(file: pq.ParquetFile, report: Report) -> Iterator[list[Record]]:
    if doubles := [column.name for column in file.schema_arrow if pa.types.is_floating(column.type)]:
        report.warn(
            f"Airbyte wrote {', '.join(doubles)} to Parquet as doubles, which keep about 15 digits. "
            "Set the destination's format to JSON Lines for exact numbers."
        )
    for batch in file.iter_batches(4096):
        yield batch.to_pylist()


def _meta(record: Record) -> Record:
    meta = record.get("_airbyte_meta")
    meta = parse_json(meta) if isinstance(meta, str) else meta
    return meta if isinstance(meta, dict) else {}


def _unwrapped(record: Record, report: Report) -> Record:
    if changes := _meta(record).get("changes"):
        report.count("values that Airbyte dropped or cut", len(changes))
        report.warn("Airbyte dropped or cut values that did not fit the stream's schema.")
    if isinstance(data := record.get("_airbyte_data"), dict):
        return data
    return {name: value for name, value in record.items() if not name.startswith("_airbyte_")}
