"""What every reader of zip archives and compressed files shares: how to recognise them, and what a zip holds."""

import bz2
import errno
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from pilake.text import to_text

ZIP = (b"PK\3\4", b"PK\5\6")  # the second starts an empty archive
# What unpacking raises for a file that is damaged, has a password, or is packed in an unusual way.
DAMAGE = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError, RuntimeError, OSError)
_UTF8_NAME = 0x800
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": lambda file, mode: gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0),
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


def compression_of(start: bytes) -> Callable[..., Any] | None:
    """For gzip, bzip2 or xz, a function that takes a file and "rb" or "wb", and gives the stream inside it."""
    return next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)


def zip_members(archive: ZipFile, *, everything: bool = False) -> Iterator[tuple[str, ZipInfo]]:
    """The files in their stored order, by name. `everything` adds folders, and the metadata files of macOS."""
    for member in archive.infolist():
        name = member.filename
        if not (name.isascii() or member.flag_bits & _UTF8_NAME):
            # zipfile has read it as code page 437. It is UTF-8 from macOS, and code page 850 from Windows.
            name = to_text(name.encode("cp437", "replace"), legacy="cp850")
        name = name.replace("\\", "/")
        if everything or not (name.endswith("/") or name.startswith("__MACOSX/") or "/._" in f"/{name}"):
            yield name, member


def disk_fault(error: Exception) -> OSError | None:
    """The failure of a disk or share behind one of `DAMAGE`, which must not be blamed on the archive."""
    for cause in (error, error.__context__):  # zipfile wraps some of them
        if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
            return cause
    return None
