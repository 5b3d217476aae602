"""Tells what a file is by its content, and hands it to the reader for its format."""

import io
import re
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
from pilake.sources.file.reading import Reading
from pilake.sources.packing import ZIP, compression_of
from pilake.text import glimpse

KEEP_RAW = "To keep it as it is, set `format: raw`."
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": ("an old Excel file, or a workbook with a password", "Save it as xlsx, with no password."),
    rb"%PDF|\x89PNG|\xff\xd8\xff|GIF8[79]a": ("a PDF or an image", KEEP_RAW),
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|(?s:.{257})ustar": ("a 7z, RAR, zstd or tar archive", "Unpack it first."),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|head|meta)\b": (
        "a web page",
        "Use the address of the download itself. If Excel opens it as a table, save it from there as xlsx.",
    ),
    rb"(\xef\xbb\xbf)?\s*<\?xml": ("XML", f"For invoices, use `source: nfe`. {KEEP_RAW}"),
    rb"(\xef\xbb\xbf)?\s*OFXHEADER:": ("an OFX statement", "Export it from the bank as CSV or xlsx."),
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`."),
}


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
    for magic, (what, hint) in _FOREIGN.items():
        if re.match(magic, start):
            raise reading.refuse(f"this is {what}, which cannot be read as a table.", hint)
    if start and (declared == "xlsx" or (not declared and name.endswith(".parquet"))):
        raise reading.refuse(f"this is not a whole {declared or 'Parquet'} file.", "Fetch it again, or set `format`.")
    text = glimpse(start)
    if not declared and len(re.findall("[\x01-\x08\x0e-\x19\x1c]", text)) > 2 + len(text) / 50:
        raise reading.refuse("this is not text, or any format that can be read as a table.", KEEP_RAW)
    if declared:
        return "csv" if declared == "xlsx" else declared
    if name.endswith((".jsonl", ".ndjson")):
        return "jsonl"
    looks_json = re.match(r'\s*(\{\s*("[^"]*"\s*:|\})|\[\s*(\{|\[|\]\s*$))', text)
    return "json" if looks_json or name.endswith((".json", ".geojson")) else "csv"


def _read_zip(file: IO[bytes], reading: Reading, budget: Budget, depth: int) -> Iterator[Rows | Reject]:
    archive = open_zip(file, reading, budget)
    names = set(archive.namelist())
    if (
        "[Content_Types].xml" in names
        and any(name.startswith("xl/") for name in names)
        and "xl/workbook.bin" not in names
    ):
        from pilake.sources.file.workbook import read_workbook

        reading.found["format"] = "xlsx"
        yield from read_workbook(file, reading)
        return
    if names & {"mimetype", "[Content_Types].xml"}:
        raise reading.refuse("this is an office document other than xlsx.", "Save it as xlsx or CSV.")
    check_depth(depth, reading)
    for name, member in data_members(archive, reading):
        inner = replace(reading, name=f"{reading.name}/{name}", found={}, probes=[])
        with unpacked(open_member(archive, member, inner), inner, budget) as content:
            try:
                yield from _read(content, name, inner, budget, depth + 1)
            finally:
                reading.found.update(inner.found)
