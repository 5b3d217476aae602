"""Runs an incremental table's code over loads that it has read before, when consent has changed what they show."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from pilake.lake.quoting import listed
from pilake.writes.result import define_result
from pilake.writes.target import Target

Compute = Callable[[], AbstractContextManager[str]]  # runs the code on the session's views, and gives SQL for its rows


def replay(
    target: Target,
    views: Mapping[str, str],
    marks: Mapping[str, int] | None,
    compute: Compute,
    sift: Callable[[str], None] | None = None,
) -> str:
    """SQL for the result of the earlier loads, as far as `sift` keeps it, and of the new ones.

    `views` are the incremental inputs with all their loads, and `marks` the last load read of each. None means that
    all are earlier. If a key comes up twice, the loads are run one by one, and the latest wins as it did at first.
    """
    session, spec = target.session, target.spec
    turns: list[str] = []

    def turn(condition: str, *, earlier: bool) -> str:
        for name, rows in views.items():
            side = "true" if marks is None else f"_load_id {'<=' if earlier else '>'} {marks[name]}"
            session.define(name, f"SELECT * FROM ({rows}) WHERE {side} AND {condition}")
        table = f"_turn_{len(turns)}"
        with compute() as sql:
            define_result(session, sql, once=True)
            session.keep(table, "FROM _result")
            session.run("DROP VIEW _result")
        if earlier and sift:
            sift(table)
        turns.append(table)
        return table

    whole = turn("true", earlier=True)
    key = target.columns([*spec.key, *filter(None, [spec.as_of])], session.schema(whole).names, "key")
    if key and target.repeated(whole, key):
        ids = " UNION ".join(f"SELECT DISTINCT _load_id FROM {name}" for name in views)
        turns.clear()
        for load in sorted(session.stream(ids).read_all()[0].to_pylist()):
            turn(f"_load_id = {load}", earlier=True)
    if marks is not None and any(session.count(f"({views[name]}) WHERE _load_id > {marks[name]}") for name in views):
        turn("true", earlier=False)
    every = " UNION ALL BY NAME ".join(f"SELECT *, {number} AS _turn FROM {name}" for number, name in enumerate(turns))
    latest = f"QUALIFY _turn = max(_turn) OVER (PARTITION BY {listed(key)})" if key else ""
    return f"SELECT * EXCLUDE (_turn) FROM ({every}) {latest}"
