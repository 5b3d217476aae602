"""Numbers, dates and codes."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.files.reading import read


def column(values, name="x", delimiter="|", **options):
    return read(f"k{delimiter}{name}\n" + "".join(f'r{delimiter}"{value}"\n' for value in values), **options)


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["1.234,56", ",8", "-0,5", "1.000"], "1234.56 0.8 -0.5 1000"),
        (["1,234.56", ".8", "1,000"], "1234.56 0.8 1000"),
        (["R$ 1.402,37", "R$\xa07,33", "-R$ 2,00", "R$ -3,00", "(R$ 4,00)", "5,00"], "1402.37 7.33 -2 -3 -4 5"),
        (["R$ 1.500", "R$ 20"], "1500 20"),
        (["1 234,5", "1\xa0000", "7,5-", "\u22122"], "1234.5 1000 -7.5 -2"),
        (["1.234.567", "1.000"], "1234567 1000"),
        (["0.125", "1.250"], "0.125 1.25"),
        (["1,5E+03", "2E-02"], "1500 0.02"),
        (["14.22%", "7 %"], "14.22 7"),
        (["9007199254740993", "-9007199254740993"], "9007199254740993 -9007199254740993"),
        (["12345678901234567890", "1"], "12345678901234567890 1"),
        (["1234567890.1234567891", "0.1"], "1234567890.1234567891 0.1"),
    ],
)
def test_numbers_are_exact(written, values):
    result = column(written)
    assert (result["x"], result.rescued) == ([Decimal(value) for value in values.split()], [])
    assert not pa.types.is_floating(result.table["x"].type)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("x", ["123", "007"]),
        ("CPF do cliente", ["12345678901", "98765432100"]),
        ("nrCnpj", ["11222333000181"]),
        ("x", ["12ABC34501DE35", "11222333000181", "11444777000161"]),
        ("x", ["52998224725", "11222333000181"]),
        ("cep", ["70040010", "30140071"]),
        ("x", ["+5561999990000", "+5511988880000"]),
        ("x", ["35240111222333000181550010000000011000000010"]),
        ("x", ["12E4", "13E5"]),
        ("x", ["0x1F", "0x20"]),
        ("x", [*map(str, range(536365, 536400)), "C536379"]),
        ("x", ["R$ 10,00", "US$ 5,00"]),
        ("x", ["(11)", "(61)"]),
        ("x", ["10.0.0.1", "192.168.100.200"]),
        ("x", ["NA", "null", "BR"]),
    ],
)
def test_codes_stay_text(name, written):
    assert column(written, name)[name] == written


def test_signs_among_numbers_are_null_and_kept():
    result = column(["1,5", "-", "...", "X", "#DIV/0!", "NULL", "n/a", ""])
    assert result["x"] == [Decimal("1.5"), *[None] * 7]
    assert result.rescued == [{"x": sign} for sign in ("-", "...", "X", "#DIV/0!")]
    assert column(["-9999", "3"], nulls=["-9999"])["x"] == [None, 3]


@pytest.mark.parametrize(
    ("written", "setting"),
    [
        (["1.234", "12"], "decimal"),
        (["1,234", "5,678"], "decimal"),
        (["1,5", "2.5"], "decimal"),
        (["01/02/2024", "03/04/2024"], "dates"),
        (["13/02/2024", "02/13/2024"], "dates"),
        (["13/02/65", "14/02/01"], "columns"),
    ],
)
def test_what_is_ambiguous_stays_text_and_the_warning_names_the_setting(written, setting):
    result = column(written)
    assert result["x"] == written
    assert f"`{setting}" in result.warnings


def test_settings_and_neighbours_settle_it():
    assert column(["1.234"], decimal=",")["x"] == [1234]
    assert column(["01/02/2024"], dates="month-first")["x"] == [date(2024, 1, 2)]
    assert read("a|b\n1.234|0,5\n")["a"] == [1234]
    assert read("a|b\n01/02/2024|02/28/2024\n")["a"] == [date(2024, 1, 2)]
    assert read("a;b\n-15.78;0,5\n").rows == [(Decimal("-15.78"), Decimal("0.5"))]


def test_custom_settles_it_with_a_warning():
    assert "`decimal: ','`" in column(["1.234"], delimiter=",").warnings
    assert column(["1.234"], delimiter=",")["x"] == [Decimal("1.234")]
    assert column(["5,499"], delimiter=";")["x"] == [Decimal("5.499")]
    result = column(["03/06/2022"], delimiter=";")
    assert (result["x"], "`dates: month-first`" in result.warnings) == ([date(2022, 6, 3)], True)


@pytest.mark.parametrize(
    "written",
    ["2024-01-31", "2024/01/31", "31/01/2024", "1/31/2024", "31.1.2024", "31/01/24", "31-Jan-2024", "Jan 31, 2024"],
)
def test_dates(written):
    assert column([written, "31 de março de 2024"])["x"] == [date(2024, 1, 31), date(2024, 3, 31)]


@pytest.mark.parametrize(
    "written",
    ["2024-01-31 14:05:00.0000000", "2024-01-31T11:05-03:00", "31/01/2024 14:05", "1/31/2024 2:05:00 PM"],
)
def test_instants(written):
    assert column([written, "2024-02-01"])["x"] == [
        datetime(2024, 1, 31, 14, 5, tzinfo=UTC),
        datetime(2024, 2, 1, tzinfo=UTC),
    ]


def test_a_time_zone_applies_to_times_that_name_none():
    for written in (["31/01/2024 11:05"], ["2024-01-31 11:05", "2024-01-31T14:05Z"]):
        assert set(column(written, timezone="America/Sao_Paulo")["x"]) == {datetime(2024, 1, 31, 14, 5, tzinfo=UTC)}


def test_an_impossible_date_is_rescued_and_not_rolled_over():
    result = column(["31/02/2024", *["28/02/2024"] * 9])
    assert (result["x"][0], result.rescued) == (None, [{"x": "31/02/2024"}])


def test_declared_types_take_more_spellings():
    assert column(["20240131", "31012024", "45322"], columns={"x": "date"})["x"] == [date(2024, 1, 31)] * 3
    assert column(["Sim", "NÃO", "1"], columns={"x": "boolean"})["x"] == [True, False, True]
    assert column(["007"], columns={"x": "integer"})["x"] == [7]
    assert column(["VERDADEIRO", "false"])["x"] == [True, False]
    assert "day numbers" in column(["45322"], "data").warnings


@pytest.mark.parametrize(
    ("kind", "misfits"),
    [
        (pa.int64(), ["007", "-01", "0x1F", "1.000", "-"]),
        (pa.decimal128(38, 4), ["1" * 50, "1.0E+40", "1.2.3", "5-5"]),
        (pa.date32(), ["0000-01-01", "01/02/2024"]),
        (pa.timestamp("us", "UTC"), ["0000-01-01 00:00:00", "2024-01-31 25:00:00"]),
        (pa.bool_(), ["2"]),
    ],
)
def test_a_value_that_a_stored_type_would_change_is_rescued(kind, misfits):
    for misfit in misfits:
        result = column([misfit], stored={"x": kind})
        assert (result["x"], result.rescued) == ([None], [{"x": misfit}])


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (pa.int64(), "1.5", Decimal("1.5")),
        (pa.int64(), "9223372036854775808", 2**63),
        (pa.decimal128(38, 4), "0.00001", Decimal("0.00001")),
        (pa.decimal128(38, 4), "1" * 35, None),
        (pa.decimal128(5, 2), "1234.5", Decimal("1234.5")),
        (pa.decimal128(5, 2), "1.2345", Decimal("1.2345")),
        (pa.date32(), "2024-01-31 10:00", datetime(2024, 1, 31, 10, tzinfo=UTC)),
    ],
)
def test_a_value_that_outgrows_a_stored_type_widens_it_if_a_type_holds_both(kind, text, value):
    result = column([text], stored={"x": kind})
    assert (result["x"], result.rescued) == ([value], [] if value else [{"x": text}])


def test_conventions_hold_when_a_later_file_is_too_small_to_tell():
    memory = {}
    first = read("n|day\n1.234,5|02/28/2024\n", memory=memory).table
    later = {"memory": memory, "stored": dict(zip(first.column_names, first.schema.types, strict=True))}
    assert read("n;day\n1.234;01/02/2024\n", **later).rows == [(1234, date(2024, 1, 2))]
    assert read("n|day\n0.5|2024-01-02\n1.234|\n", **later)["n"] == [Decimal("0.5"), Decimal("1.234")]
    slip = read("n|day\n1|13/01/2024\n" + "1|01/02/2024\n" * 9, **later)
    assert (slip["day"][1], slip.rescued) == (date(2024, 1, 2), [{"day": "13/01/2024"}])


def test_a_sorted_large_file_is_sampled_all_through():
    early, late = "1,01/02/2024,,12,some words to fill the row\n", "1.5,13/02/2024,7,012,some words to fill the row\n"
    result = read("n,day,sparse,code,text\n" + early * 230_000 + late * 30_000)
    assert result.table.slice(0, 1).to_pylist()[0]["day"] == date(2024, 2, 1)
    assert list(result.table.slice(259_999).to_pylist()[0].values())[:4] == [
        Decimal("1.5"),
        date(2024, 2, 13),
        7,
        "012",
    ]
    assert result.rescued == []


def test_a_misfit_past_the_sample_is_rescued(small_sample):
    result = read("a,b\n" + "1,x\n" * 500 + "007,y\n" + "2,x\n" * 500)
    assert (len(result.rows), result.rescued) == (1001, [{"a": "007"}])
    assert "do not fit column 'a'" in result.warnings
