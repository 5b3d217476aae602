"""Bytes to text: a detector names the encoding, and the bytes are then decoded strictly.

The master reads pipeline files through this module, so it imports no data library. The detector takes 0.2 s and 35 MiB
to load, so it is not asked about ASCII or UTF-8.
"""

import codecs
import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

WINDOWS = "cp1252"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# These are recognised only so that they are refused, since each is one of many encodings for its script.
_OTHER_SCRIPTS = ("cp1251", "gb18030", "cp932")
# The detector takes all candidates to be equally common, and so reads a lone "José" as Mac Roman's "JosÈ". Its
# confidence in each is therefore weighted, and Windows-1252 has a head start.
_WEIGHTS = {
    **dict.fromkeys((*_UNICODE, WINDOWS, "iso8859-1"), 1.0),
    **dict.fromkeys(("cp850", "mac-roman"), 0.5),
    **dict.fromkeys(_OTHER_SCRIPTS, 0.1),
}
_HEAD_START = 0.01
_DOUBT = 1.2  # Windows-1252 is uncertain if the detector prefers another encoding by this factor.
# Windows-1252 as browsers define it: its five unused bytes stand for what they do in Latin-1.
_WINDOWS_TABLE = "".join(bytes([byte]).decode(WINDOWS, "ignore") or chr(byte) for byte in range(256))
_SAME_IN_LATIN_1 = bytes([*range(0x80), *range(0xA0, 0x100)])
# UTF-16 and UTF-32 with no byte-order mark are valid UTF-8 too, so their zeros must send them to the detector.
_WIDE = re.compile(rb"\xff\xfe|\xfe\xff|.{0,3}\0", re.DOTALL)
# What is not ASCII, with a little of its context. A table's numbers and codes would drown it out.
_ACCENTS = re.compile(rb"(?:[\0-\x7f]{0,4}[\x80-\xff])++[\0-\x7f]{0,4}")
_UTF8_ACCENT = re.compile(rb"\xc3[\x81\x83\x87\x89\x95\xa1-\xa3\xa7\xa9\xaa\xad\xb3-\xb5\xba]")


class EncodingError(ValueError):
    """The bytes contradict their encoding. The message holds none of them."""

    def __init__(self, cause: str, likely: str = "", offset: int | None = None) -> None:
        super().__init__(cause.replace(WINDOWS, "windows-1252"))
        self.likely = likely.replace(WINDOWS, "windows-1252")  # an encoding that would do, if one is known
        self.offset = offset  # of the first wrong byte, if one is to blame

    def line_in(self, data: bytes) -> int:
        return data.count(b"\n", 0, self.offset or 0) + 1


class Detected(NamedTuple):
    encoding: str
    certain: bool = True


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def codec_for(label: str) -> str:
    """The codec for an encoding's name. Windows programs say Latin-1, and write their own quotes and dashes."""
    name = codecs.lookup(label).name
    "a".encode(name)  # raises LookupError for a codec that is not for text, such as hex
    return {"iso8859-1": WINDOWS, "utf-8-sig": "utf-8"}.get(name, name)


def detect_encoding(piece: bytes, legacy: str | None = None, *, cut: bool = False) -> Detected:
    """The encoding of a text's first piece that is not ASCII.

    `legacy` is the encoding of what is not Unicode, where a format or a setting says which that is. With `cut`, the
    piece may end in the middle of a character.
    """
    wide = _WIDE.match(piece)
    if not wide:
        try:
            codecs.utf_8_decode(piece, "strict", not cut)
            return Detected("utf-8")
        except UnicodeDecodeError:
            if legacy:
                return Detected(legacy)
    import chardet

    sample = piece if wide else b"\n".join(found[0] for found in islice(_ACCENTS.finditer(piece), 1000))
    candidates = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_WEIGHTS, compat_names=False)
    confidence = {WINDOWS: 0.0}
    for found in candidates:
        name = codec_for(found["encoding"] or WINDOWS)
        confidence[name] = max(found["confidence"] if found["encoding"] else 0, confidence.get(name, 0))
    best = max(confidence, key=lambda name: confidence[name] * _WEIGHTS[name] + _HEAD_START * (name == WINDOWS))
    if best in _UNICODE:
        return Detected(best)
    if legacy:
        return Detected(legacy)
    return Detected(best, certain=best == WINDOWS and max(confidence.values()) <= _DOUBT * confidence[WINDOWS])


class Decoder:
    """Turns the pieces of one text into UTF-8 with no byte-order mark. No piece may end inside a UTF-8 character.

    `declared` is an encoding that the text must be in. `legacy` is as in `detect_encoding`. `is_utf8` lets a caller
    that has a data library bring its faster check.
    """

    def __init__(
        self, declared: str | None = None, *, legacy: str | None = None, is_utf8: Callable[[bytes], bool] = is_utf8
    ) -> None:
        self._declared = codec_for(declared) if declared else None
        self._legacy, self._is_utf8 = legacy, is_utf8
        self._settled = False
        self._offset = 0
        self._incremental: codecs.IncrementalDecoder | None = None
        self.encoding, self.certain = self._declared or "utf-8", True

    def feed(self, piece: bytes, *, last: bool) -> bytes:
        first = self._offset == 0
        may_be_wide = first and (_WIDE.match(piece) or self.encoding.startswith(("utf-16", "utf-32")))
        is_ascii = not may_be_wide and piece.isascii()
        if piece and not (self._settled or is_ascii):
            self._settle(piece)
        try:
            text = piece if is_ascii and self.encoding in ("utf-8", WINDOWS) else self._as_utf8(piece, last)
        except UnicodeError as error:
            found = detect_encoding(piece).encoding if self._declared else self.encoding
            offset = self._offset + getattr(error, "start", 0)
            likely = "" if found == self.encoding else found
            raise EncodingError(f"the text is not {self.encoding}", likely, offset) from None
        self._offset += len(piece)
        return text.removeprefix(codecs.BOM_UTF8) if first else text

    def _settle(self, piece: bytes) -> None:
        self._settled = True
        found, self.certain = detect_encoding(piece, self._declared or self._legacy)
        if self._declared and found[:6] != self._declared[:6]:  # the byte order need not be declared
            raise EncodingError(f"the text is not {self._declared}", found)
        if not (self._declared or self._legacy) and found in _OTHER_SCRIPTS:
            raise EncodingError("the text is neither Unicode nor in a Western encoding")
        self.encoding = found

    def _as_utf8(self, piece: bytes, last: bool) -> bytes:
        if self.encoding == "utf-8":
            return piece if self._is_utf8(piece) else piece.decode().encode()  # Python's error names the byte.
        # A single-byte encoding decodes anything, so UTF-8 in such a text would pass unnoticed, as "JoÃ£o".
        guessed = not (self._declared or self._legacy or self.encoding in _UNICODE)
        if guessed and (accent := _UTF8_ACCENT.search(piece)):
            raise EncodingError(f"the text mixes UTF-8 with {self.encoding}", offset=self._offset + accent.start())
        if self.encoding != WINDOWS:
            self._incremental = self._incremental or codecs.getincrementaldecoder(self.encoding)()
            return self._incremental.decode(piece, last).encode()
        if not piece.translate(None, _SAME_IN_LATIN_1):  # Latin-1's decoder is several times as fast
            return piece.decode("latin-1").encode()
        return codecs.charmap_decode(piece, "strict", _WINDOWS_TABLE)[0].encode()


def to_text(data: bytes, declared: str | None = None, *, legacy: str | None = None) -> str:
    """A whole text. Raises EncodingError."""
    return Decoder(declared, legacy=legacy).feed(data, last=True).decode()


def glimpse(piece: bytes) -> str:
    """A piece cut from any file, as text that is good enough to tell what the file holds. It is never stored."""
    return piece.decode(detect_encoding(piece, WINDOWS, cut=True).encoding, "replace").removeprefix("\ufeff")
