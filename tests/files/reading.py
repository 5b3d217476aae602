"""Reads bytes as a pipeline would, without a lake."""

import io
import json
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import pyarrow as pa

from pilake.lake.report import Report
from pilake.pipeline.sources.file import ReadSettings
from pilake.sources.base import Reject, Rows
from pilake.sources.file import read_file


@dataclass
class Result:
    table: pa.Table
    rescued: list
    rejects: list
    origins: list
    report: Report

    @property
    def names(self):
        return self.table.column_names

    @property
    def rows(self):
        return list(zip(*(column.to_pylist() for column in self.table.columns), strict=True))

    @property
    def warnings(self):
        return "\n".join(self.report.warnings)

    def __getitem__(self, name):
        return self.table[name].to_pylist()


def read(content, name="data.csv", *, text=False, stored=None, memory=None, **settings):
    report = Report("test")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        options = {"name": name, "text": text, "report": report, "stored": stored, "memory": memory}
        events = list(read_file(path, ReadSettings(**settings), **options))
    batches = [event for event in events if isinstance(event, Rows)]
    tables = [pa.table(batch.data) for batch in batches]
    table = pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
    table.validate(full=True)
    rescued = [
        json.loads(value) for batch in batches if batch.rescued for value in batch.rescued.drop_null().to_pylist()
    ]
    rejects = [event for event in events if isinstance(event, Reject)]
    return Result(table, rescued, rejects, [batch.origin for batch in batches], report)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(sheets, edit=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()
