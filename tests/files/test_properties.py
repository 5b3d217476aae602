"""Random tables in random dialects."""

import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from pilake.errors import DataError
from pilake.sources.file.numbers import parse_number, to_numbers
from pilake.sources.lines import Dialect
from tests.files.reading import read, workbook

WORDS = st.text("abcç ãéÔ,;|\t\"'\n1", max_size=12).map(lambda text: f"w{text}z")
# The first value of each kind shows the convention, as a table of any size nearly always does.
KINDS = {
    "text": ("plain", WORDS),
    "code": ("0012", st.text("0123456789", min_size=1, max_size=14)),
    "whole": (70, st.integers(-(10**17), 10**17)),
    "fraction": (Decimal("0.5"), st.decimals(-(10**9), 10**9, places=3)),
    "day": (date(2024, 1, 31), st.dates(date(1901, 1, 1), date(2100, 1, 1))),
    "moment": (
        datetime(2024, 1, 31, 1, tzinfo=UTC),
        st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)).map(lambda at: at.replace(microsecond=0, tzinfo=UTC)),
    ),
}


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=5))
    rows = draw(st.lists(st.tuples(WORDS, *(st.none() | KINDS[kind][1] for kind in kinds)), max_size=8))
    first = ("first", *(KINDS[kind][0] for kind in kinds))
    return ["descrição", *(f"{kind} {at}" for at, kind in enumerate(kinds))], [first, *rows] * draw(st.integers(1, 12))


def spelt(value, mark, grouped, days):
    if isinstance(value, Decimal):
        text = f"{value:,f}" if grouped else f"{value:f}"
        return text.translate(str.maketrans(",.", ".,")) if mark == "," else text
    if isinstance(value, date):
        return value.strftime(days + (" %H:%M:%S" if isinstance(value, datetime) else ""))
    return value


@settings(max_examples=100)
@given(
    table=tables(),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    style=st.tuples(st.sampled_from(".,"), st.booleans(), st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Relatório, 2024\n", "Vendas\nPeríodo: 2024\n\n"]),
    notes=st.sampled_from(["", "\n", "Fonte: IBGE; SUS\n", "\nNotas:\nSujeito a revisão, como sempre\n"]),
    packed=st.booleans(),
)
def test_a_csv_table_comes_back(small_blocks, table, dialect, style, encoding, title, notes, packed):
    names, rows = table
    # Under two columns of text, a note with one comma is as good a row as any, and is rightly kept.
    assume(not ("," in notes and dialect["delimiter"] == "," and names[1:] == ["text 0"]))
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([names, *([spelt(value, *style) for value in row] for row in rows)])
    content = (title + text.getvalue() + notes).encode(encoding)
    result = read(gzip.compress(content) if packed else content)
    assert (result.names, result.rows, result.rejects, result.rescued) == (names, rows, [], [])


def test_the_lines_of_a_cell_do_not_vote_for_another_delimiter():
    address = "Rua A, 1\nCentro, Lavras\nMG, Brasil\nfundos, casa 2\nportão, azul"
    result = read(f'Clientes, 2024\nnome;endereço;saldo\nAna;"{address}";0,5\nBia;;1,5\n')
    assert result.rows == [("Ana", address, Decimal("0.5")), ("Bia", None, Decimal("1.5"))]


@pytest.mark.parametrize(
    ("text", "rows"), [("Ana;alto\nBia;", [("Ana", "alto"), ("Bia", None)]), ("Ana;0,5", [("Ana", Decimal("0.5"))])]
)
def test_the_commas_of_a_title_and_notes_do_not_outvote_a_short_table(text, rows):
    result = read(f"Clientes, 2024\nnome;saldo\n{text}\n\nNotas:\nSujeito a revisão, como sempre\n")
    assert (result.rows, result.rejects) == (rows, [])


@settings(max_examples=20)
@given(table=tables(), above=st.sampled_from([[], [["Vendas"], []]]), indent=st.integers(0, 2))
def test_a_sheet_comes_back(table, above, indent):
    names, rows = table
    rows = [tuple(value % 10**15 if type(value) is int else value for value in row) for row in rows]
    cells = [[value.replace(tzinfo=None) if isinstance(value, datetime) else value for value in row] for row in rows]
    result = read(workbook({"s": above + [[None] * indent + row for row in [names, *cells]]}), "data.xlsx")
    assert (result.names, result.rows) == (names, rows)


@given(
    table=tables(),
    shape=st.sampled_from(["array", "indented", "lines", "envelope", "concatenated"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_json_records_come_back(small_blocks, table, shape, encoding):
    names, rows = table
    records = [dict(zip(names, row, strict=True)) for row in rows]

    def dump(value, **options):
        plain = lambda item: float(item) if isinstance(item, Decimal) else item.isoformat()  # noqa: E731
        return json.dumps(value, default=plain, ensure_ascii=False, **options)

    text = {
        "array": dump(records),
        "indented": dump(records, indent=2),
        "lines": "\r\n".join(map(dump, records)),
        "envelope": dump({"total": len(records), "data": records}),
        "concatenated": "\n".join(dump(record, indent=1) for record in records),
    }[shape]
    result = read(text.encode(encoding), "data.json")
    assert (result.names, result.rows) == (names, rows)


CELLS = st.sampled_from(
    [
        *("a", "é", "", '""', '"b,c"', '"d\ne"', '"d\r\n\re"', '"f""g"', '"f, ""g"" "', " h ", "  ", '" i "', '" "'),
        *(' "i, j" ', '"i" "j"', 'j"k', 'j "k" l', '"l', ' "l', '"m" n', "o,p", "o,", "o\n", '="1"', ' ="1"', "=1"),
    ]
)


@settings(max_examples=150)
@given(
    odd=st.lists(st.tuples(st.integers(15, 120), CELLS, CELLS), max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    usual=st.sampled_from(['plain,"q"', 'plain," q "', "plain,q", 'plain , " q" ', '5" nail ,q']),
    tidy=st.booleans(),
)
def test_the_fast_parser_agrees_with_the_lenient_one(small_blocks, odd, end, usual, tidy):
    lines = ["k,x,y", *(f"{number},{usual}" for number in range(200))]
    for at, one, other in odd:
        lines[at] = f"{at},{one},{other}"
    text = end.join(lines) + end
    slow = Dialect(",", '"', tidy=tidy).split(text).lines[1:]
    good = [line for line in slow if len(line.cells) >= 3 >= line.extent() and not line.broken]
    slow = [line for line in slow if any(map(str.strip, line.cells))]
    result = read(text, text=True, tidy=tidy, header=1, delimiter=",")
    assert result.rows == [tuple(cell or None for cell in line.cells[:3]) for line in good]
    assert [reject.line for reject in result.rejects] == [line.number for line in slow if line not in good]


@pytest.mark.parametrize(
    "cells", ['"a, ""b""\nc"," d "', ' a , "b, c" ', '"a","b"', " a , b ", '5" nail, b', "a,b,", 'a,"b"']
)
@pytest.mark.parametrize("bad", ["0,a", '0,"a,b', "0,a,b,c,d"])
def test_only_odd_rows_reach_the_lenient_reader(small_blocks, monkeypatch, cells, bad):
    seen, row = [], Dialect.row
    monkeypatch.setattr(Dialect, "row", lambda *given, **more: seen.append(1) or row(*given, **more))
    text = "k,x,y\n" + "".join(f"{bad if n % 40 == 39 else f'{n},{cells}'}\n" for n in range(800))
    result = read(text, text=True, delimiter=",")
    assert (len(result.rows), len(result.rejects)) == (780, 20)
    assert len(seen) < 120


@settings(max_examples=300)
@given(
    texts=st.lists(st.text("0123456789.,-", min_size=1, max_size=9), min_size=1, max_size=3),
    mark=st.sampled_from([".", ",", ""]),
    kind=st.sampled_from([pa.int64(), pa.decimal128(38, 2)]),
)
def test_the_fast_number_paths_agree_with_the_parser(texts, mark, kind):
    for text, value in zip(texts, to_numbers(pa.array(texts), kind, mark, "", declared=True).to_pylist(), strict=True):
        number = parse_number(text)
        expected = number.value(mark) if number else None
        if expected is not None and expected != round(expected, getattr(kind, "scale", 0)):
            expected = None
        assert value == expected


@settings(max_examples=500)
@given(
    texts=st.lists(st.none() | st.from_regex(r"-?[0-9]{1,13}(\.[0-9]{1,9})?", fullmatch=True), max_size=4),
    kind=st.sampled_from([pa.decimal128(*shape) for shape in [(38, 2), (38, 4), (38, 9), (38, 18), (5, 2), (15, 0)]]),
    skipped=st.integers(0, 1),
)
@example(texts=["0.1", "0.29", None, "-1.15", "99999999999.999"], kind=pa.decimal128(38, 4), skipped=0)
@example(texts=["999999999999999", "123456789012.34"], kind=pa.decimal128(38, 9), skipped=0)
@example(texts=["1.0000000000001", "2"], kind=pa.decimal128(38, 4), skipped=0)
@example(texts=["999.99", "1000"], kind=pa.decimal128(5, 2), skipped=0)
def test_a_decimal_is_exact_or_missing(texts, kind, skipped):
    def exact(text):
        value = Decimal(text)
        units = value.scaleb(kind.scale)
        return value if units == int(units) and abs(units) < 10**kind.precision else None

    found = to_numbers(pa.array(texts, pa.string())[skipped:], kind, ".", "", declared=True)
    found.validate(full=True)
    assert found.to_pylist() == [text and exact(text) for text in texts[skipped:]]


@settings(max_examples=300)
@given(
    content=st.text('a1,;.\t"\n\r #:-{}[]é\0', max_size=60).map(str.encode) | st.binary(max_size=40),
    name=st.sampled_from(["data.csv", "data.csv", "data.json", "data.jsonl"]),
    header=st.sampled_from([None, None, False, 2]),
)
def test_any_bytes_give_rows_or_a_clear_error(content, name, header):
    with suppress(DataError):
        assert len(set(read(content, name, header=header).names)) == len(read(content, name, header=header).names)
