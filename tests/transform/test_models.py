"""Random load sequences, compared with plain-Python models."""

import csv
import random
import re
import tempfile
from contextlib import contextmanager
from datetime import UTC, date, datetime
from itertools import groupby, pairwise

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import Engine
from tests.support.project import Project
from tests.support.tools import sample
from tests.transform.conftest import Story

TEXT = pa.string()
ROW = [("id", pa.int64()), ("area", TEXT), ("phone", TEXT), ("hired", TEXT)]
HYBRID = {"write": "history", "key": ["id"], "track": ["area"], "ignore": ["hired"], "max_deletes": 1}
VALUE = st.sampled_from([None, "a", "b"])
VALUES = st.tuples(VALUE, VALUE, VALUE)
LOADS = st.lists(st.dictionaries(st.integers(1, 3), VALUES), min_size=2, max_size=5)
DELETES = st.sampled_from(["close", "keep", "purge"])

BOTH = """
    SELECT id, starts, territory, quota
    FROM (SELECT id, starts FROM bronze.territory UNION SELECT id, starts FROM bronze.quota)
    ASOF LEFT JOIN bronze.territory t USING (id, starts) ASOF LEFT JOIN bronze.quota q USING (id, starts)"""

pytestmark = pytest.mark.slow


@contextmanager
def new_story():
    with tempfile.TemporaryDirectory() as folder:
        yield Story(Engine("duckdb", Project(folder)))


def assert_sound(story):
    rows = story.project.sql("FROM silver.t ORDER BY id, _version")
    assert len({row["_sk"] for row in rows}) == len(rows)
    for _, group in groupby(rows, lambda row: row["id"]):
        versions = list(group)
        assert [row["_version"] for row in versions] == list(range(1, len(versions) + 1))
        assert all(row["_is_current"] == (row["_valid_to"] is None) for row in versions)
        assert all(row["_is_current"] or row["_valid_from"] < row["_valid_to"] for row in versions)
        assert all(old["_valid_to"] and old["_valid_to"] <= new["_valid_from"] for old, new in pairwise(versions))


@settings(max_examples=6)
@given(LOADS)
def test_upsert_is_a_dictionary(loads):
    with new_story() as story:
        story.declare(ROW, incremental=True, write="upsert", key=["id"])
        model = {}
        for load in loads:
            story.load(*[(key, *values) for key, values in load.items()])
            model |= load
        assert story.rows() == [(key, *model[key]) for key in sorted(model)]


def apply_run(model, load, deletes):
    for key, (area, phone, hired) in load.items():
        versions = model.setdefault(key, [])
        if not versions or not versions[-1]["open"] or versions[-1]["area"] != area:
            versions.append({"area": area, "hired": versions[0]["hired"] if versions else hired})
        for version in versions:
            version.update(phone=phone, open=version is versions[-1])
    for key in set(model) - set(load):
        if deletes == "purge":
            del model[key]
        elif deletes == "close":
            model[key][-1]["open"] = False


@settings(max_examples=12)
@given(LOADS, DELETES)
def test_history_by_run_matches_its_model(loads, deletes):
    with new_story() as story:
        story.declare(ROW, **HYBRID, deletes=deletes)
        model, identities = {}, {}
        for load in loads:
            story.load(*[(key, *values) for key, values in load.items()])
            apply_run(model, load, deletes)
            for key, *identity in story.rows("_sk, id, _version, _valid_from"):
                assert identities.setdefault(key, identity) == identity
        expected = [(key, v["area"], v["phone"], v["hired"], v["open"]) for key in sorted(model) for v in model[key]]
        assert story.rows("id, area, phone, hired, _is_current", order="id, _version") == expected
        assert_sound(story)
        assert not story.project.run("story")["silver.t"].changed


def dated_model(observations, deletes):
    expected = []
    for key in sorted({key for key, _ in observations}):
        own = sorted((day, values) for (other, day), values in observations.items() if other == key)
        if deletes == "keep":
            own = [(day, values) for day, values in own if values]
        elif deletes == "purge":
            cut = max((day for day, values in own if not values), default=0)
            own = [(day, values) for day, values in own if day > cut]
        live = [values for _, values in own if values]
        turns = [next(group) for _, group in groupby(own, lambda seen: seen[1] and seen[1][:1])]
        for (start, values), (end, _) in pairwise([*turns, (None, None)]):
            if values:
                expected.append((key, values[0], live[-1][1], live[0][2], start, end))
    return expected


@settings(max_examples=12)
@given(
    st.dictionaries(
        st.tuples(st.integers(1, 2), st.integers(1, 7)), st.one_of(VALUES, VALUES, VALUES, st.none()), min_size=4
    ),
    DELETES,
    st.randoms(use_true_random=True),
)
def test_history_by_data_matches_its_model_in_any_order(observations, deletes, chance):
    rows = [
        (key, *(values or [None] * 3), date(2024, 1, day), not values) for (key, day), values in observations.items()
    ]
    rows += chance.choices(rows, k=2)
    chance.shuffle(rows)
    with new_story() as story:
        schema = [*ROW, ("day", pa.date32()), ("gone", pa.bool_())]
        story.declare(schema, **HYBRID, deletes=deletes, as_of="day", deleted_when="gone", incremental=True)
        for start in range(3):
            story.load(*rows[start::3])
        columns = "id, area, phone, hired, day(_valid_from), day(_valid_to)"
        assert story.rows(columns, order="id, _version") == dated_model(observations, deletes)
        assert_sound(story)
        assert not story.load(*rows).changed


def test_adventureworks_replayed_in_order_and_shuffled_gives_one_dimension(tmp_path):
    files = {
        "territory": ("SalesTerritoryHistory.csv", "id territory starts ends guid modified"),
        "quota": ("SalesPersonQuotaHistory.csv", "id starts quota guid modified"),
    }
    dimensions = []
    for seed in (None, 1, 2):
        project = Project(tmp_path / str(seed))
        pipeline, lines = {"bronze": {}, "silver": {}}, {}
        for name, (file, columns) in files.items():
            kinds = {"id": "integer", "territory": "integer", "quota": "decimal(19,4)", "starts": "timestamp"}
            pipeline["bronze"][name] = {
                "source": "file",
                "path": f"{name}/*.csv",
                "mode": "incremental",
                "header": False,
                "columns": {column: kinds.get(column, "text") for column in columns.split()},
            }
            sql = f"SELECT id, {name}, starts FROM bronze.{name}"
            pipeline["silver"][name] = {
                "sql": sql,
                "incremental": True,
                "write": "history",
                "key": "id",
                "as_of": "starts",
            }
            lines[name] = sample("adventureworks", file).read_text().splitlines(keepends=True)
            if seed:
                random.Random(seed).shuffle(lines[name])
            else:
                lines[name].sort(key=lambda line: re.search(r"\d{4}-\d\d-\d\d", line)[0])
        pipeline["silver"]["seller"] = {
            "sql": BOTH,
            "write": "history",
            "key": "id",
            "as_of": "starts",
            "restate": True,
        }
        project.pipeline("replay", pipeline)
        for part in range(4):
            for name, all_lines in lines.items():
                size = len(all_lines) // 4 + 1
                project.write(f"{name}/{part}.csv", "".join(all_lines[part * size : (part + 1) * size]))
            project.run("replay")
        dimensions.append(
            [
                project.rows(f"SELECT * EXCLUDE (_sk, _updated_at) FROM silver.{name} ORDER BY ALL")
                for name in pipeline["silver"]
            ]
        )
    assert dimensions[0] == dimensions[1] == dimensions[2]

    moves = project.rows(
        "SELECT old.id, old.territory, new.territory, new._valid_from FROM silver.territory old "
        "JOIN silver.territory new ON new.id = old.id AND new._valid_from = old._valid_to ORDER BY 1"
    )
    november, may = datetime(2023, 11, 30, tzinfo=UTC), datetime(2023, 5, 30, tzinfo=UTC)
    assert moves == [(275, 2, 3, november), (277, 3, 2, november), (282, 6, 10, may)]
    with sample("adventureworks", files["quota"][0]).open() as file:
        quotas = sorted(row[:3] for row in csv.reader(file, delimiter="\t"))
    assert len(dimensions[0][1]) == len(list(groupby(quotas, lambda row: (row[0], row[2]))))
