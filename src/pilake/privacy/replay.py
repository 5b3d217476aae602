"""Chooses what a table keeps of the loads that it reads again, when consent has changed what they show."""

from pilake.errors import DataError
from pilake.lake.quoting import identifier
from pilake.pipeline.ownership import Ownership
from pilake.privacy.keys import Key
from pilake.privacy.patching import Chooser, keep_people
from pilake.writes.target import Target, same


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
