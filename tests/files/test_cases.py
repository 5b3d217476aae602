"""Made-up files in the shape of public ones and of bug reports, and others of the same kinds."""

import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

import pilake
from pilake.errors import DataError
from pilake.sources.file import limits
from tests.files.reading import read, workbook, zipped
from tests.files.workbooks import ods, xlsb

CASES = Path(__file__).with_name("cases")


def case(name, **settings):
    return read((CASES / name).read_bytes(), name, **settings)


def test_a_header_that_is_merged_downward():
    result = case("header-merged-downward.xlsx")
    assert (len(result.rows), sum(row[-1] for row in result.rows)) == (30, 465)
    result = read("UF;Nome;Ano;\n;;2010;2011\n;;Total;Total\n;;Urbana;Urbana\nAC;A;1;2\nAL;B;3;4\n")
    assert (result.rows, len(set(result.names))) == ([("AC", "A", 1, 2), ("AL", "B", 3, 4)], 4)


def test_rows_with_an_empty_first_cell_are_not_taken_for_the_header():
    assert read("nome;ano\n;2010\nA;2011\nB;2012\n")["ano"] == [2010, 2011, 2012]
    assert read("nome;n\n;5\n;6\nA;7\nB;8\n")["n"] == [5, 6, 7, 8]


def test_totals_between_the_title_and_the_header():
    result = case("title-then-lone-total.xlsx")
    assert (len(result.rows), sum(result["TOTAL"])) == (20, 210)
    result = read("Frota;;;\n;;3;7\nUF;Cidade;Carros;Motos\nAC;A;1;3\nAL;B;2;4\n")
    assert (result["Carros"], "`header`" in result.warnings) == ([1, 2], True)


def test_a_zip_of_unlike_tables_is_refused_until_member_chooses():
    with pytest.raises(DataError, match=r'not one table.*`member: "API_X\.csv"`'):
        case("unlike-tables.zip")
    assert case("unlike-tables.zip", member="API_X.csv")["2019"] == [11, 21, 31]
    growing = {"1.csv": "id\n1\n", "2.csv": "ID,a,b,c\n2,x,y,z\n", "3.csv": "id,a,b,d\n3,x,y,z\n"}
    assert len(read(zipped(growing), "data.zip").rows) == 3


def test_a_workbook_that_asks_to_be_calculated_is_reported():
    assert "asks to be calculated on opening" in case("formulas-not-calculated.xlsx").warnings


@pytest.mark.parametrize(
    ("name", "what"), [("three-rows.dbf", "DBF"), ("web-page.xls", "web page"), ("web-archive.xls", "web archive")]
)
def test_what_is_no_table_is_refused_by_its_format(name, what):
    content = (CASES / name).read_bytes()
    for packed in (content, gzip.compress(content), zipped({name: content})):
        with pytest.raises(DataError, match=what):
            read(packed, "download")


def test_tables_that_only_look_like_markup_are_read():
    assert read("<DATE>\t<CLOSE>\n2024.01.31\t1.5\n").names == ["<DATE>", "<CLOSE>"]
    assert read("id,page\n1,<table><tr><td>a</td></tr></table>\n")["id"] == [1]
    assert read('{"page": "<table><tr>"}', "a.json")["page"] == ["<table><tr>"]


def test_xls_and_strict_xlsx():
    assert len(case("old-format.xls").rows) == 2
    assert case("strict.xlsx").rows == [("i1", 1), ("i2", 2), ("i3", 3)]


@pytest.mark.parametrize("save", [workbook, ods, xlsb])
def test_every_workbook_follows_the_same_rules(save):
    rows = [[], [None, "Vendas"], [], [None, "id", "preço", "cep"], [None, 1, 1.234, "01310100"], [None, 2, 5, None]]
    book = save({"Leia-me": [["Dados de 2024"]], "Vendas": rows})
    expected = [(1, Decimal("1.234"), "01310100"), (2, 5, None)]
    for content, settings in ((book, {}), (book, {"header": 4, "sheet": 2}), (zipped({"a": book}), {})):
        result = read(content, "download", **settings)
        assert (result.names, result.rows, result.warnings) == (["id", "preço", "cep"], expected, "")
    assert read(book, header=False, sheet="Leia-me").rows == [("Dados de 2024",)]


def test_dates_in_ods():
    rows = [["dia", "hora"], [date(2024, 2, 1), datetime(2024, 2, 1, 8, 30)]]
    assert read(ods({"s": rows})).rows == [(date(2024, 2, 1), datetime(2024, 2, 1, 8, 30, tzinfo=UTC))]


def test_a_workbook_that_is_cut_short_or_too_large_to_hold_is_refused(monkeypatch):
    with pytest.raises(DataError, match="damaged"):
        read((CASES / "old-format.xls").read_bytes()[:1500])
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 300)
    for content in ((CASES / "old-format.xls").read_bytes(), ods({"s": [["a"], [1]]})):
        with pytest.raises(DataError, match="more than the limit"):
            read(content)


def test_street_numbers_stay_text_and_measures_with_a_slip_do_not():
    assert {"100", "S/N", "117-A", "12,5"} <= set(case("street-numbers.csv")["Numero Rua"])
    result = read("id;peso\n" + "1;2,5\n1;3\n" * 10 + "1;2,5a\n")
    assert (result["peso"][:2], result.rescued) == ([Decimal("2.5"), 3], [{"peso": "2,5a"}])


def test_numbers_with_flags_are_reported():
    result = case("numbers-with-flags.tsv")
    assert "310 p" in result["2020"]
    assert all(f"'{year}' stays text: some of its numbers carry a flag" in result.warnings for year in (2019, 2020))
    assert "carry a flag" in read("id,n\n1,5\n2,<3\n3,12*\n4,7 (1)\n5,8\n").warnings
    assert read("geo\tn\nA\t: \nB\t1 \nC\t: c\n")["n"] == [None, 1, None]


def test_years_of_two_digits_with_dots_or_dashes():
    assert case("dotted-short-year.csv")["Buchungstag"] == [date(2018, 2, day) for day in (22, 23, 26)]
    for content in ("dia;n\n22-02-18;1\n", "dia;n\n22.2.18;1\n"):
        assert "may hold dates" in read(content).warnings
        assert read(content, columns={"dia": "date"})["dia"] == [date(2018, 2, 22)]


def test_an_apostrophe_before_a_sign():
    assert sum(case("apostrophe-before-minus.csv")["total"]) == Decimal("124.37")
    assert read("id,n\n1,'-5\n2,'+6\n")["n"] == [-5, 6]


def test_an_escaped_escape_is_text():
    assert case("escaped-escape.xlsx")["t"] == ["a\r\nb", "x_x000D_y"]


def test_timezone_holds_for_parquet_and_after_2037():
    local = [datetime(2024, 7, 1, 12), datetime(2040, 7, 1, 12), datetime(2040, 1, 1, 12)]
    right = [moment.replace(hour=hour, tzinfo=UTC) for moment, hour in zip(local, (16, 16, 17), strict=True)]
    assert read("at\n" + "\n".join(map(str, local)), timezone="America/New_York")["at"] == right
    skipped = datetime(2024, 3, 10, 2, 30)
    for more in ([], [skipped]):
        file = io.BytesIO()
        parquet.write_table(pa.table({"at": local + more, "utc": right + more}), file)
        result = read(file.getvalue(), timezone="America/New_York")
        assert result["at"] == right + [datetime(2024, 3, 10, 7, 30, tzinfo=UTC)] * len(more)
        assert result["utc"][:3] == right


def test_a_query_may_name_any_workbook(project):
    project.write("plan.ods", ods({"a": [["x", "y"], [1, 2]], "b": [["x", "y"], [3, 4]]}))
    assert pilake.open(project.root).sql("SELECT x FROM 'plan.ods#b'").to_arrow().to_pylist() == [{"x": 3}]
