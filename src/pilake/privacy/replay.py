"""Runs an incremental table's code over loads that it has read before, when consent has changed what they show."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from pilake.errors import DataError
from pilake.lake.quoting import identifier, listed
from pilake.pipeline.ownership import Ownership
from pilake.privacy.keys import Key
from pilake.privacy.patching import Chooser, keep_people
from pilake.writes.result import define_result
from pilake.writes.target import Target, same

Compute = Callable[[], AbstractContextManager[str]]  # Runs the code on the session's views, and gives SQL for its rows.


def replay(
    target: Target,
    views: Mapping[str, str],
    watermarks: Mapping[str, int] | None,
    compute: Compute,
    keep: Callable[[str], None] | None = None,
) -> str:
    """SQL for the result of the earlier loads, as far as `keep` leaves it, and of the new ones.

    `views` are the incremental inputs with all their loads, and `watermarks` has the last load read of each. None means
    that all are earlier. If a key comes up twice, the loads are run one by one, and the latest wins as it did at first.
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
    key = target.columns([*spec.key, *filter(None, [spec.as_of])], session.schema(results[0]).names, "key")
    if key and target.repeated(results[0], key):
        ids = " UNION ".join(f"SELECT DISTINCT _load_id FROM {name}" for name in views)
        loads = sorted(session.stream(ids).read_all()[0].to_pylist())
        results = [result_of(f"_load_id = {load}", earlier=True) for load in loads]
    if watermarks and any(session.count(f"({views[name]}) WHERE _load_id > {watermarks[name]}") for name in views):
        results.append(result_of("true", earlier=False))
    every = " UNION ALL BY NAME ".join(f"SELECT *, {turn} AS _turn FROM {name}" for turn, name in enumerate(results))
    latest = f"QUALIFY _turn = max(_turn) OVER (PARTITION BY {listed(key)})" if key else ""
    return f"SELECT * EXCLUDE (_turn) FROM ({every}) {latest}"


def keep_replayed(target: Target, ownership: Ownership, key: Key, chooser: Chooser, result: str) -> None:
    """Of what earlier loads give, keep the rows of the chosen people, unless somebody else has their key now."""
    session, stored = target.session, target.stored()
    names = session.schema(result).names
    if not (subjects := ownership.limited_to(names).subjects):
        raise DataError(
            f"{target.table} must read the earlier loads of some people again, and its code no longer shows whose "
            "each row is.",
            f"Name the column with `subject`, or run `pilake rebuild {target.table}`.",
        )
    keep_people(session, result, ownership.limited_to(names), key, chooser)
    if stored and stored.rows and target.spec.key and (shared := set(subjects) & set(stored.schema.names)):
        same_key = same("t", result, target.columns(target.spec.key, names, "key"))
        others = " OR ".join(f"t.{name}::VARCHAR <> {result}.{name}::VARCHAR" for name in map(identifier, shared))
        taken = f"FROM {target.rows(stored.schema)} t WHERE {same_key} AND ({others})"
        session.run(f"DELETE FROM {result} WHERE EXISTS ({taken})")
