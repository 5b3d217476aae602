"""Writes the least of an ods or xlsb workbook that their specifications ask for. No library at hand writes them."""

import struct
from datetime import date
from xml.sax.saxutils import escape

from tests.files.reading import zipped


def ods(sheets):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        if isinstance(value, date):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def table(title, rows):
        body = "".join(f"<table:table-row>{''.join(map(cell, row or [None]))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{title}">{body}</table:table>'

    spaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    tables = "".join(table(*sheet) for sheet in sheets.items())
    content = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {' '.join(spaces)}>{content}</office:document-content>",
        }
    )


def xlsb(sheets):
    def record(kind, body=b""):
        assert len(body) < 128
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(body)]) + body

    def text(value):
        units = value.encode("utf-16-le")
        return struct.pack("<I", len(units) // 2) + units

    def sheet(rows):
        records = [record(129), record(148, struct.pack("<4I", 0, len(rows), 0, max(map(len, rows)))), record(145)]
        for number, row in enumerate(rows):
            records.append(record(0, struct.pack("<I", number) + bytes(13)))
            for column, value in enumerate(row):
                place = struct.pack("<2I", column, 0)
                if isinstance(value, str):
                    records.append(record(6, place + text(value)))
                elif value is not None:
                    records.append(record(5, place + struct.pack("<d", value)))
        return b"".join([*records, record(146), record(130)])

    def relationships(kind, targets):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        links = (f'<Relationship Id="r{n}" Type="{kind}" Target="{target}"/>' for n, target in enumerate(targets))
        return f"<Relationships>{''.join(links)}</Relationships>"

    paths = [f"worksheets/sheet{n}.bin" for n in range(len(sheets))]
    titles = [record(156, struct.pack("<2I", 0, n + 1) + text(f"r{n}") + text(title)) for n, title in enumerate(sheets)]
    return zipped(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": relationships("officeDocument", ["xl/workbook.bin"]),
            "xl/workbook.bin": b"".join([record(131), record(143), *titles, record(144), record(132)]),
            "xl/_rels/workbook.bin.rels": relationships("worksheet", paths),
            **{f"xl/{path}": sheet(rows) for path, rows in zip(paths, sheets.values(), strict=True)},
        }
    )
