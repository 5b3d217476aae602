"""Tells what a file is by its content, unpacks it, and hands it to the reader for its format."""

import bz2
import fnmatch
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from pilake.errors import DataError
from pilake.sources.base import Reject, Rows
from pilake.sources.file import limits
from pilake.sources.file.delimited import read_delimited
from pilake.sources.file.encoding import wide_encoding
from pilake.sources.file.reading import Reading
from pilake.sources.locate import LITTER

DATA_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".json", ".jsonl", ".ndjson", ".geojson", ".parquet", ".xlsx", ".xlsm")
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
DOCUMENTS = re.compile(
    r"(.*/)?((leia.?me|read.?me|licen[cs]\w+)[^/]*|[^/]*\.(pdf|docx?|odt|md|html?|png|jpe?g|gif|xml|xsd|py|r|sas|sql|crc))",
    re.IGNORECASE,
)

_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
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
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`."),
}


@dataclass
class _Budget:
    """How much a file may unpack to, all of its members and layers together."""

    left: int
    scratch: Path | None


def read_any(
    file: IO[bytes], reading: Reading, scratch: Path | None, filename: str = ""
) -> Generator[Rows | Reject, None, None]:
    """The rows of a seekable file. Those of an archive's member have `archive/member` as their origin."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    allowed = min(limits.UNPACKED_BYTES, max(limits.UNPACKED_ALLOWANCE, size * limits.UNPACKED_RATIO))
    yield from _read(file, filename or reading.name, reading, _Budget(allowed, scratch), 0)


def _read(file: IO[bytes], filename: str, reading: Reading, budget: _Budget, depth: int) -> Iterator[Rows | Reject]:
    start = _peek(file)
    opener = next((opener for magic, opener in _STREAMS.items() if re.match(magic, start)), None)
    if opener:
        _check_depth(depth, reading)
        with _unpacked(opener(file), reading, budget) as inner:
            yield from _read(inner, re.sub(r"(?i)\.(gz|bz2|xz)$", "", filename), reading, budget, depth + 1)
    elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with _seekable(file, budget) as whole:
            yield from _read_zip(whole, reading, budget, depth)
    else:
        kind = reading.found["format"] = _format(start, filename, reading)
        if kind == "csv":
            yield from read_delimited(file, reading, can_seek=file.seekable())
            return
        from pilake.sources.file import structured

        if kind == "parquet":
            with _seekable(file, budget) as whole:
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
    text = start.decode(wide_encoding(start) or "utf-8", "ignore")
    if not declared and len(re.findall("[\x01-\x08\x0e-\x19\x1c]", text)) > 2 + len(text) / 50:
        raise reading.refuse("this is not text, or any format that can be read as a table.", KEEP_RAW)
    if declared:
        return "csv" if declared == "xlsx" else declared
    if name.endswith((".jsonl", ".ndjson")):
        return "jsonl"
    looks_json = re.match(r'\ufeff?\s*(\{\s*("[^"]*"\s*:|\})|\[\s*(\{|\[|\]\s*$))', text)
    return "json" if looks_json or name.endswith((".json", ".geojson")) else "csv"


def _read_zip(file: IO[bytes], reading: Reading, budget: _Budget, depth: int) -> Iterator[Rows | Reject]:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _damaged(reading) from None
    names = set(archive.namelist())
    if len(names) > limits.ARCHIVE_MEMBERS:
        raise reading.refuse(f"it holds more than the limit of {limits.ARCHIVE_MEMBERS:,} files.", "Unpack it first.")
    if sum(member.file_size for member in archive.infolist()) > budget.left:
        raise _too_large(reading)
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
    _check_depth(depth, reading)
    for name, member in _members(archive, reading):
        inner = replace(reading, name=f"{reading.name}/{name}", found={}, probes=[])
        try:
            stream = archive.open(member)
        except (RuntimeError, zipfile.BadZipFile):
            raise inner.refuse("it has a password, or is packed in an unusual way.", "Unpack it first.") from None
        with _unpacked(stream, inner, budget) as content:
            try:
                yield from _read(content, name, inner, budget, depth + 1)
            finally:
                reading.found.update(inner.found)


def _members(archive: zipfile.ZipFile, reading: Reading) -> list[tuple[str, zipfile.ZipInfo]]:
    members = sorted(((_member_name(member), member) for member in archive.infolist()), key=lambda pair: pair[0])
    members = [
        (name, member)
        for name, member in members
        if not name.endswith("/") and not any(LITTER.fullmatch(part) for part in name.split("/") if part not in ".")
    ]
    if pattern := (reading.settings.member or "").lower():
        chosen = [
            (name, member)
            for name, member in members
            if name.lower().endswith(PACKED_SUFFIXES[-1])
            or any(
                part == pattern or fnmatch.fnmatchcase(part, pattern)
                for part in (name.lower(), name.lower().rpartition("/")[2])
            )
        ]
    else:
        chosen = [pair for pair in members if not DOCUMENTS.fullmatch(pair[0])]
        chosen = [pair for pair in chosen if pair[0].lower().endswith(DATA_SUFFIXES + PACKED_SUFFIXES)] or chosen
        if chosen and len(chosen) < len(members):
            reading.warn(
                f"{len(members) - len(chosen)} file(s) in it are not data, and were left out. Set `member` to choose."
            )
    if not chosen:
        held = ", ".join(name for name, _ in members[:10]) or "nothing"
        raise reading.refuse(f"the archive has no file to read. It holds {held}.", "Set `member`, or `format: raw`.")
    return chosen


def _member_name(member: zipfile.ZipInfo) -> str:
    """Without the flag for UTF-8, a name is UTF-8 all the same from macOS, and code page 850 from Windows."""
    name = member.filename
    if not member.flag_bits & 0x800:
        raw = name.encode("cp437", "replace")
        try:
            name = raw.decode()
        except UnicodeDecodeError:
            name = raw.decode("cp850")
    return name.replace("\\", "/")


class _Unpacking(io.RawIOBase):
    def __init__(self, stream: IO[bytes], reading: Reading, budget: _Budget) -> None:
        self._stream, self._reading, self._budget = stream, reading, budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the archive's
                raise
            raise _damaged(self._reading) from None
        self._budget.left -= len(data)
        if self._budget.left < 0:
            raise _too_large(self._reading)
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _unpacked(stream: IO[bytes], reading: Reading, budget: _Budget) -> Iterator[IO[bytes]]:
    with stream:
        yield io.BufferedReader(_Unpacking(stream, reading, budget))


@contextmanager
def _seekable(file: IO[bytes], budget: _Budget) -> Iterator[IO[bytes]]:
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile(dir=budget.scratch) as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def _check_depth(depth: int, reading: Reading) -> None:
    if depth >= limits.ARCHIVE_DEPTH:
        raise reading.refuse(f"archives are nested past the limit of {limits.ARCHIVE_DEPTH}.", "Unpack it first.")


def _damaged(reading: Reading) -> DataError:
    return reading.refuse("it is damaged or cut short, and cannot be unpacked.", "Fetch or copy it again.")


def _too_large(reading: Reading) -> DataError:
    return reading.refuse(
        f"it unpacks past the limit of {limits.UNPACKED_RATIO} times its size, or {limits.UNPACKED_BYTES >> 30} GiB.",
        "If it is sound, unpack it first.",
    )
