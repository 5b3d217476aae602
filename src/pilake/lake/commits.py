"""Delta commits that succeed only if the table is as their writer found it."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from deltalake import CommitProperties, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from pilake.errors import ConflictError
from pilake.lake.catalog import Lake
from pilake.lake.descriptions import Descriptions
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import APP_ID, State, save_state
from pilake.lake.statistics import as_json

ATTEMPTS = 20
# Only upkeep removes old log entries, because a side table may need its previous version however old that is.
_HOOKS = PostCommitHookProperties(create_checkpoint=True, cleanup_expired_logs=False)
# Readers otherwise take the statistics of the first 32 columns alone, and `_load_id` comes after a source's own.
_ALL_STATISTICS = {"delta.dataSkippingNumIndexedCols": "-1"}
_CONFIGURATION = {"delta.checkpointInterval": "10", "delta.enableExpiredLogCleanup": "false", **_ALL_STATISTICS}


@dataclass(kw_only=True)
class Change:
    schema: pa.Schema
    add: Sequence[DataFile] = ()
    remove: Sequence[DataFile] = ()
    overwrite: bool = False  # replaces every file, and the schema
    blind: bool = False  # does not depend on the table's rows, so it may follow another tool's commit
    data_change: bool = True
    note: dict[str, Any] = field(default_factory=dict)  # shown by `pilake history`
    descriptions: Descriptions = field(default_factory=Descriptions)  # They go wherever the schema is written.


def commit(lake: Lake, table: str, base: Snapshot | None, change: Change, state: State) -> Snapshot:
    """Commit files and state together, and give the table as it then is."""
    lake.mark()
    pointer = save_state(lake.store, table, state)
    for attempt in range(ATTEMPTS):
        with lake.explained(table):
            try:
                _attempt(lake, table, base, change, pointer)
            except DeltaError as error:
                if not (isinstance(error, CommitFailedError) or "already exists" in str(error)):
                    raise
        latest = lake.stored(table)
        if latest and latest.pointer == pointer:  # also when the commit landed and only its reply was lost
            return latest
        if not (change.blind and base and latest and _only_others_rows_added(base, latest, change)):
            break
        base = latest
        time.sleep(random.uniform(0, 0.02 * attempt))
    raise ConflictError(f"Another writer changed {table} first.", "Nothing of this write was committed. Try again.")


def restore(lake: Lake, base: Snapshot, version: int, state: State) -> Snapshot:
    """Make an earlier version's files and schema current again, in a new commit."""
    lake.mark()
    pointer = save_state(lake.store, base.name, state)
    with lake.explained(base.name):
        try:
            properties = _properties(pointer, {"operation": f"restore version {version}"})
            base.delta.restore(version, commit_properties=properties, post_commithook_properties=_HOOKS)
        except CommitFailedError:
            raise ConflictError(f"Another writer changed {base.name} first.", "Try again.") from None
        # Dremio passes over a file that is added after it was removed, unless a checkpoint has settled the two.
        base.delta.create_checkpoint()
    return lake.stored(base.name) or base


def describe(lake: Lake, base: Snapshot, texts: Mapping[str | None, str]) -> Snapshot:
    """Set the description of each column, or with None of the table. delta-rs takes a commit for each."""
    options: Any = {
        "commit_properties": _properties(None, {"operation": "describe"}),
        "post_commithook_properties": _HOOKS,
    }
    with lake.explained(base.name):
        for column, text in texts.items():
            if column is None:
                base.delta.alter.set_table_description(text, **options)
            else:
                base.delta.alter.set_column_metadata(column, {"comment": text}, **options)
    return lake.require(base.name)


def _only_others_rows_added(base: Snapshot, latest: Snapshot, change: Change) -> bool:
    """Every commit of Pilake's has a new state, so an equal one means that only another tool has written."""
    wanted = {column.name: column.type for column in change.schema}
    agree = all(wanted.get(column.name, column.type) == column.type for column in latest.schema)
    return (latest.id, latest.pointer) == (base.id, base.pointer) and (change.overwrite or agree)


def _properties(pointer: int | None, note: dict[str, Any]) -> CommitProperties:
    transactions = [Transaction(APP_ID, pointer)] if pointer else None
    return CommitProperties(custom_metadata={"pilake": note}, max_commit_retries=0, app_transactions=transactions)


def _use_all_statistics(base: Snapshot) -> None:
    """For a table that an earlier release made."""
    if _ALL_STATISTICS.keys().isdisjoint(base.delta.metadata().configuration):
        base.delta.alter.set_table_properties(
            _ALL_STATISTICS,
            commit_properties=_properties(None, {"operation": "use all statistics"}),
            post_commithook_properties=_HOOKS,
        )


def _attempt(lake: Lake, table: str, base: Snapshot | None, change: Change, pointer: int) -> None:
    now = int(time.time() * 1000)
    schema = Schema.from_arrow(change.descriptions.added_to(change.schema))
    added = [AddAction(quote(f.path), f.size, {}, now, change.data_change, as_json(f)) for f in change.add]
    options: Any = {"commit_properties": _properties(pointer, change.note), "post_commithook_properties": _HOOKS}
    if base and len(change.schema) > 32:
        _use_all_statistics(base)
    if base is None:
        create_table_with_add_actions(
            lake.uri(table),
            schema,
            added,
            description=change.descriptions.of_table or None,
            configuration=_CONFIGURATION,
            storage_options=lake.store.delta_options(),
            **options,
        )
    elif change.overwrite:
        base.delta.create_write_transaction([*added], "overwrite", schema, **options)
    else:
        # delta-rs cannot change the schema in an append. Empty new columns are harmless if the rows never follow.
        if new := [column for column in schema.fields if column.name not in base.schema.names]:
            base.delta.alter.add_columns(
                new,
                commit_properties=_properties(None, {"operation": "add columns"}),
                post_commithook_properties=_HOOKS,
            )
        removed = [RemoveAction(f.path, change.data_change, now, f.size, {}) for f in change.remove]
        base.delta.create_write_transaction([*added, *removed], "append", base.delta.schema(), **options)
