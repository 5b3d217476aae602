"""Stories of a dimension, told load by load. Each runs on DuckDB and on Spark."""

from datetime import UTC, date, datetime, timedelta, timezone
from itertools import pairwise

import pyarrow as pa
import pytest

from pilake.errors import ConfigError, DataError

TEXT = pa.string()
SELLER = [("id", pa.int64()), ("area", TEXT), ("phone", TEXT), ("hired", TEXT)]
DATED = [*SELLER, ("day", pa.date32())]
HYBRID = {"write": "history", "key": ["id"], "track": ["area"], "ignore": ["hired"]}
BY_DATA = {**HYBRID, "as_of": "day", "incremental": True}
OTHERS = [(8, "x", "x", "x"), (9, "y", "y", "y")]


def versions(story, key=1):
    return story.project.sql(f"FROM silver.t WHERE id = {key} ORDER BY _version")


def spans(story, key=1, columns="area"):
    """(values, first day, day after the last) of each version."""
    return story.rows(f"{columns}, day(_valid_from), day(_valid_to)", f"silver.t WHERE id = {key}", "_version")


def day(number):
    return date(2024, 1, number)


def test_a_tracked_change_closes_a_version_and_opens_the_next_at_the_same_instant(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "111", "2020"))
    (before,) = versions(story)
    story.load((1, "south", "111", "2020"))
    old, new = versions(story)
    assert old == {**before, "_valid_to": new["_valid_from"], "_is_current": False}
    assert (new["area"], new["_version"], new["_valid_to"], new["_is_current"]) == ("south", 2, None, True)
    assert new["_valid_from"] > old["_valid_from"]
    assert new["_sk"] != old["_sk"]
    assert story.version == 1


def test_a_type_1_change_reaches_every_version_and_never_moves_an_end_date(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "111", "2020"))
    story.load((1, "south", "111", "2020"))
    before = versions(story)
    story.load((1, "south", None, "1999"))
    after = versions(story)
    assert after == [{**row, "phone": None, "_updated_at": after[0]["_updated_at"]} for row in before]
    assert after[0]["_updated_at"] > before[1]["_valid_from"]

    story.load((1, "east", "333", "1999"))  # both kinds at once
    last = versions(story)
    assert [(row["area"], row["phone"], row["hired"]) for row in last] == [
        (a, "333", "2020") for a in ("north", "south", "east")
    ]
    assert [row["_valid_from"] for row in last[:2]] == [row["_valid_from"] for row in before]
    assert all(old["_valid_to"] == new["_valid_from"] for old, new in pairwise(last))


def test_null_to_a_value_and_back_each_add_one_version_and_the_same_input_writes_nothing(story):
    story.declare(SELLER, "SELECT * FROM bronze.src", **HYBRID)
    for number, area in enumerate((None, "north", None)):
        story.load((1, area, None, str(number)))
    version = story.version
    assert not story.load((1, None, None, "another file, so another _load_id")).changed
    assert ([row["area"] for row in versions(story)], story.version) == ([None, "north", None], version)


def test_a_deleted_key_is_closed_once_and_returns_after_a_gap(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "111", "2020"), *OTHERS)
    assert story.load(*OTHERS).counts == {"keys deleted": 1}
    closed = versions(story)
    assert not story.load(*reversed(OTHERS)).changed
    story.load((1, "north", "111", "2021"), *OTHERS)
    old, new = versions(story)
    assert [old] == closed
    assert old["_valid_from"] < old["_valid_to"] < new["_valid_from"]
    assert (old["_is_current"], new["_is_current"], new["hired"]) == (False, True, "2020")


def test_keep_leaves_an_absent_key_and_purge_removes_all_its_versions(story):
    story.declare(SELLER, **HYBRID, deletes="keep")
    story.load((1, "north", "1", "1"), *OTHERS)
    story.load((1, "south", "1", "1"))
    assert story.rows("id, _is_current") == [(1, False), (1, True), (8, True), (9, True)]
    given = story.rows("_sk")
    story.declare(SELLER, **HYBRID, deletes="purge")
    story.load(*OTHERS)
    assert versions(story) == []
    story.load((1, "south", "1", "1"), *OTHERS)
    assert (versions(story)[0]["_sk"],) not in given


def test_an_incremental_input_deletes_only_by_its_condition(story):
    story.declare(SELLER, **HYBRID, incremental=True, deleted_when="phone = 'gone'")
    story.load((1, "north", "1", "1"), *OTHERS)
    story.load((2, "south", "2", "2"))
    story.load((1, None, "gone", None), (5, None, "gone", None))
    assert story.rows("id, phone, _is_current") == [(1, "1", False), (2, "2", True), (8, "x", True), (9, "y", True)]


def test_an_empty_load_or_too_many_deletes_stop_and_name_the_override(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "1", "1"), *OTHERS)
    with pytest.raises(DataError, match=r"load is empty.*--allow-deletes.*max_deletes"):
        story.load()
    with pytest.raises(DataError, match=r"delete 2 of 3 current keys.*--allow-deletes"):
        story.load((1, "south", "1", "1"))
    assert story.version == 0
    story.load((1, "south", "1", "1"), allow_deletes=True)
    assert story.rows("id", "silver.t WHERE _is_current") == [(1,)]


def test_a_rejected_row_is_not_a_deleted_key(story):
    story.declare(SELLER, **HYBRID, checks=[{"not_null": "area", "on_fail": "reject"}])
    story.load((1, "north", "1", "1"), *OTHERS)
    story.load((1, None, "1", "1"), *OTHERS)
    assert [(row["area"], row["_is_current"]) for row in versions(story)] == [("north", True)]


def test_conflicting_duplicates_and_null_keys_stop_and_the_corrected_load_succeeds(story):
    story.declare(SELLER, **{**HYBRID, "key": ["id", "phone"]})
    story.load((1, "north", "1", "1"), (1, "north", "1", "1"))
    with pytest.raises(DataError, match="duplicate rows that differ"):
        story.load((1, "south", "1", "1"), (1, "east", "1", "1"))
    with pytest.raises(DataError, match="phone is NULL"):
        story.load((1, "south", "1", "1"), (1, "south", None, "1"))
    assert story.version == 0
    story.load((1, "south", "1", "1"))
    assert [row["area"] for row in versions(story)] == ["north", "south"]


def test_new_columns_are_added_without_false_versions(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "1", "1"), (2, "south", "2", "2"))
    sql = "SELECT id, area, phone, hired, CASE WHEN id = 1 THEN 'gold' END AS tier"
    sql += ", 'm' AS mail, 'f' AS firsts FROM bronze.src"
    story.declare(SELLER, sql, **{**HYBRID, "track": ["area", "tier"], "ignore": ["hired", "firsts"]})
    story.load((1, "north", "1", "1"), (2, "south", "2", "2"))
    assert story.rows("id, _version, tier, mail, firsts") == [
        (1, 1, None, "m", "f"),
        (1, 2, "gold", "m", "f"),
        (2, 1, None, "m", "f"),
    ]


def test_another_key_is_refused(story):
    story.declare(SELLER, **HYBRID)
    story.load((1, "north", "1", "1"))
    story.declare(SELLER, **{**HYBRID, "key": ["phone"]})
    with pytest.raises(ConfigError, match=r"pilake rebuild silver\.t"):
        story.load((1, "north", "1", "1"))


def test_a_late_row_splits_a_version_and_no_surrogate_key_changes(story):
    story.declare(DATED, **BY_DATA)
    story.load((1, "A", "second", "second", day(2)), (1, "A", "last", "last", day(4)))
    (only,) = versions(story)
    story.load((1, "B", "third", "third", day(3)))
    story.load((1, "A", "first", "first", day(1)))
    assert spans(story, columns="area, phone, hired") == [
        ("A", "last", "first", 1, 3),
        ("B", "last", "first", 3, 4),
        ("A", "last", "first", 4, None),
    ]
    assert [(row["_sk"] == only["_sk"], row["_version"]) for row in versions(story)] == [
        (True, 1),
        (False, 2),
        (False, 3),
    ]
    assert not story.load((1, "B", "third", "third", day(3))).changed


def test_mixed_time_zones_are_ordered_in_utc(story):
    story.declare([*SELLER, ("day", pa.timestamp("us", "UTC"))], **BY_DATA)
    recife, tokyo = timezone(timedelta(hours=-3)), timezone(timedelta(hours=9))
    story.load((1, "later", "", "", datetime(2024, 1, 1, 22, tzinfo=recife)))
    story.load((1, "earlier", "", "", datetime(2024, 1, 2, 9, tzinfo=tokyo)))
    midnight = datetime(2024, 1, 2, tzinfo=UTC)
    one = midnight + timedelta(hours=1)
    assert story.rows("area, _valid_from, _valid_to") == [("earlier", midnight, one), ("later", one, None)]


def test_two_values_at_one_instant_never_make_an_empty_version(story):
    story.declare(DATED, **BY_DATA)
    story.load((1, "A", "", "", day(1)))
    with pytest.raises(DataError, match="restate: true"):
        story.load((1, "B", "", "", day(1)))
    story.declare(DATED, **BY_DATA, restate=True)
    story.project.run("story")
    assert spans(story) == [("B", 1, None)]


def test_a_dated_delete_may_arrive_before_its_row(story):
    story.declare(DATED, **BY_DATA, deleted_when="area IS NULL")
    story.load((1, None, None, None, day(3)), (1, "A", "", "", day(5)))
    story.load((1, "A", "", "", day(1)))
    assert spans(story) == [("A", 1, 3), ("A", 5, None)]


def test_full_snapshots_may_arrive_in_any_order(story):
    story.declare(DATED, **HYBRID, as_of="day")
    for number, present in ((3, True), (4, False), (1, True), (2, False)):
        story.load(*[(*row, day(number)) for row in OTHERS + [(1, "A", "", "")] * present])
    assert spans(story) == [("A", 1, 2), ("A", 3, 4)]
    assert spans(story, 8) == [("x", 1, None)]


def test_a_row_restored_with_its_old_date_returns(story):
    story.declare(DATED, **HYBRID, as_of="day")
    row = (1, "A", "", "", day(1))
    story.load(row, (*OTHERS[0], day(1)), (*OTHERS[1], day(2)))
    story.load((*OTHERS[0], day(1)), (*OTHERS[1], day(5)))
    story.load(row, (*OTHERS[0], day(1)), (*OTHERS[1], day(7)))
    assert spans(story) == [("A", 1, 5), ("A", 7, None)]
    assert not story.load((*OTHERS[0], day(1)), (*OTHERS[1], day(7)), row).changed
