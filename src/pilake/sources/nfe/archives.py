"""The documents in a zip archive, and in the archives inside it."""

import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from pilake.errors import TransientError
from pilake.sources.nfe.feed import KEPT_OF_OVERSIZED
from pilake.sources.nfe.plain import MAX_BYTES, TOO_LARGE
from pilake.sources.packing import DAMAGE, ZIP, disk_fault, zip_members

# Archives that cannot be opened are listed too, so that they are rejected and not overlooked.
_TAR = (".tar", ".tar.gz", ".tgz")
SUFFIXES = (".xml", ".xml.gz", ".zip", ".rar", ".7z", *_TAR)
_OTHER_ARCHIVES = (b"Rar!", b"7z\xbc\xaf")
MAX_NESTING = 4
MAX_INNER_BYTES = 4 << 30
_NOT_XML = b"<other/>"  # stands for a member that is counted without being read, such as a PDF
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_ENCRYPTED = 1
_XML_START = re.compile(rb"(?:\xef\xbb\xbf|\s)*<(?:\?xml|(?:[\w.-]+:)?(?:nfeProc|NFe|enviNFe|procEventoNFe)\b)")

Member = tuple[str, Callable[[], tuple[bytes, str]]]  # its name, and a function that gives its bytes and its problem


def members(archive: ZipFile, scratch: Path, folder: str = "", depth: int = 1) -> Iterator[Member]:
    copies: dict[str, int] = {}
    for name, item in zip_members(archive):
        # A zip may hold one name twice, and an invoice's id comes from the name of its document.
        copy = copies[name] = copies.get(name, 0) + 1
        label = folder + name if copy == 1 else f"{folder}{name} #{copy}"
        if name.lower().endswith(".zip"):
            yield from _inner(archive, item, scratch, label, depth)
        else:
            yield label, partial(_read, archive, item)


def limited(content: IO[bytes], size: int) -> bytes:
    """A document whole, or the first bytes of an archive or of something that is too large."""
    data = content.read(KEPT_OF_OVERSIZED)
    if len(data) < KEPT_OF_OVERSIZED or size > MAX_BYTES or data.startswith(ZIP + _OTHER_ARCHIVES):
        return data
    return data + content.read(MAX_BYTES)


def problem_of(name: str, data: bytes, size: int) -> str:
    if name.lower().endswith(_TAR):
        return "a tar archive; unpack it, or save it as zip"
    if data.startswith(_OTHER_ARCHIVES):
        return "a RAR or 7z archive; unpack it, or save it as zip"
    return TOO_LARGE if size > MAX_BYTES else ""


def _inner(outer: ZipFile, item: ZipInfo, scratch: Path, name: str, depth: int) -> Iterator[Member]:
    if depth == MAX_NESTING or item.file_size > MAX_INNER_BYTES:
        yield name, lambda: (b"", f"archives may be nested {MAX_NESTING} deep, and be {MAX_INNER_BYTES >> 30} GiB each")
        return
    with tempfile.TemporaryFile(dir=scratch) as copy:
        try:
            with outer.open(item) as content:
                shutil.copyfileobj(content, copy)
            archive = ZipFile(copy)
        except DAMAGE as error:
            problem = _damage(item, error)
            yield name, lambda: (b"", problem)
        else:
            yield from members(archive, scratch, f"{name}/", depth + 1)


def _read(archive: ZipFile, item: ZipInfo) -> tuple[bytes, str]:
    name = item.filename.lower()
    usual = item.compress_type == ZIP_DEFLATED and not item.flag_bits & _ENCRYPTED and name.endswith(".xml")
    try:
        if usual and max(item.file_size, item.compress_size) <= MAX_BYTES:
            return _as_gzip(archive, item), ""
        with archive.open(item) as content:
            if name.endswith(SUFFIXES):
                data = limited(content, item.file_size)
            elif _XML_START.match(data := content.read(64)):  # under another name
                data += limited(content, item.file_size)
            else:
                return _NOT_XML, ""
    except DAMAGE as error:
        return b"", _damage(item, error)
    return data, problem_of(name, data, item.file_size)


def _as_gzip(archive: ZipFile, item: ZipInfo) -> bytes:
    """Zip and gzip wrap the same stream and checksum, so the workers can do the inflating and the checking."""
    assert archive.fp
    archive.fp.seek(item.header_offset)
    header = archive.fp.read(30)
    if len(header) < 30 or not header.startswith(ZIP[0]):
        raise BadZipFile
    skipped = sum(struct.unpack_from("<HH", header, 26))  # the name and the extra field
    stream = archive.fp.read(skipped + item.compress_size)[skipped:]
    return _GZIP_HEADER + stream + struct.pack("<II", item.CRC, item.file_size)


def raise_disk_fault(error: Exception) -> None:
    """An archive that is rejected as damaged is never read again, so a failing disk or share must not pass for that."""
    if fault := disk_fault(error):
        raise TransientError(f"A disk failed while an archive was read: {fault.strerror}.", "Run again.") from None


def _damage(item: ZipInfo, error: Exception) -> str:
    raise_disk_fault(error)
    if item.flag_bits & _ENCRYPTED:
        return "protected by a password"
    return "compressed by an unsupported method" if isinstance(error, NotImplementedError) else "damaged in the archive"
