"""Recognises the files that are not tables that Pilake reads, so that a refusal can name their format."""

import re

from pilake.sources.file.reading import Reading
from pilake.text import glimpse

KEEP_RAW = "To keep it as it is, set `format: raw`."
_EXPORT = f"Export the table as CSV or Parquet. {KEEP_RAW}"
_SAVE = "Open it in a spreadsheet, and save it as xlsx."
_WEB = "Use the address of the download itself. If Excel opens it as a table, save it from there as xlsx."

# Each pattern is matched against a file's first bytes, and gives the format's name and the next step.
_BINARY = {
    rb"%PDF|\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP": ("a PDF or an image", KEEP_RAW),
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar": ("a 7z, RAR, zstd or tar archive", "Unpack it first."),
    # A version, a date, two reserved bytes, and the type of the first field.
    rb"[\x02-\x05012Cc\x83\x8b\xcb\xf5\xfb].[\0-\x0c][\0-\x1f].{8}\0\0.{29}[A-Z]": ("a DBF or DBC file", _EXPORT),
    rb"\x09[\0\x02\x04\x08][\x04\x06\x08\x10]\0..\x10\0": ("a worksheet of Excel 4 or earlier", _SAVE),
    rb"SQLite format 3\0": ("an SQLite database", "Read it with `source: sql`."),
    rb".{4}Standard (Jet|ACE) DB": ("an Access database", _EXPORT),
    rb".{8}DUCK.\0\0\0": ("a DuckDB database", _EXPORT),
    rb"PGDMP": ("a PostgreSQL dump", "Restore it, and read the database with `source: sql`."),
    rb"ARROW1\0|FEA1\0|Obj\x01|ORC[\0-\x08\n\x11]": ("an Arrow, Avro or ORC file", _EXPORT),
    rb"\$FL[23]@|<stata_dta>|\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": ("an SPSS, Stata or SAS file", _EXPORT),
    rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]": ("an R data file", _EXPORT),
    rb"\0\0\x27\x0a": ("a shapefile", _EXPORT),
}
# These are matched against the first text, in whatever encoding it has.
_TEXT = {
    r"<\?xml.*urn:schemas-microsoft-com:office:spreadsheet": ("an XML spreadsheet of Excel 2003", _SAVE),
    r"<\?xml.*opendocument\.spreadsheet": ("a flat OpenDocument spreadsheet", _SAVE),
    r"<(!doctype html|html|table|head|meta)\b": ("a web page (HTML)", _WEB),
    r"<\?xml": ("XML", f"For invoices, use `source: nfe`. {KEEP_RAW}"),
    r"(?:[\w-]+: [^\n]*\n){0,9}MIME-Version: ": ("a web archive (MHTML) or an e-mail", _WEB),
    r"OFXHEADER:|<OFX>": ("an OFX statement", "Export it from the bank as CSV or xlsx."),
    r"ID;P(WXL|CALCOOO)|TABLE\r?\n0,1\r?\n": ("a SYLK or DIF spreadsheet", _SAVE),
    r"\{\\rtf": ("an RTF document", KEEP_RAW),
    r"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`."),
}
# A table could start like these, so they give way to the `format` setting.
_LIKELY = {
    r"<(!--|(div|body|style|script|span|p|h\d|center|font|title|link|br)[ >/])": ("a web page (HTML)", _WEB),
    r"[^,;\t|]*<table\b.*<tr\b": ("a web page (HTML)", _WEB),
    r"<[\w!].*(</\w|/>)": ("XML", f"For invoices, use `source: nfe`. {KEEP_RAW}"),
    r"(--\s*)+(MySQL|MariaDB|PostgreSQL database|phpMyAdmin SQL) dump": (
        "an SQL dump",
        "Restore it, and read the database with `source: sql`.",
    ),
}


def refuse_foreign(start: bytes, reading: Reading) -> None:
    """Raise if a file's first bytes show that it is no table."""
    text, detecting = glimpse(start).lstrip("\ufeff \t\r\n"), not reading.settings.format
    found = [answer for magic, answer in _BINARY.items() if re.match(magic, start, re.DOTALL)]
    patterns = _TEXT | _LIKELY if detecting and not text.startswith(("{", "[")) else _TEXT
    found += [answer for opening, answer in patterns.items() if re.match(opening, text, re.DOTALL | re.IGNORECASE)]
    if found:
        what, hint = found[0]
        raise reading.refuse(f"this is {what}, which cannot be read as a table.", hint)
    if detecting and len(re.findall("[\x01-\x08\x0e-\x19\x1c]", text)) > 2 + len(text) / 50:
        raise reading.refuse("this is not text, or any format that can be read as a table.", KEEP_RAW)
