"""What the files hold, read back by other programs."""

import csv
import io
import random
import shutil
import subprocess
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from lxml import etree
from python_calamine import CalamineWorkbook

from pilake.errors import ConfigError, DataError
from pilake.project.exporting import save_result
from tests.support.tools import missing

SALES = """
SELECT 1 AS id, 1234.50::DECIMAL(12, 2) AS total, 0.1::DOUBLE + 0.2 AS ratio, true AS paid, '=1+1' AS note,
    '00123' AS code, 'São <&> "Paulo"' AS city, DATE '2026-11-01' AS day, TIME '06:30:00' AS opens,
    TIMESTAMPTZ '2026-11-01 23:59:59.25-03' AS moment
UNION ALL BY NAME SELECT 2 AS id, -0.05 AS total, '' AS note
"""
BEYOND_EXCEL = """
SELECT 1234567890123456 AS long, 123456789012345 AS fits, 0.1234567890123456 AS fine, 1e20::DECIMAL(38, 0) AS round,
    DATE '1900-02-28' AS old, DATE '1900-03-01' AS first, 'inf'::DOUBLE AS endless
"""


def save(project, query, name, **options):
    path = project.root / name
    return path, save_result(project.workspace, query, {"path": str(path), **options}, versions={}, overwrite=False)


def sheet(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_name("Data").to_python()


def texts(count=60):
    """Awkward texts, and the query that gives them."""
    chance = random.Random(19)
    pieces = [*"=+-@'\";,|<&>_ \t\r\n\x01\x7fã😀a1", "_x000D_", "_x005F_", "]]>", "\ufffe"]
    values = ["a" + "".join(chance.choices(pieces, k=chance.randint(0, 6))) for _ in range(count)]
    values += [value[1:] for value in values if value[1:]]
    listed = ", ".join(f"decode(from_hex('{value.encode().hex()}'))" for value in values)
    return values, f"SELECT unnest([{listed}]) AS text"


def test_a_workbook_has_typed_cells_and_no_formula(project):
    path, report = save(project, SALES, "sales.xlsx")
    header, full, nulls = sheet(path)
    assert header[:3] == ["id", "total", "ratio"]
    assert full[:7] == [1, 1234.5, 0.1 + 0.2, True, "=1+1", "00123", 'São <&> "Paulo"']
    assert full[7:] == [date(2026, 11, 1), time(6, 30), datetime(2026, 11, 2, 2, 59, 59, 250000)]
    assert nulls == [2, -0.05, *[""] * 8]
    assert b"<f" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert (report.written, report.warnings) == (2, [])
    assert sheet(save(project, f"FROM ({SALES}) LIMIT 0", "none.xlsx")[0]) == [header]


def test_what_excel_would_change_is_kept_as_text_with_a_warning(project):
    path, report = save(project, BEYOND_EXCEL, "a.xlsx")
    expected = ["1234567890123456", 123456789012345, "0.1234567890123456", 1e20, "1900-02-28", date(1900, 3, 1), "inf"]
    assert sheet(path)[1] == expected
    assert [warning.split("`")[1] for warning in report.warnings] == ["long", "fine", "old", "endless"]
    assert "millisecond" in save(project, "SELECT TIMESTAMP '2026-01-01 00:00:00.000001'", "b.xlsx")[1].warnings[0]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("FROM range(1048576)", "holds 1,048,575 rows"),
        ("SELECT repeat('😀', 16384) AS essay", "`essay` has a text of more than 32,767"),
        ("SELECT 'infinity'::TIMESTAMPTZ AS until", "`until` has a date that is infinite"),
        ("SELECT '2026-01-01 00:00:00.000000001'::TIMESTAMP_NS AS tick", "`tick` has a value that cannot be written"),
        ("SELECT TIME '24:00' AS closes", "`closes` has the time 24:00"),
        ("SELECT if(range < 40000, '1', 'x')::INT FROM range(40001)", "Could not convert"),
    ],
)
def test_a_refusal_leaves_the_old_file_and_nothing_else(project, query, cause):
    path, _ = save(project, "SELECT repeat('a', 32767)", "out/a.xlsx")
    before = path.read_bytes()
    with pytest.raises(DataError, match=cause):
        save(project, query, "out/a.xlsx")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_any_text_comes_back_from_a_raw_csv_and_starts_no_formula_in_another(project):
    values, query = texts()

    def read(**options):
        content = save(project, query, "a.csv", **options)[0].read_bytes().decode("utf-8-sig")
        return [row[0] for row in csv.reader(io.StringIO(content, newline=""))][1:]

    assert read(raw=True) == values
    for value, guarded in zip(values, read(), strict=True):
        assert guarded in (value, f"'{value}") and not guarded.lstrip().startswith(tuple("=+-@"))
        assert guarded == value or not value.startswith("a")


def test_csv_for_a_brazilian_excel_and_for_a_program(project):
    path, report = save(project, SALES, "a.csv", decimal=",", timezone="America/Sao_Paulo")
    assert path.read_bytes().decode().split("\r\n") == [
        '\ufeff"id";"total";"ratio";"paid";"note";"code";"city";"day";"opens";"moment"',
        '1;1234,50;0,30000000000000004;true;"\'=1+1";"00123";"São <&> ""Paulo""";2026-11-01;06:30:00;'
        "2026-11-01 23:59:59.250000",
        '2;-0,05;;;"";;;;;',
        "",
    ]
    assert "Text in `note` starts as a formula" in report.warnings[0]
    query = "SELECT '=1' AS \"=a\", 1e-9::DECIMAL(20, 10) AS b, TIMESTAMPTZ '2026-11-01 12:00Z' AS c, [1.10] AS d"
    path, report = save(project, query, "a.csv", raw=True, delimiter="tab")
    assert path.read_text() == '"=a"\t"b"\t"c"\t"d"\n"=1"\t0.0000000010\t2026-11-01 12:00:00+00:00\t"[1.10]"\n'
    assert report.warnings == []


def test_parquet_keeps_every_type(project):
    query = f"SELECT *, {{'a': [1.10]}} AS nested, 'infinity'::DATE > day AS later FROM ({SALES})"
    assert pq.read_table(save(project, query, "a.parquet")[0]).to_pylist() == project.sql(query)
    with pytest.raises(ConfigError, match="Two columns are called `a`"):
        save(project, "SELECT 1 AS a, 2 AS a", "a.parquet")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_rare_types_are_written(project, name):
    query = """SELECT INTERVAL 90 MINUTE AS a, '550e8400-e29b-41d4-a716-446655440000'::UUID AS b, MAP {'k': 1} AS c,
        'x'::ENUM('x', 'y') AS d, 18446744073709551615::UBIGINT AS e, union_value(n := 2) AS f, NULL AS g,
        'ab'::BLOB AS h, '{"a": 1}'::JSON AS i, 1::HUGEINT AS j, '2026-01-01 01:02:03'::TIMESTAMP_S AS k"""
    path, _ = save(project, query, name)
    read = {".csv": lambda: list(csv.reader(path.open(encoding="utf-8-sig"))), ".xlsx": lambda: sheet(path)}
    row = read[path.suffix]()[1] if path.suffix in read else list(pq.read_table(path).to_pylist()[0].values())
    assert [str(row[n]) for n in (0, 1, 3, 4, 5, 8)] == [
        *("P0M0DT5400S", "550e8400-e29b-41d4-a716-446655440000", "x", "18446744073709551615", "2", '{"a": 1}')
    ]


@pytest.mark.slow
def test_the_command_replaces_only_its_own_file(project):
    mine = project.write("mine.csv", "keep me")
    done = project.cli("sql", "SELECT '=1' AS a", "--output", "mine.csv")
    assert (done.returncode, mine.read_text()) == (2, "keep me") and "--yes" in done.stdout
    done = project.cli("sql", "SELECT '=1' AS a", "--output", "mine.csv", "--yes", check=True)
    assert done.stdout == "" and "apostrophe" in done.stderr and "1 row(s) are in mine.csv" in done.stderr
    assert save(project, "SELECT 2 AS a", "mine.csv", raw=True)[0].read_text() == '"a"\n2\n'
    with pytest.raises(ConfigError, match=r"end in \.xlsx, \.csv or \.parquet"):
        save(project, "SELECT 1", "a.xls")


def in_libreoffice(path, tmp_path, *options):
    """Each cell as LibreOffice has it: its kind, its value and its formula."""
    program = shutil.which("soffice") or missing("LibreOffice is not installed (apt-get install libreoffice-calc)")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [program, profile, "--headless", *options, "--convert-to", "fods", "--outdir", tmp_path, path]
    subprocess.run(command, check=True, capture_output=True)
    root = etree.parse(tmp_path / f"{path.stem}.fods").getroot()

    def text(node):
        name = etree.QName(node).localname
        spaces = " " * int(node.get(f"{{{root.nsmap['text']}}}c", 1))
        own = {"s": spaces, "tab": "\t", "line-break": "\n"}.get(name, node.text or "")
        return own + "".join(text(child) + (child.tail or "") for child in node)

    def cells(cell):
        facts = {etree.QName(name).localname: value for name, value in reversed(cell.attrib.items())}
        shown = "\n".join(map(text, cell))
        value = next((facts[key] for key in ("value", "date-value", "time-value", "boolean-value") if key in facts), 0)
        one = (facts.get("value-type"), value or shown, facts.get("formula"))
        return [one] * min(int(facts.get("number-columns-repeated", 1)), 20)

    return [[one for cell in row for one in cells(cell)] for row in root.iterfind(".//table:table-row", root.nsmap)]


@pytest.mark.long
def test_libreoffice_reads_a_workbook_right(project, tmp_path):
    query = f"FROM ({SALES}) POSITIONAL JOIN ({BEYOND_EXCEL}) POSITIONAL JOIN (SELECT ' _x000D_ 😀\na' AS odd)"
    _, full, nulls, *_ = in_libreoffice(save(project, query, "a.xlsx")[0], tmp_path)
    assert [cell[:2] for cell in full[:18]] == [
        *(("float", "1"), ("float", "1234.5"), ("float", "0.3"), ("boolean", "true"), ("string", "=1+1")),
        *(("string", "00123"), ("string", 'São <&> "Paulo"'), ("date", "2026-11-01"), ("time", "PT06H30M00S")),
        *(("date", "2026-11-02T02:59:59.25"), ("string", "1234567890123456"), ("float", "123456789012345")),
        *(("string", "0.1234567890123456"), ("float", "1E+020"), ("string", "1900-02-28"), ("date", "1900-03-01")),
        *(("string", "inf"), ("string", " _x000D_ 😀\na")),
    ]
    assert full[4][2] is None and Decimal(nulls[1][1]) == Decimal("-0.05")
    assert {cell[0] for cell in nulls[5:]} == {None}


@pytest.mark.long
def test_libreoffice_in_portuguese_reads_a_csv_right_and_runs_a_formula_only_from_a_raw_one(project, tmp_path):
    brazilian = "--infilter=CSV:59,34,76,1,,1046,false,true"  # Semicolons, UTF-8, pt-BR, and dates are recognised.
    query = f"SELECT total, note, city, day, date_trunc('second', moment) FROM ({SALES})"
    _, full, nulls, *_ = in_libreoffice(save(project, query, "a.csv", decimal=",")[0], tmp_path, brazilian)
    assert full[:5] == [
        *(("float", "1234.5", None), ("string", "'=1+1", None), ("string", 'São <&> "Paulo"', None)),
        *(("date", "2026-11-01", None), ("date", "2026-11-02T02:59:59", None)),
    ]
    assert nulls[0][1] == "-0.05" and {cell[0] for cell in nulls[2:]} == {None}
    raw = in_libreoffice(save(project, query, "b.csv", decimal=",", raw=True)[0], tmp_path, brazilian)
    assert raw[1][1] == ("float", "2", "of:=1+1")
