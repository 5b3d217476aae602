"""The cursor alone, against a list of rows that grows while loads fail and resume."""

import json
from collections import Counter
from pathlib import Path
from unittest import mock

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.lake.report import Report
from pilake.pipeline.sources.sql import SqlSource
from pilake.sources.base import Checkpoint, Rows, SourceContext
from pilake.sources.cursor import Cursor

SCHEMA = pa.schema([("n", pa.int64()), ("note", pa.string())])


def events(rows, state, *, lookback=0, size=3, ordered=True):
    spec = SqlSource(source="sql", connection="c", table="t", mode="incremental", cursor="n", lookback=lookback)
    context = SourceContext(workspace=None, name="t", run_id="", scratch=Path(), report=Report("t"), state=state)
    cursor = Cursor(spec, context, ordered=ordered)
    placed = [row for row in rows if row[0] is not None]
    placed = sorted(placed, key=lambda row: row[0]) if ordered else placed
    for start in range(0, len(placed), size):
        batch = as_rows(sorted(placed[start : start + size], key=lambda row: row[0]))
        yield from cursor.add(batch, batch.data["n"].combine_chunks())
    yield cursor.add_blank(as_rows([row for row in rows if row[0] is None]))
    yield cursor.finish()


def as_rows(rows):
    return Rows(pa.Table.from_pylist([{"n": n, "note": note} for n, note in rows], SCHEMA))


def load(stream, state, commits=None):
    """The rows and the state that are durable if the load dies after this many checkpoints."""
    durable, pending = [], []
    for event in stream:
        if not isinstance(event, Checkpoint):
            pending += [tuple(row.values()) for row in event.data.to_pylist()]
        elif commits == 0:
            break
        else:
            durable, pending, commits = durable + pending, [], commits and commits - 1
            state = json.loads(json.dumps(event.state() if callable(event.state) else event.state))
    return durable, state


writes = st.lists(st.tuples(st.none() | st.integers(-3, 3), st.sampled_from([None, "", "a"])), max_size=8)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(writes, st.none() | st.integers(0, 3), st.integers(1, 5), st.randoms()), max_size=6),
    st.integers(0, 3),
    st.booleans(),
)
def test_every_row_arrives_exactly_once(rounds, lookback, ordered):
    source, lake, state, top = [], [], {}, 0
    for written, commits, size, random in rounds:
        source += [(None if step is None else top + max(step, -lookback), note) for step, note in written]
        top = max([top, *(n for n, _ in source if n is not None)])
        random.shuffle(source)
        rows, state = load(events(source, state, lookback=lookback, size=size, ordered=ordered), state, commits)
        lake += rows
    lake += load(events(source, state, lookback=lookback, ordered=ordered), state)[0]
    assert Counter(lake) == Counter(source)


def test_state_holds_only_the_window():
    rows = [(n // 10, str(n)) for n in range(5000)]
    _, state = load(events(rows, {}, lookback=2, size=700), {})
    assert state["seen"]["rows"] == 30
    assert len(json.dumps(state)) < 600


@given(st.lists(st.integers(0, 5), max_size=30), st.integers(0, 5), st.integers(0, 6), st.booleans())
def test_rows_that_are_too_many_to_remember_still_arrive_once(positions, lookback, commits, ordered):
    source = [(n, "a") for n in positions]
    with mock.patch("pilake.sources.cursor.MAX_REMEMBERED", 4):
        lake, state = load(events(source, {}, lookback=lookback, ordered=ordered), {}, commits)
        for later in ([], [(6, "a")], []):
            source += later
            rows, state = load(events(source, state, lookback=lookback, ordered=ordered), state)
            lake += rows
            assert state["seen"]["rows"] <= 4
    assert Counter(lake) == Counter(source)
