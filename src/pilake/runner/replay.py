"""Runs an incremental table's code over many loads at once, with the result that a run for each would have left."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from pilake.lake.quoting import listed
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
    load_by_load: bool = False,
) -> str:
    """SQL for the result of the earlier loads, as far as `keep` leaves it, and of the new ones.

    `views` are the incremental inputs with all their loads, and `watermarks` has the last load read of each. None means
    that all are earlier. If a key comes up twice, the loads are run one by one, and the latest wins as it did at first.
    `load_by_load` asks for that with the values of `by`.
    """
    session, spec = target.session, target.spec

    def result_of(condition: str, *, earlier: bool) -> str:
        for name, rows in views.items():
            side = "true" if watermarks is None else f"_load_id {'<=' if earlier else '>'} {watermarks[name]}"
            session.define(name, f"SELECT * FROM ({rows}) WHERE {side} AND {condition}")
        with compute() as sql:
            result = define_result(session, sql)
        if earlier and keep:
            keep(result)
        return result

    results = [result_of("true", earlier=True)]
    names = spec.by if load_by_load else [*spec.key, *filter(None, [spec.as_of])]
    key = target.columns(names, session.schema(results[0]).names, "by" if load_by_load else "key")
    if key and target.repeated(results[0], key):
        ids = " UNION ".join(f"SELECT DISTINCT _load_id FROM {name}" for name in views)
        loads = sorted(session.stream(ids).read_all()[0].to_pylist())
        results = [result_of(f"_load_id = {load}", earlier=True) for load in loads]
    if watermarks and any(session.count(f"({views[name]}) WHERE _load_id > {watermarks[name]}") for name in views):
        results.append(result_of("true", earlier=False))
    every = " UNION ALL BY NAME ".join(f"SELECT *, {turn} AS _turn FROM {name}" for turn, name in enumerate(results))
    latest = f"QUALIFY _turn = max(_turn) OVER (PARTITION BY {listed(key)})" if key else ""
    return f"SELECT * EXCLUDE (_turn) FROM ({every}) {latest}"
