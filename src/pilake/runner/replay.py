"""Runs an incremental table's code over many loads at once, with the result that a run for each would have left."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from pilake.lake.quoting import listed
from pilake.lake.selection import Selection
from pilake.lake.selection_sql import turn
from pilake.writes.result import define_result
from pilake.writes.target import Target

Compute = Callable[[], AbstractContextManager[str]]  # Runs the code on the session's views, and gives SQL for its rows.


def replay(
    target: Target,
    views: Mapping[str, str],
    watermarks: Mapping[str, int] | None,
    compute: Compute,
    keep: Callable[[str], None] | None = None,
    *,
    selections: Mapping[str, Selection],
    load_by_load: bool = False,
) -> str:
    """SQL for the result of the earlier loads, as far as `keep` leaves it, and of the new ones.

    `views` are the incremental inputs with all their loads, and `watermarks` has the last load read of each. None means
    that all are earlier. If a key comes up twice, the loads are run one by one, and the latest wins as it did at first.
    `load_by_load` asks for that with the values of `by`.
    """
    session, spec = target.session, target.spec

    def result_of(number: int | None, *, earlier: bool) -> str:
        for name, rows in views.items():
            side = "true" if watermarks is None else f"_load_id {'<=' if earlier else '>'} {watermarks[name]}"
            own = "true" if number is None else f"{turn(selections[name])} = {number}"
            session.define(name, f"SELECT * FROM ({rows}) WHERE {side} AND {own}")
        with compute() as sql:
            result = define_result(session, sql)
        if earlier and keep:
            keep(result)
        return result

    results = [result_of(None, earlier=True)]
    names = spec.by if load_by_load and spec.by else [*spec.key, *filter(None, [spec.as_of])]
    key = target.columns(names, session.schema(results[0]).names, "by" if spec.by else "key")
    merged = load_by_load and target.merges_rows and len(views) == 1  # A total of several loads would hide the repeat.
    if key and (merged or target.repeated(results[0], key)):
        ids = " UNION ".join(f"SELECT DISTINCT {turn(selections[name])} FROM {name}" for name in views)
        loads = sorted(session.stream(ids).read_all()[0].to_pylist())
        results = [result_of(load, earlier=True) for load in loads] or results
    if watermarks and any(session.count(f"({views[name]}) WHERE _load_id > {watermarks[name]}") for name in views):
        results.append(result_of(None, earlier=False))
    every = " UNION ALL BY NAME ".join(f"SELECT *, {n} AS _turn FROM {name}" for n, name in enumerate(results))
    latest = f"QUALIFY _turn = max(_turn) OVER (PARTITION BY {listed(key)})" if key else ""
    return f"SELECT * EXCLUDE (_turn) FROM ({every}) {latest}"
