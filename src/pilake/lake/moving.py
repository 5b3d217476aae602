"""Moves a table's folder, object by object. What is still in the old folder is what is left to do."""

import gzip
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from pilake.lake.layout import STATES, table_folder
from pilake.lake.store import Store
from pilake.lake.summaries import summary_key

_BY_TABLE = ("sides", "headers", "streams")  # The fields of a state that have the names of its own tables as keys.


def move_tables(store: Store, moves: Mapping[str, str]) -> None:
    """A Delta log names files within its own folder, so every version stays readable, and the table keeps its id."""
    for old, new in moves.items():
        source, target = table_folder(old), table_folder(new)
        for entry in list(store.entries(f"{source}/{STATES}")):
            if entry.key.endswith(".json.gz") and (state := store.get(entry.key)):
                store.put(target + entry.key.removeprefix(source), _with_names(state, moves))
            store.delete([entry.key])
        move_folder(store, source, target)


def move_folder(store: Store, source: str, target: str) -> None:
    entries = list(store.entries(source))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda entry: store.move(entry, target + entry.key.removeprefix(source)), entries))
    store.delete_folder(source)


def move_summaries(store: Store, names: Mapping[str, str], readers: list[str], pipeline: str | None) -> None:
    """`names` has the step as well as its tables. `pipeline` is the one that writes it from now on, if any."""
    for table in (*names, *readers):
        if content := store.get(summary_key(table)):
            facts, new = json.loads(content), names.get(table, table)
            facts |= {"table": new, "inputs": sorted(names.get(name, name) for name in facts.get("inputs", []))}
            if step := facts.get("step"):
                facts["step"] = names.get(step, step)
            if facts.get("run"):
                facts["run"]["table"] = facts.get("step", new)
            if pipeline and table in names:
                facts["pipeline"] = pipeline
            store.put(summary_key(new), json.dumps(facts).encode())
            store.delete([summary_key(table)] if new != table else [])


def _with_names(state: bytes, moves: Mapping[str, str]) -> bytes:
    fields = json.loads(gzip.decompress(state))
    fields["parent"] = moves.get(fields.get("parent"), fields.get("parent"))
    for name in filter(fields.get, _BY_TABLE):
        fields[name] = {moves.get(table, table): value for table, value in fields[name].items()}
    return gzip.compress(json.dumps(fields).encode(), compresslevel=3)
