"""Writes and reads touch the files that a change or a filter concerns, and give what touching them all would."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from pilake.lake.types import TIMESTAMP
from pilake.upkeep.maintain import maintain
from tests.support.engines import parquet

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
# For each type, the key with a number. Several share a millisecond, or a double.
KEYS = {
    "integer": (pa.int64(), lambda n: 2**53 + n),
    "date": (pa.date32(), lambda n: date(2024, 1, 1) + timedelta(days=n)),
    "timestamp": (TIMESTAMP, lambda n: NOON + timedelta(microseconds=137 * n)),
    "decimal": (pa.decimal128(9, 2), lambda n: Decimal(n - 20) / 100),
    "wide decimal": (pa.decimal128(38, 10), lambda n: 10**10 + Decimal(n) / 10**10),
    "text": (pa.string(), lambda n: f"k{n}"),
}
SOURCE = {"source": "file", "path": "in/*.parquet", "mode": "incremental"}


@pytest.fixture
def tiny_files(monkeypatch):
    """Each file has five rows at most."""
    monkeypatch.setattr("pilake.lake.session.BATCH_ROWS", 5)
    monkeypatch.setattr("pilake.lake.parquet.PATCHED_FILE_BYTES", 1)
    monkeypatch.setattr("pilake.lake.parquet.PATCHED_GROUP_BYTES", 1)
    monkeypatch.setattr("pilake.writes.target.TINY_BYTES", 0)
    monkeypatch.setattr("pilake.writes.clustering.MOST_KEYS", 6)


def declare(project, **keys):
    table = {"sql": "SELECT k, v FROM bronze.t", "incremental": True, **keys}
    project.pipeline("p", {"bronze": {"t": SOURCE}, "silver": {"t": table}})


def load(project, number, schema, rows):
    project.write(f"in/{number:03}.parquet", parquet(rows, schema))
    project.run("p")


def forget_statistics(project):
    """Leave the log as an earlier release wrote it: bounds for whole numbers and dates, and no null counts."""
    for path in (project.root / "lake/02_silver/t/_delta_log").glob("*.json"):
        actions = list(map(json.loads, path.read_text().splitlines()))
        for added in (action["add"] for action in actions if "add" in action):
            rows = json.loads(added["stats"])["numRecords"]
            added["stats"] = json.dumps({"numRecords": rows, "minValues": {}, "maxValues": {}})
        path.write_text("\n".join(map(json.dumps, actions)))


def stories():
    quick = [("timestamp", "upsert"), ("wide decimal", "upsert"), ("decimal", "replace"), ("integer", "history")]
    for kind in KEYS:
        for write in ("upsert", "replace", "history"):
            yield pytest.param(kind, write, marks=[] if (kind, write) in quick else [pytest.mark.long])


@pytest.mark.parametrize(("kind", "write"), list(stories()))
def test_a_table_that_skips_files_holds_what_a_dictionary_would(project, tiny_files, kind, write):
    chance, (arrow_type, key) = random.Random(kind + write), KEYS[kind]
    schema, model = pa.schema([("k", arrow_type), ("v", pa.int64())]), {}
    declare(project, write=write, **{"by" if write == "replace" else "key": "k"})
    for turn in range(6):
        numbers = chance.sample(range(40), chance.choice([1, 3, 9]) if turn else 25)
        if turn == 2:
            forget_statistics(project)
        if turn == 3 and write != "history":  # delta-rs cuts its bounds to milliseconds and doubles.
            theirs = pa.table([[key(41), key(42)], [0, 0]], schema=schema)
            write_deltalake(project.lake.uri("silver.t"), theirs, mode="append")
            model[key(41)], numbers = 0, [42]
        if turn == 4:
            assert not [done for done in maintain(project.workspace, timedelta(0)) if done.error]
        model |= {key(number): turn for number in numbers}
        load(project, turn, schema, [(key(number), turn) for number in numbers])
        current = "WHERE _is_current" if write == "history" else ""
        assert project.rows(f"SELECT k, v FROM silver.t {current} ORDER BY k") == sorted(model.items())


@pytest.mark.parametrize("kind", ["integer", "timestamp", "decimal"])
def test_an_upsert_opens_and_rewrites_only_the_files_of_its_keys(project, tiny_files, kind):
    arrow_type, key = KEYS[kind]
    schema = pa.schema([("k", arrow_type), ("v", pa.int64())])
    declare(project, write="upsert", key="k")
    load(project, 0, schema, [(key(100 * number), 0) for number in random.Random(1).sample(range(30), 30)])
    before = project.lake.require("silver.t")
    first, *between, last = before.files
    assert len(between) == 4
    for file in between:
        project.lake.store.put(before.key(file), b"A run that opens this file fails.")

    load(project, 1, schema, [(key(0), 1), (key(2900), 1)])

    after = project.lake.require("silver.t").files
    assert set(before.files) - set(after) == {first, last}
    assert [file.rows for file in after if file not in between] == [4, 4, 2]


def test_dates_come_first_in_the_order_of_a_key_and_text_has_no_part_in_it(project, tiny_files):
    sql = "SELECT 's' || n % 2 AS shop, n % 5 AS item, DATE '2024-01-01' + (n % 3)::INT AS day FROM range(30) t(n)"
    project.pipeline("p", {"silver": {"t": {"sql": sql, "write": "upsert", "key": ["shop", "item", "day"]}}})
    project.run("p")
    days = [[end.day for end in file.bounds["day"]] for file in project.lake.require("silver.t").files]
    assert days == [[1, 1], [1, 1], [2, 2], [2, 2], [3, 3], [3, 3]]


@pytest.mark.parametrize("column", ["v", "file_row_number"])
def test_a_filter_on_keyed_bronze_never_shows_an_outdated_row(project, column):
    chance, model, keyless = random.Random(7), {}, []
    schema = pa.schema([("a", pa.int64()), ("b", pa.string()), (column, pa.int64())])
    project.pipeline("p", {"bronze": {"t": {**SOURCE, "key": ["a", "b"]}}})
    for turn in range(4):
        rows = [(chance.randrange(6), chance.choice(["x", "y", None]), chance.randrange(4)) for _ in range(12)]
        model |= {row[:2]: row for row in rows if row[1]}
        keyless += [row for row in rows if not row[1]]
        load(project, turn, schema, rows)
    for place, name, value in [(0, "a", 1), (1, "b", "x"), *((2, column, value) for value in range(4))]:
        found = project.rows(f"SELECT a, b, {column} FROM bronze.t WHERE {name} = {value!r}")
        expected = [row for row in (*model.values(), *keyless) if row[place] == value]
        assert sorted(found, key=str) == sorted(expected, key=str)


def test_an_outdated_value_fails_no_cast_and_a_copied_row_is_shown_once(project):
    schema = pa.schema([("k", pa.int64()), ("v", pa.string())])
    project.pipeline("p", {"bronze": {"t": {**SOURCE, "key": "k"}}})
    load(project, 0, schema, [(1, "seven"), (2, "5")])
    load(project, 1, schema, [(1, "7")])
    uri = project.lake.uri("bronze.t")
    write_deltalake(uri, DeltaTable(uri).to_pyarrow_dataset().to_table(), mode="append")
    assert project.rows("SELECT k, v FROM bronze.t WHERE v::INT > 1 ORDER BY k") == [(1, "7"), (2, "5")]
