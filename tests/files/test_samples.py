"""Real files from Brazilian portals, csv-spectrum and AdventureWorks."""

import csv
import json
from datetime import UTC, datetime
from decimal import Decimal

from pilake.pipeline.names import plain_name
from tests.files.reading import read
from tests.support.tools import sample


def test_portal_files_give_their_rows_and_exact_sums_with_no_settings(project):
    with sample("csv", "expected.csv").open(encoding="utf-8") as file:
        expected = {f"t{number}": row for number, row in enumerate(csv.DictReader(file))}
    assert expected
    sources = {name: {"source": "file", "path": str(sample("csv", row["file"]))} for name, row in expected.items()}
    project.pipeline("portals", {"bronze": sources})
    reports = project.run("portals")
    for name, row in expected.items():
        column, report = plain_name(row["numeric_column"]), reports[f"bronze.{name}"]
        query = f'SELECT count(*), count("{column}"), sum("{column}") FROM bronze.{name} WHERE #1::text <> \'Total\''
        assert project.rows(query) == [(int(row["data_rows"]), int(row["numeric_cells"]), Decimal(row["exact_sum"]))]
        assert report.rejected == 0
        assert report.written - int(row["data_rows"]) == ("Total row" in " ".join(report.warnings))


def test_csv_spectrum():
    files = sorted(sample("csv", "csv-spectrum").glob("*.csv"))
    assert files
    for path in files:
        rows = read(path.read_bytes(), text=True).table.to_pylist()
        assert [{name: value or "" for name, value in row.items()} for row in rows] == json.loads(
            path.with_suffix(".json").read_bytes()
        ), path.name


def test_adventureworks_reads_exactly_without_a_header():
    def same(value, text):
        if isinstance(value, datetime):
            return value == datetime.fromisoformat(text).replace(tzinfo=UTC)
        return value == Decimal(text) if isinstance(value, Decimal) else ("" if value is None else str(value)) == text

    files = [path for path in sample("adventureworks").glob("*.csv") if "Names" not in path.name]
    assert files
    for path in files:
        lines = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
        for settings in ({}, {"header": False}):
            rows = read(path.read_bytes(), **settings).rows
            assert all(
                same(*pair) for row, line in zip(rows, lines, strict=True) for pair in zip(row, line, strict=True)
            ), path.name
