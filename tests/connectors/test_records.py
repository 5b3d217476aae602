"""No value of a record is lost, whatever came before it."""

import json
import math
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilake.errors import DataError
from pilake.lake.types import wider
from pilake.sources.jsontext import MAX_NESTING, parse_json, to_json
from pilake.sources.records import MAX_FIELDS, Records

numbers = st.one_of(
    st.integers(),
    st.sampled_from([2**53 + 1, 2**63, -(2**63), 10**38, Decimal("1e400"), Decimal("1e-400"), Decimal("0e-50")]),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.decimals(-1000, 1000, places=2),
    st.floats(),
)
scalars = st.one_of(st.none(), st.booleans(), numbers, st.text(max_size=4), st.sampled_from(["007", "12", "1.50"]))
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner), max_leaves=4
)
records = st.fixed_dictionaries({}, optional={"any": values, "number": numbers, "integer": st.integers()})


def comparable(value):
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return Decimal(repr(value)) if math.isfinite(value) else json.dumps(value)
    return ("bool", value) if isinstance(value, bool) else value


def same(given, kept):
    """A text column holds other values as JSON, and a number column takes text that is a number."""
    if comparable(given) == comparable(kept):
        return True
    if isinstance(given, str):
        return comparable(json.loads(given, parse_float=Decimal)) == comparable(kept)
    return comparable(given) == comparable(json.loads(kept, parse_float=Decimal))


@given(st.lists(st.lists(records, max_size=5), max_size=4))
def test_every_value_is_in_its_column_or_rescued(batches):
    converter, types = Records({}), {}
    for batch in batches:
        rows = converter.rows(batch)
        rows.data.validate(full=True)
        assert rows.data.num_rows == len(batch)
        for column in rows.data.schema:
            before = types.get(column.name, column.type)
            assert column.type in (before, wider(before, column.type))
            types[column.name] = column.type
        rescued = [None] * len(batch) if rows.rescued is None else rows.rescued.to_pylist()
        for position, record in enumerate(batch):
            aside = json.loads(rescued[position] or "{}", parse_float=Decimal)
            for name, value in record.items():
                cell = rows.data[name][position].as_py() if name in rows.data.column_names else None
                assert cell is None or name not in aside
                assert same(value, aside.get(name, cell))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("9007199254740993", pa.int64()),
        ("1, 18446744073709551616", pa.decimal128(38, 0)),
        ("1, 19.90, 12345678901234567890.12", pa.decimal128(38, 9)),
        ("-23.550519900000001234", pa.decimal128(38, 18)),
        ("0.30000000000000004, 1e-12", pa.float64()),
        ("1.5, NaN", pa.float64()),
        ('1, "n/a"', pa.string()),
        ('"007"', pa.string()),
        ("true, null", pa.bool_()),
        ('[{"a": 1}]', pa.string()),
    ],
)
def test_a_new_field_gets_a_type_that_holds_every_value(text, kind):
    rows = Records({}).rows(parse_json(f"[{text}]"))
    assert (rows.data.schema.field("value").type, rows.rescued) == (kind, None)


def test_a_rescued_decimal_is_quoted_if_a_query_would_round_it():
    rows = Records({}, {"value": pa.int64()}, declared=True).rows(parse_json("[1.5, 12345678901234567890.12]"))
    assert rows.rescued.to_pylist() == ['{"value":1.5}', '{"value":"12345678901234567890.12"}']


def test_a_field_with_no_value_waits_for_one():
    converter = Records({})
    assert converter.rows([{"a": None, "b": None}]).data.shape == (1, 0)
    assert converter.rows([{"a": 1}]).data.schema.types == [pa.int64()]
    assert next(converter.finish()).data.schema == pa.schema([("a", pa.int64()), ("b", pa.string())])


def test_a_respelt_field_takes_the_stored_type_and_a_different_field_does_not():
    rows = Records({"Preço": pa.int64(), "_id": pa.string()}).rows([{"preco": "n/a", "_id": "x", "id": 5}])
    assert rows.data.to_pylist() == [{"preco": None, "_id": "x", "id": 5}]
    assert rows.rescued.to_pylist() == ['{"preco":"n/a"}']


def test_fields_past_the_limit_and_broken_text_are_rescued():
    rows = Records({}).rows([{"\ud800": 1, "half": "\udc00", **{f"f{n}": n for n in range(MAX_FIELDS)}}])
    assert rows.data.num_columns == MAX_FIELDS
    assert json.loads(rows.rescued[0].as_py()) == {"\ud800": 1, "half": "\udc00", f"f{MAX_FIELDS - 1}": MAX_FIELDS - 1}


def test_nesting_has_a_limit():
    assert len(to_json(parse_json("[" * MAX_NESTING + "]" * MAX_NESTING))) == 2 * MAX_NESTING
    for depth in (MAX_NESTING + 1, 100_000):
        with pytest.raises(DataError, match="nested"):
            to_json(parse_json("[" * depth + "]" * depth))
