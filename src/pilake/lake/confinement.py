"""Keeps a session's SQL away from files that are not its own."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pilake.lake.layout import WORK, table_folder
from pilake.lake.quoting import escaped, literal
from pilake.lake.selection import Selection
from pilake.lake.session import Session


def confine(session: Session, selections: Iterable[Selection], tables: Sequence[str], scratch: Path) -> None:
    """From here on the session opens only its inputs' files and its own tables', whatever its SQL says."""
    store = session.lake.store
    paths, folders = [], [str(scratch)]
    if store.s3:
        session.location("", 0)  # registers the file system, which serves only the files that it was offered
        folders.append("pilake://")
    else:
        snapshots = {id(one): one for selection in selections for one in (selection.snapshot, selection.main)}
        paths = [store.uri(snapshot.key(file)) for snapshot in snapshots.values() for file in snapshot.files]
        folders += [store.uri(folder) for folder in (*map(table_folder, tables), f"{WORK}/{tables[0]}")]
    for setting, names in (("allowed_paths", paths), ("allowed_directories", folders)):
        spellings = dict.fromkeys([*names, *map(escaped, names)])
        session.run(f"SET {setting} = [{', '.join(map(literal, spellings))}]")
    session.run("SET enable_external_access = false")
