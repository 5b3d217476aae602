"""Tells what a file is by its content, and hands it to the reader for its format."""

import io
import re
import zipfile
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from pilake.sources.base import Reject, Rows
from pilake.sources.file import limits
from pilake.sources.file.archives import (
    Budget,
    check_depth,
    data_members,
    open_member,
    open_zip,
    seekable,
    unpacked,
)
from pilake.sources.file.delimited import read_delimited
from pilake.sources.file.foreign import KEEP_RAW, refuse_foreign
from pilake.sources.file.headers import Headers
from pilake.sources.file.reading import Reading
from pilake.sources.packing import ZIP, compression_of
from pilake.text import glimpse

_WORKBOOKS = ("xlsx", "xls", "xlsb", "ods")
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def read_any(
    file: IO[bytes], reading: Reading, scratch: Path | None, filename: str = ""
) -> Generator[Rows | Reject, None, None]:
    """The rows of a seekable file. Those of an archive's member have `archive/member` as their origin."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    allowed = min(limits.UNPACKED_BYTES, max(limits.UNPACKED_ALLOWANCE, size * limits.UNPACKED_RATIO))
    yield from _read(file, filename or reading.name, reading, Budget(allowed, scratch), 0)


def _read(file: IO[bytes], filename: str, reading: Reading, budget: Budget, depth: int) -> Iterator[Rows | Reject]:
    start = _peek(file)
    if opener := compression_of(start):
        check_depth(depth, reading)
        with unpacked(opener(file, "rb"), reading, budget) as inner:
            yield from _read(inner, re.sub(r"(?i)\.(gz|bz2|xz)$", "", filename), reading, budget, depth + 1)
    elif start.startswith(ZIP):
        with seekable(file, budget) as whole:
            yield from _read_zip(whole, reading, budget, depth)
    elif start.startswith(_OLD_OFFICE):
        with seekable(file, budget) as whole:
            yield from _read_workbook(whole, "xls", reading)
    else:
        kind = reading.found["format"] = _format(start, filename, reading)
        if kind == "csv":
            yield from read_delimited(file, reading, can_seek=file.seekable())
            return
        from pilake.sources.file import structured

        if kind == "parquet":
            with seekable(file, budget) as whole:
                yield from structured.read_parquet(whole, reading)
        else:
            yield from structured.read_json(file, reading)


def _peek(file: Any) -> bytes:
    if not file.seekable():
        return bytes(file.peek(4096)[:4096])
    start = file.read(4096)
    file.seek(0)
    return bytes(start)


def _format(start: bytes, filename: str, reading: Reading) -> str:
    declared, name = reading.settings.format, filename.lower()
    if (start.startswith(b"PAR1") and b"\x15" in start[4:12]) or declared == "parquet":
        return "parquet"
    refuse_foreign(start, reading)
    if start and (declared in _WORKBOOKS or (not declared and name.endswith(".parquet"))):
        raise reading.refuse(f"this is not a whole {declared or 'Parquet'} file.", "Fetch it again, or set `format`.")
    if declared:
        return "csv" if declared in _WORKBOOKS else declared
    if name.endswith((".jsonl", ".ndjson")):
        return "jsonl"
    looks_json = re.match(r'\s*(\{\s*("[^"]*"\s*:|\})|\[\s*(\{|\[|\]\s*$))', glimpse(start))
    return "json" if looks_json or name.endswith((".json", ".geojson")) else "csv"


def _read_workbook(file: IO[bytes], kind: str, reading: Reading) -> Iterator[Rows | Reject]:
    reading.found["format"] = kind
    if kind == "xlsx":
        from pilake.sources.file.xlsx import read_workbook
    else:
        from pilake.sources.file.calamine import read_workbook
    return read_workbook(file, reading)


def _workbook_format(archive: zipfile.ZipFile, reading: Reading) -> str | None:
    """None for an archive of files. A document of another kind is refused."""
    names = set(archive.namelist())

    def start_of(name: str) -> bytes:
        if name not in names:
            return b""
        member = open_member(archive, archive.getinfo(name), reading)
        with unpacked(member, reading, Budget(limits.ROW_BYTES, None)) as content:
            return content.read(4096)

    if "[Content_Types].xml" in names and any(name.startswith("xl/") for name in names):
        if "xl/workbook.bin" in names:
            return "xlsb"
        return "Strict xlsx" if b"purl.oclc.org/ooxml/spreadsheetml" in start_of("xl/workbook.xml") else "xlsx"
    if b"opendocument.spreadsheet" in start_of("mimetype"):
        return "ods"
    if "Index/Document.iwa" in names:
        raise reading.refuse("this is a document of Apple's Numbers or Pages.", "Export the table as xlsx or CSV.")
    if names & {"mimetype", "[Content_Types].xml"}:
        raise reading.refuse("this is an office document, and not a workbook.", f"Save its table as xlsx. {KEEP_RAW}")
    return None


def _read_zip(file: IO[bytes], reading: Reading, budget: Budget, depth: int) -> Iterator[Rows | Reject]:
    archive = open_zip(file, reading, budget)
    if kind := _workbook_format(archive, reading):
        yield from _read_workbook(file, kind, reading)
        return
    check_depth(depth, reading)
    headers = Headers()
    for name, member in data_members(archive, reading):
        inner = replace(reading, name=f"{reading.name}/{name}", found={}, probes=[])
        with unpacked(open_member(archive, member, inner), inner, budget) as content:
            try:
                for event in _read(content, name, inner, budget, depth + 1):
                    if not reading.settings.member and (other := headers.unlike(name, event, inner)):
                        raise reading.refuse(
                            f"{other} and {name} in it have few columns in common, so they are not one table.",
                            f'Set `member` to the files to read, as in `member: "{other}"`.',
                        )
                    yield event
            finally:
                reading.found.update(inner.found)
