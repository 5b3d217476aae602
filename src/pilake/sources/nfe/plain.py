"""Checks that a document is well-formed XML, and reduces it to tags and text.

Plain XML is UTF-8 with no declaration, comment, processing instruction or CDATA, so that every `<` opens a tag.
That is what lets tree.py find the elements of hundreds of documents at once.
"""

import base64
import codecs
import re
import zlib
from contextlib import suppress
from typing import NoReturn
from xml.parsers import expat

from lxml import etree

from pilake.text import Decoder, EncodingError, codec_for, is_utf8

MAX_BYTES = 32 << 20  # a full batch of 50 invoices, each at the authority's limit, is 25 MB
GZIP = b"\x1f\x8b"
MAX_TAGS = 3_000_000
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"

_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf|\s)*(?:<\?xml\s[^<>]{0,200}\?>)?")
_ENCODING = re.compile(rb"encoding\s*=\s*[\"']([\w.-]+)")
_NOT_TAGS = re.compile(rb"<(?:!\[CDATA\[(.*?)\]\]|!--.*?--|\?.*?\?)>", re.DOTALL)
_TAG_OR_STRAY = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>|>""")
_CONTENT = re.compile(rb"<(?:[\w.-]+:)?(?:infNFe|infEvento)[\s>]")
_ZIPPED = re.compile(rb"(<(?:[\w.-]+:)?docZip(?:\s[^>]*)?(?<!/)>)([^<]+)")
_ESCAPED = re.compile(rb"(>)\s*+(&lt;[^<]+)")
_REFERENCE = re.compile(r"&(#x?)?(\w+);")
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_CLEARER = {
    "junk after document element": "more follows its end, as when two files are joined",
    "not well-formed (invalid token)": "a character that is not allowed there, such as a bare &",
    "no element found": "it is cut short",
    "unclosed token": "it is cut short",
}


class Unreadable(Exception):
    """The reason never quotes the document."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        self.reason, self.line = reason, line


class _Nothing:
    """A target with no handlers: the parser checks the document and builds no tree, in a third of the time."""

    def close(self) -> None: ...


_CHECKER = etree.XMLParser(target=_Nothing(), encoding="utf-8", resolve_entities=False)


def plain_xml(data: bytes, encoding: str | None = None) -> bytes:
    """The document, with any that travel inside it (zipped, or escaped in a SOAP body) unpacked in place."""
    xml = _reduced(inflated(data), encoding)
    if b"<infNFe " not in xml and not _CONTENT.search(xml):
        xml = _unpacked(xml, encoding)
    return xml


def inflated(data: bytes) -> bytes:
    if data[:2] != GZIP:
        return data
    stream = zlib.decompressobj(31)
    try:
        data = stream.decompress(data, MAX_BYTES + 1)
    except zlib.error:
        raise Unreadable("its compressed data is damaged") from None
    if len(data) > MAX_BYTES:
        raise Unreadable(TOO_LARGE)
    if not stream.eof or stream.unused_data.strip(b"\0"):
        raise Unreadable("its compressed data is damaged")
    return data


def without_strays(xml: bytes) -> bytes:
    """Plain XML in which every `>` closes a tag. XML allows a bare one in text and in attributes."""
    return xml if xml.count(b"<") == xml.count(b">") else _TAG_OR_STRAY.sub(_escaped_strays, xml)


def unescape(text: str) -> str:
    """With no DTD, a well-formed document has only the five built-in entities and numbered characters."""
    return _REFERENCE.sub(_character, text)


def _character(reference: re.Match[str]) -> str:
    if reference[1]:
        return chr(int(reference[2].lstrip("0"), 16 if reference[1] == "#x" else 10))
    return _ENTITIES[reference[2]]


def _reduced(data: bytes, encoding: str | None) -> bytes:
    if len(data) > MAX_BYTES:
        raise Unreadable(TOO_LARGE)
    data = _as_utf8(data, encoding).rstrip(b"\0\x1a")  # padding that a CHAR column or an old editor leaves
    start = _declaration_end(data)
    xml = data[start:]
    if not xml:
        raise Unreadable("the document is empty")
    if not _passes_quickly(xml):
        _check(xml, data.count(b"\n", 0, start))
    if b"\r" in xml:
        xml = xml.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (first := _first_mark(xml)) < len(xml):
        xml = xml[:first] + _NOT_TAGS.sub(lambda found: _escaped(found[1] or b""), xml[first:])
    if len(xml) > MAX_TAGS and xml.count(b"<") > MAX_TAGS:
        raise Unreadable(f"more than the limit of {MAX_TAGS:,} tags")
    return xml


def _declaration_end(data: bytes) -> int:
    found = _DECLARATION.match(data, 0, 4096)
    return found.end() if found else 0


def _as_utf8(data: bytes, fallback: str | None) -> bytes:
    """Valid UTF-8 counts whatever it declares: databases and editors convert text and keep the declaration."""
    if b"\0" not in data[:2] and (data.isascii() or is_utf8(data)):
        return data
    declared = _ENCODING.search(data, 0, _declaration_end(data))
    name = declared[1].decode().lower() if declared else "utf-8"
    name = (fallback or "utf-8") if name.startswith("utf") else name
    try:
        decoder = Decoder(legacy=codec_for(name))
        return decoder.feed(data.removeprefix(codecs.BOM_UTF8), last=True)
    except EncodingError as error:
        advice = "; if it is Latin-1, set `encoding: latin-1`" if decoder.encoding == "utf-8" else ""
        raise Unreadable(f"not valid {decoder.encoding.upper()}{advice}", error.line_in(data)) from None
    except (LookupError, ValueError):
        raise Unreadable("declares an unknown encoding", 1) from None


def _first_mark(xml: bytes) -> int:
    """No `<!` or `<?` starts before this. Searching for one byte is many times faster than for two."""
    return min(len(xml) if (place := xml.find(mark)) < 0 else max(place - 1, 0) for mark in b"!?")


def _passes_quickly(xml: bytes) -> bool:
    if xml.find(b"<!DOCTYPE", _first_mark(xml)) < 0:
        with suppress(etree.XMLSyntaxError):
            etree.fromstring(xml, _CHECKER)
            return True
    return False


def _check(xml: bytes, lines_before: int) -> None:
    """Expat has the last word: it can stop at a DOCTYPE, allows undeclared prefixes, and never quotes the document."""
    parser = expat.ParserCreate("utf-8")
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        if b"\0" in xml[:2]:  # expat would take it for UTF-16
            raise Unreadable("not XML")
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        cause = str(expat.ErrorString(error.code))
        reason = f"not well-formed XML: {_CLEARER.get(cause, cause)}, at column {error.offset + 1}"
        raise Unreadable(reason, lines_before + error.lineno) from None
    except Unreadable as refusal:
        raise Unreadable(refusal.reason, lines_before + parser.CurrentLineNumber) from None


def _refuse_doctype(*_: object) -> NoReturn:
    raise Unreadable("has a DOCTYPE, which no invoice has; entities are never expanded")


def _escaped(text: bytes) -> bytes:
    return text.replace(b"&", b"&amp;").replace(b"<", b"&lt;").replace(b">", b"&gt;")


def _escaped_strays(found: re.Match[bytes]) -> bytes:
    return b"&gt;" if found[0] == b">" else found[0][:-1].replace(b">", b"&gt;") + b">"


def _unpacked(xml: bytes, encoding: str | None) -> bytes:
    size, tags = len(xml), xml.count(b"<")

    def graft(opening: bytes, data: bytes) -> bytes:
        nonlocal size, tags
        try:
            inner = _reduced(inflated(data), encoding)
        except Unreadable as error:
            raise Unreadable(f"a document packed inside it is unreadable: {error.reason}") from None
        size, tags = size + len(inner), tags + inner.count(b"<")
        if size > MAX_BYTES or tags > MAX_TAGS:
            raise Unreadable(f"{TOO_LARGE} once unpacked")
        return opening + inner

    def escaped(found: re.Match[bytes]) -> bytes:
        if not re.search(rb"infNFe|infEvento|docZip", found[2]):
            return found[0]
        return graft(found[1], unescape(found[2].decode()).encode())

    def zipped(found: re.Match[bytes]) -> bytes:
        try:
            return graft(found[1], base64.b64decode(unescape(found[2].decode())))
        except ValueError:
            raise Unreadable("a docZip inside it is not base64") from None

    return _ZIPPED.sub(zipped, _ESCAPED.sub(escaped, without_strays(xml)))
