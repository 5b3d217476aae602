"""Unpacks gzip, bzip2, xz and zip within the limits, and chooses the members of an archive that are data."""

import fnmatch
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pilake.errors import DataError
from pilake.sources.file import limits
from pilake.sources.file.reading import Reading
from pilake.sources.locate import LITTER
from pilake.sources.packing import DAMAGE, disk_fault, zip_members

DATA_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".psv", ".json", ".jsonl", ".ndjson", ".geojson", ".parquet"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
)
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
DOCUMENTS = re.compile(
    r"(.*/)?((leia.?me|read.?me)[^/]*|licen[csç][ae](\.txt|\.rtf)?"
    r"|[^/]*\.(pdf|docx?|odt|md|html?|png|jpe?g|gif|xml|xsd|py|r|sas|sql|crc))",
    re.IGNORECASE,
)


@dataclass
class Budget:
    """How much a file may unpack to, all of its members and layers together."""

    left: int
    scratch: Path | None


def open_zip(file: IO[bytes], reading: Reading, budget: Budget) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _damaged(reading) from None
    if len(archive.infolist()) > limits.ARCHIVE_MEMBERS:
        raise reading.refuse(f"it holds more than the limit of {limits.ARCHIVE_MEMBERS:,} files.", "Unpack it first.")
    if sum(member.file_size for member in archive.infolist()) > budget.left:
        raise _too_large(reading)
    return archive


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, reading: Reading) -> IO[bytes]:
    try:
        return archive.open(member)
    except (RuntimeError, zipfile.BadZipFile):
        raise reading.refuse("it has a password, or is packed in an unusual way.", "Unpack it first.") from None


def data_members(archive: zipfile.ZipFile, reading: Reading) -> list[tuple[str, zipfile.ZipInfo]]:
    members = [
        (name, member)
        for name, member in sorted(zip_members(archive), key=lambda pair: pair[0])
        if not any(LITTER.fullmatch(part) for part in name.split("/") if part not in ("", "."))
    ]
    if pattern := (reading.settings.member or "").lower():
        chosen = [
            (name, member)
            for name, member in members
            if name.lower().endswith(".zip")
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
    _mention_whole(archive, chosen, reading)
    return chosen


def _mention_whole(archive: zipfile.ZipFile, members: list[tuple[str, zipfile.ZipInfo]], reading: Reading) -> None:
    """The TSE packs a file for each state, and one more with all of their rows under one header."""
    *parts, (name, whole) = sorted(members, key=lambda pair: pair[1].file_size)
    headers = sum(part.file_size for _, part in parts) - whole.file_size
    if len(parts) < 2 or headers <= 0 or headers % (len(parts) - 1):
        return
    budget = Budget(limits.ROW_BYTES, None)
    with suppress(DataError), unpacked(open_member(archive, whole, reading), reading, budget) as content:
        if len(content.readline()) * (len(parts) - 1) == headers:
            reading.warn(f"{name} seems to repeat the rows of the other files, and all were loaded. Set `member`.")


class _Unpacking(io.RawIOBase):
    def __init__(self, stream: IO[bytes], reading: Reading, budget: Budget) -> None:
        self._stream, self._reading, self._budget = stream, reading, budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except DAMAGE as error:
            if disk_fault(error):
                raise
            raise _damaged(self._reading) from None
        self._budget.left -= len(data)
        if self._budget.left < 0:
            raise _too_large(self._reading)
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def unpacked(stream: IO[bytes], reading: Reading, budget: Budget) -> Iterator[IO[bytes]]:
    with stream:
        yield io.BufferedReader(_Unpacking(stream, reading, budget))


@contextmanager
def seekable(file: IO[bytes], budget: Budget) -> Iterator[IO[bytes]]:
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile(dir=budget.scratch) as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def check_depth(depth: int, reading: Reading) -> None:
    if depth >= limits.ARCHIVE_DEPTH:
        raise reading.refuse(f"archives are nested past the limit of {limits.ARCHIVE_DEPTH}.", "Unpack it first.")


def _damaged(reading: Reading) -> DataError:
    return reading.refuse("it is damaged or cut short, and cannot be unpacked.", "Fetch or copy it again.")


def _too_large(reading: Reading) -> DataError:
    return reading.refuse(
        f"it unpacks past the limit of {limits.UNPACKED_RATIO} times its size, or {limits.UNPACKED_BYTES >> 30} GiB.",
        "If it is sound, unpack it first.",
    )
