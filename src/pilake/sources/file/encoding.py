"""Text in any usual encoding, as pieces of UTF-8."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from pilake.errors import DataError
from pilake.sources.file.reading import Reading

PIECE_BYTES = 1 << 20

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Windows-1252 with its five holes filled, which makes it read Latin-1 too.
_WESTERN = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_USUAL = set("áàâãäçéèêëíîïñóôõöúùûüßÁÀÂÃÄÇÉÈÊÍÑÓÔÕÖÚÜºª°§£€²³µ×·«»´–—‘’“”…•\xa0")
_UTF8_ACCENT = re.compile(rb"\xc3[\x81\x83\x87\x89\x95\xa1-\xa3\xa7\xa9\xaa\xad\xb3-\xb5\xba]")
_DECOMPOSED = re.compile("[A-Za-z][\u0300-\u0333]+")
_ASCII = bytes(range(128))
_AS_IN_LATIN1 = _ASCII + bytes(range(0xA0, 0x100))


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _WESTERN[error.object[error.start]], error.start + 1


codecs.register_error("pilake-western", _as_western)


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if the first bytes are that."""
    for mark, name in _BOMS[1:]:
        if start.startswith(mark):
            return name
    start = start[:2000]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def utf8_pieces(file: IO[bytes], reading: Reading) -> Iterator[bytes]:
    """The whole file, cut between characters, with no byte-order mark."""
    piece = file.read(PIECE_BYTES)
    decoder = _Decoder(piece, reading)
    piece = piece[decoder.skip :]
    while piece:
        following = file.read(PIECE_BYTES)
        if following.startswith(b"\xcc") or piece.endswith(b"\xcc"):  # keep an accent with its letter
            piece, following = piece + following[:4], following[4:]
        text = decoder.feed(piece, last=not following)
        yield composed(text.decode()).encode() if reading.settings.tidy and b"\xcc" in text else text
        piece = following


def composed(text: str) -> str:
    """macOS writes é as e and an accent, which looks the same and does not compare equal."""
    return _DECOMPOSED.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)


def is_utf8(data: bytes) -> bool:
    try:
        offsets = pa.py_buffer(bytes(4) + len(data).to_bytes(4, "little"))
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


class _Decoder:
    """With no mark and no setting, the encoding stays open until the first byte that is not ASCII."""

    def __init__(self, start: bytes, reading: Reading) -> None:
        self._reading = reading
        self._declared = reading.settings.encoding
        mark, marked = next((pair for pair in _BOMS if start.startswith(pair[0])), (b"", None))
        self.skip = len(mark)
        evident = marked or wide_encoding(start)
        declared = {"utf-8-sig": "utf-8", "iso8859-1": "cp1252"}.get(self._declared or "", self._declared)
        if declared and evident and not evident.startswith(declared):
            raise self._wrong(evident, None)
        if declared in ("utf-16", "utf-32") and not evident:
            if b"\0" not in start and start:
                raise self._wrong("utf-8" if is_utf8(start) else "windows-1252", None)
            declared += "-le"
        self._name = evident or declared
        self._accented = False
        self._held = b""
        self._lines = 1
        self._other = (
            codecs.getincrementaldecoder(self._name)() if self._name not in (None, "utf-8", "cp1252") else None
        )
        reading.found["encoding"] = self._name or "utf-8"

    def feed(self, piece: bytes, *, last: bool) -> bytes:
        text = self._in_other(piece, last) if self._other else self._in_usual(self._held + piece, last)
        if self._declared or self._other:  # only these can fail further on
            self._lines += text.count(b"\n")
        return text

    def _in_other(self, piece: bytes, last: bool) -> bytes:
        assert self._other
        try:
            return self._other.decode(piece, last).encode()
        except UnicodeError as error:
            before = piece[: getattr(error, "start", 0)].count(b"\n")
            raise self._reading.refuse(
                f"this is not {self._name} text.", "Set `encoding`, or fetch the file again.", self._lines + before
            ) from None

    def _in_usual(self, piece: bytes, last: bool) -> bytes:
        self._held = b""
        if piece.isascii():
            return piece
        if not last and piece[-1] > 0x7F:  # hold back what may be half of a character
            start = next((at for at in range(-1, -min(4, len(piece)) - 1, -1) if piece[at] > 0xBF), 0)
            if start:
                piece, self._held = piece[:start], piece[start:]
            if piece.isascii():
                return piece
        first, self._accented = not self._accented, True
        if self._declared:
            return self._as_declared(piece, first)
        if is_utf8(piece) and (self._name in (None, "utf-8") or _UTF8_ACCENT.search(piece)):
            self._name = self._name or "utf-8"
            return piece
        if first and not _mostly_utf8(piece):
            self._name = self._reading.found["encoding"] = self._legacy(piece)
        if self._name in (None, "utf-8") or _UTF8_ACCENT.search(piece):
            self._reading.warn("it mixes UTF-8 with another encoding, which was read as Windows-1252.")
            return piece.decode("utf-8", "pilake-western").encode()
        return _western(piece) if self._name == "cp1252" else piece.decode(self._name).encode()

    def _as_declared(self, piece: bytes, first: bool) -> bytes:
        if self._name == "cp1252":
            if first and is_utf8(piece):
                raise self._wrong("utf-8", None)
            return _western(piece)
        try:
            piece.decode()
        except UnicodeDecodeError as error:
            raise self._wrong("windows-1252", self._lines + piece.count(b"\n", 0, error.start)) from None
        return piece

    def _legacy(self, piece: bytes) -> str:
        """Excel also saves CSV in the code pages of MS-DOS and of the Macintosh."""
        high = piece.translate(None, _ASCII)[:5000]
        in_runs = sum(map(len, re.findall(rb"[\x80-\x9f\xa1-\xff]{4,}", piece[:200_000])))
        usual = {
            name: sum(letter in _USUAL for letter in high.decode(name, "replace")) / len(high)
            for name in ("cp1252", "cp850", "mac-roman")
        }
        if in_runs > len(high) / 2:
            raise self._reading.refuse(
                "the text is neither UTF-8 nor a Western encoding.",
                "Set `encoding`, such as cp1251, gbk or shift-jis, or save the file as UTF-8.",
            )
        best = max(usual, key=lambda name: (usual[name] - 0.3 * (name != "cp1252"), _wordlike(piece, name)))
        best = best if len(high) > 1 else "cp1252"
        if best != "cp1252" or usual[best] < 0.7:
            self._reading.warn(
                f"its encoding is uncertain, and it was read as {best}. If accents look wrong, set `encoding`."
            )
        return best

    def _wrong(self, likely: str, line: int | None) -> DataError:
        return self._reading.refuse(
            f"the text is not {self._declared}; it looks like {likely}.",
            f"Set `encoding: {likely}`, or leave `encoding` out to have it detected.",
            line,
        )


def _western(piece: bytes) -> bytes:
    if not piece.translate(None, _AS_IN_LATIN1):  # which is several times quicker
        return piece.decode("latin-1").encode()
    return codecs.charmap_decode(piece, "strict", _WESTERN)[0].encode()


def _mostly_utf8(piece: bytes) -> bool:
    text = piece.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - broken > 2 * broken


def _wordlike(piece: bytes, encoding: str) -> int:
    return len(re.findall("[a-z][à-ü]|[A-Z][À-Ü]", piece[:100_000].decode(encoding, "replace")))
