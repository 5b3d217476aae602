"""xlsx, JSON, Parquet, archives, and the limits."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from pilake.errors import ConfigError, DataError
from pilake.sources.file import limits, read_table
from tests.files.reading import read, workbook, zipped

CSV = b"a,b\n1,x\n2,y\n"
ROWS = [(1, "x"), (2, "y")]
SHEET = [["a", "b"], [1, "x"], [2, "y"]]


def as_parquet(table):
    buffer = io.BytesIO()
    parquet.write_table(table, buffer)
    return buffer.getvalue()


def test_a_sheet_is_chosen_by_name_or_position_or_by_holding_a_table():
    book = workbook({"Leia-me": [["Dados de 2024"]], "Vendas": SHEET, "2023": [["c", "d"], [3, 4]]})
    result = read(book, "data.xlsx")
    assert result.rows == ROWS
    assert "not '2023'. Set `sheet`" in result.warnings
    for sheet in ("2023", 2023, 3):
        assert read(book, "data.xlsx", sheet=sheet).rows == [(3, 4)]
    with pytest.raises(ConfigError, match="'Leia-me', 'Vendas', '2023'"):
        read(book, "data.xlsx", sheet="Compras")


def test_cells_keep_their_meaning():
    def edit(book):
        book["s"]["A2"].number_format = "00000-000"
        book["s"]["B2"].number_format = r"000\.000\.000\-00"

    rows = [
        ["a", "b", "mixed", "label", "day", "clock", "span", "flag"],
        [1310100, 1234567890, 1.234, 2.5, date(2024, 2, 1), time(8, 30), timedelta(hours=30), True],
        [None, None, "1.234,56", "two", "13/02/2024", None, None, False],
    ]
    assert read(workbook({"s": rows}, edit), "data.xlsx").rows == [
        ("01310-100", "012.345.678-90", Decimal("1.234"), "2.5", date(2024, 2, 1), "08:30:00", "30:00:00", True),
        (None, None, Decimal("1234.56"), "two", date(2024, 2, 13), None, None, False),
    ]


def test_a_sheet_that_declares_a_wrong_size_is_read_whole():
    with zipfile.ZipFile(io.BytesIO(workbook({"s": SHEET}))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    path = "xl/worksheets/sheet1.xml"
    assert b'"A1:B3"' in parts[path]
    assert read(zipped({**parts, path: parts[path].replace(b'"A1:B3"', b'"A1"')}), "data.xlsx").rows == ROWS
    with pytest.raises(DataError, match="damaged"):
        read(zipped({**parts, path: parts[path][:-60]}), "data.xlsx")


def test_formulas_with_no_saved_result_are_reported():
    assert "formulas" in read(workbook({"s": [["a", "b"], [1, "=A2*2"]]}), "data.xlsx").warnings
    assert read(workbook({"s": SHEET}), "data.xlsx").warnings == ""


@pytest.mark.parametrize(
    "content",
    [
        '[{"a":1,"b":"x"},{"a":2,"b":"y"},]',
        '// note\n{"ok":true,"result":{"records":[{"a":1,"b":"x"},{"a":2,"b":"y"}]}}',
        '{"count":2,"clientes":[{"a":1,"b":"x"},{"a":2,"b":"y"}]}',
        '{"a":1,"b":"x"}{"a":2,"b":"y"}',
        '{"a":1,"b":"x"},\n\n{"a":2,"b":"y"}',
        '[{"a":1,"b":"x"}]\n[{"a":2,"b":"y"}]\n',
        '[["a","b"],[1,"x"],[2,"y"]]',
        '{"a":{"0":1,"1":2},"b":{"0":"x","1":"y"}}',
    ],
)
def test_json_shapes(content):
    result = read(content, "data.json")
    assert (result.names, result.rows) == (["a", "b"], ROWS)


def test_an_object_with_a_list_is_one_row_unless_records_says_otherwise():
    order = '{"id":7,"items":[{"a":1,"b":"x"},{"a":2,"b":"y"}]}'
    result = read(order, "data.json")
    assert (result["id"], "`records`" in result.warnings) == ([7], True)
    assert read(order, "data.json", records="items").rows == ROWS
    with pytest.raises(DataError, match="nothing at 'rows'"):
        read(order, "data.json", records="rows")


def test_an_envelope_larger_than_a_row_may_be_is_streamed(monkeypatch, small_blocks):
    monkeypatch.setattr(limits, "ROW_BYTES", 1000)
    content = json.dumps(
        {"meta": {"pages": [1, 2]}, "links": [{"rel": "self"}], "data": [{"n": n} for n in range(900)], "next": None}
    )
    assert read(content, "data.json")["n"] == list(range(900))


def test_json_numbers_are_exact_and_its_strings_stay_strings_except_dates_and_money():
    content = '[{"big":9007199254740993,"n":0.1,"code":"12","data":"31/01/2024","valor":"1.234,5"},{"n":NaN}]'
    assert read(content, "data.json").rows == [
        (9007199254740993, Decimal("0.1"), "12", date(2024, 1, 31), Decimal("1234.5")),
        (None,) * 5,
    ]
    typed = read('[{"n":1.234,"m":5},{"n":"2,5"},{"n":"?"}]', "data.json", columns={"n": "decimal(9,3)", "m": "text"})
    assert (typed.rows, typed.rescued) == (
        [(Decimal("1.234"), "5"), (Decimal("2.5"), None), (None, None)],
        [{"n": "?"}],
    )


def test_a_bad_json_line_is_rejected_and_a_bad_document_is_refused():
    result = read('{"a":1}\n{"a":\n{"a":3}\n', "data.jsonl")
    assert (result["a"], [(reject.line, reject.raw) for reject in result.rejects]) == ([1, 3], [(2, b'{"a":')])
    with pytest.raises(DataError, match="line 3: this is not valid JSON"):
        read('[\n{"a":1},\n{"a":secret}\n]', "data.json")
    with pytest.raises(DataError, match="ends before it is complete"):
        read('[{"a":1},{"a":2}', "data.json")


def test_parquet_keeps_its_types_unless_columns_changes_them():
    table = pa.table({"n": pa.array([1], pa.int16()), "at": [datetime(2024, 1, 1, tzinfo=UTC)], "tags": [["a"]]})
    assert read(as_parquet(table), "data").table.to_pylist() == table.to_pylist()
    assert read(as_parquet(table), "data", columns={"n": "text"})["n"] == ["1"]
    assert read(as_parquet(table.slice(0, 0)), "data").names == table.column_names


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, lambda content: zipped({"d": content})])
def test_every_format_can_be_packed(pack):
    table = as_parquet(pa.table({"a": [1, 2], "b": ["x", "y"]}))
    for content in (CSV, b'{"a":1,"b":"x"}\n{"a":2,"b":"y"}', table, workbook({"s": SHEET})):
        assert read(pack(content), "download").rows == ROWS


def test_a_zip_gives_its_data_files():
    archive = zipped({"b.CSV": CSV, "dir/a.csv.gz": gzip.compress(CSV), "LEIAME.txt": "Oi", "__MACOSX/._b.csv": "\0"})
    result = read(archive, "data.zip")
    assert (result.rows, result.origins) == (ROWS * 2, ["data.zip/b.CSV", "data.zip/dir/a.csv.gz"])
    assert read(archive, "data.zip", member="b.*").rows == ROWS
    with pytest.raises(DataError, match=r"It holds LEIAME\.txt"):
        read(archive, "data.zip", member="*.json")


def test_a_table_of_licences_is_not_taken_for_the_licence():
    archive = zipped({"a.csv": CSV, "licencas.csv": CSV, "license_plates.csv": CSV, "LICENSE": "MIT"})
    assert read(archive, "data.zip").rows == ROWS * 3


def test_a_member_that_repeats_all_the_others_is_reported():
    states = {"AC.csv": "a,b\n1,x\n", "AL.csv": "a,b\n2,y\n"}
    assert "BRASIL.csv seems to repeat" in read(zipped({**states, "BRASIL.csv": CSV}), "data.zip").warnings
    assert not read(zipped({**states, "AM.csv": "a,b\n3,z\n"}), "data.zip").warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV * 50)[:-12], "cut short"),
        (zipped({"a.csv": CSV})[:-30], "cut short"),
        (as_parquet(pa.table({"a": [1]}))[:-20], "not a whole Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "damaged, has a password"),
        (zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}), "damaged"),
        (zipped({"mimetype": "application/vnd.oasis.opendocument.text"}), "not a workbook"),
        ("<html><table>".encode("utf-16"), "web page"),
        (b"<!-- report -->\n<style>td {}</style>", "web page"),
        (b"Relatorio\n<table><tr><td>1", "web page"),
        (b'<?xml version="1.0"?>\n<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet">', "Excel 2003"),
        (b"<rows><row>1</row></rows>", "XML"),
        (b"SQLite format 3\0" + bytes(900), "SQLite"),
        (b"\0\1\0\0Standard Jet DB\0", "Access"),
        (b"ARROW1\0\0", "Arrow"),
        (b"--\n-- PostgreSQL database dump\n--\n", "SQL dump"),
        (b"<!DOCTYPE html><title>Login</title>", "web page"),
        (b"%PDF-1.7", "format: raw"),
        (bytes(range(256)), "format: raw"),
        (b"OFXHEADER:100\nDATA:OFXSGML\n", "OFX statement"),
    ],
    ids=itertools.count(),
)
def test_what_is_not_a_table_is_refused_by_name(content, message):
    with pytest.raises(DataError, match=f"data.csv.*{message}"):
        read(content)


def test_a_large_field_and_a_wide_table_are_within_the_limits():
    assert len(read('a,b\n1,"' + "word\n" * 1_000_000 + '"\n2,x\n')["b"][0]) == 5_000_000
    assert len(read(",".join(f"c{n}" for n in range(1000)) + "\n" + ",".join(["1"] * 1000)).names) == 1000


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.csv", lambda: b"a,b\n1," + b"x" * (17 << 20), "16 MiB"),
        ("a.csv", lambda: b'a,b\n1,"' + b"xxxxxxxxx\n" * (2 << 20), "line 2.*16 MiB"),
        ("a.json", lambda: b'[{"a":"' + b"x" * (17 << 20) + b'"}]', "16 MiB"),
        ("a.csv", lambda: b"c," * 5001 + b"\n", "limit is 5,000"),
        ("a.json", lambda: b'{"a":' * 300 + b"1" + b"}" * 300, "200 levels"),
        ("a.json", lambda: b"[" * 100_000, "200 levels"),
        ("a.gz", lambda: gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV)))), "limit of 3"),
    ],
)
def test_limits(name, make, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(make(), name)


def test_unpacking_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_ALLOWANCE", 1 << 20)
    content = b"a,b\n" + b"1,2\n" * 1_000_000
    for packed in (gzip.compress(content), zipped({"a.csv": content})):
        with pytest.raises(DataError, match="unpacks past the limit"):
            read(packed)


def test_read_table_refuses_an_unreadable_line(tmp_path):
    path = tmp_path / "people.csv"
    path.write_bytes(CSV)
    assert read_table(path, text=True).to_pydict() == {"a": ["1", "2"], "b": ["x", "y"]}
    path.write_bytes(CSV + b"3,z,extra\n")
    with pytest.raises(DataError, match="line 4"):
        read_table(path)
