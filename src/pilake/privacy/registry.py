"""The registry: one Delta table of consents, whose state holds the purposes, contracts and erasures.

So a change is one commit, and one number names the version of all four. Nothing is removed from it: each entry
says in which version it came and in which it was replaced.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.layout import STATES, table_folder
from pilake.privacy.consents import SCHEMA, Grants, grants_at
from pilake.privacy.keys import Key, load_key

if TYPE_CHECKING:
    from pilake.lake.writing import TableWriter

TABLE = "registry.consents"
LEGAL_OBLIGATION = "legal_obligation"
Entry = dict[str, Any]


class Registry:
    """One version of the registry. A lake without one has version 0, which authorises nothing."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        with self._readable():
            self._snapshot = lake.stored(TABLE)
            state = self._snapshot.state if self._snapshot else None
            if state is None and self._has_lost_its_log():
                raise PilakeError("Its Delta log is missing.")
        self.version = state.load_id if state else 0
        self.id = self._snapshot.id if self._snapshot else ""
        self.book: dict[str, Any] = {"purposes": [], "contracts": [], "erasures": []}
        self.book.update(deepcopy(state.privacy) if state else {})
        self.now = time.time_ns() // 1000
        self._grants: dict[tuple[str, int, int], Grants] = {}

    @cached_property
    def key(self) -> Key:
        return load_key(self.lake.workspace, self.book.get("key"))

    def current(self, kind: str) -> list[Entry]:
        """The purposes or contracts that have not been replaced, or the erasures that no new consent has lifted."""
        return [entry for entry in self.book[kind] if "until" not in entry]

    def bases(self, dataset: str, purpose: str) -> list[str]:
        found = (e["basis"] for e in self.current("purposes") if (e["dataset"], e["purpose"]) == (dataset, purpose))
        return next(found, [])

    def duties(self, dataset: str) -> list[str]:
        """The purposes for which the law requires a dataset to be kept."""
        entries = self.current("purposes")
        return [e["purpose"] for e in entries if e["dataset"] == dataset and LEGAL_OBLIGATION in e["basis"]]

    @cached_property
    def erased(self) -> np.ndarray:
        return np.array([entry["subject"] for entry in self.current("erasures")], np.int64)

    @cached_property
    def rows(self) -> pa.Table:
        """Every consent row, with its text as dictionaries."""
        return self._read(SCHEMA.names)

    def _read(self, columns: list[str]) -> pa.Table:
        parts = []
        with self._readable():
            for file in self._snapshot.files if self._snapshot else []:
                assert self._snapshot is not None
                store, key = self.lake.store, self._snapshot.key(file)
                source = pa.BufferReader(store.get(key) or b"") if store.s3 else pa.memory_map(store.uri(key))
                reader = pq.ParquetFile(source, read_dictionary=["purpose", "attributes"])
                empty = [name for name in columns if _is_all_null(reader.metadata, SCHEMA.names.index(name))]
                part = reader.read([name for name in columns if name not in empty], use_threads=False)
                for name in empty:
                    part = part.append_column(name, pa.nulls(part.num_rows, SCHEMA.field(name).type))
                parts.append(part.select(columns))
        return pa.concat_tables(parts) if parts else SCHEMA.empty_table()

    def grants(self, purpose: str, version: int | None = None, moment: int | None = None) -> Grants:
        """Consents as they are now, or as an earlier run found them. Those of an erased person never count."""
        when = (purpose, self.version if version is None else version, self.now if moment is None else moment)
        if when not in self._grants:
            self._grants[when] = grants_at(self._counting(*when[:2]), when[2])
        return self._grants[when]

    def _counting(self, purpose: str, version: int) -> pa.Table:
        dated = version < self.version or self.book["erasures"]
        rows = self.rows if dated else self._read([name for name in SCHEMA.names if name != "since"])
        if not rows.num_rows:
            return rows
        names = rows["purpose"].combine_chunks()
        counts = np.array([name == purpose for name in names.dictionary.to_pylist()])[names.indices.to_numpy()]
        if version < self.version:
            counts &= rows["since"].to_numpy() <= version
        if rows["until"].null_count < rows.num_rows:
            counts &= pc.greater(rows["until"], version).fill_null(True).to_numpy()
        if self.book["erasures"]:
            tokens, since = rows["subject"].to_numpy(), rows["since"].to_numpy()
            for erasure in self.book["erasures"]:
                own = slice(*(np.searchsorted(tokens, erasure["subject"], side) for side in ("left", "right")))
                counts[own] &= since[own] > erasure["since"]
        return rows if counts.all() else rows.filter(counts)

    def _has_lost_its_log(self) -> bool:
        """A first commit that was cut short leaves one state file. More than that was a registry."""
        return len(list(self.lake.store.entries(f"{table_folder(TABLE)}/{STATES}"))) > 1

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, PilakeError) and error.retryable:
                raise
            cause = error.message if isinstance(error, PilakeError) else f"A file is damaged ({type(error).__name__})."
            raise PilakeError(
                f"The privacy registry cannot be read, so no personal data is released. {cause}",
                f"Put {self.lake.uri(TABLE)} back from a backup.",
            ) from None


def _is_all_null(metadata: pq.FileMetaData, column: int) -> bool:
    """Most registries have few revocations and corrections, and decoding a million NULLs takes time."""
    groups = [metadata.row_group(group).column(column).statistics for group in range(metadata.num_row_groups)]
    return all(group and group.has_null_count for group in groups) and (
        sum(group.null_count for group in groups) == metadata.num_rows
    )


class Revision(Registry):
    """The registry under its lock. Change `book`, then `save`."""

    def __init__(self, writer: "TableWriter") -> None:
        super().__init__(writer.lake)
        self._writer = writer
        self.next = writer.next_id

    def save(self, operation: str, rows: pa.Table | None = None) -> None:
        """Commit `book`, with all the consent rows if they have changed."""
        from pilake.lake.commits import Change

        change = Change(schema=SCHEMA, note={"operation": operation})
        if rows is not None:
            change.add = self._writer.write(TABLE, SCHEMA, [rows.cast(SCHEMA).sort_by("subject")])
            change.overwrite = True
        book = {**self.book, "key": self.key.fingerprint}
        self._writer.commit(change, replace(self._writer.state, privacy=book))


@contextmanager
def revising(lake: Lake) -> Iterator[Revision]:
    from pilake.lake.scratch import scratch_folder
    from pilake.lake.writing import writing

    with scratch_folder(lake.workspace) as scratch, writing(lake, TABLE, scratch) as writer:
        yield Revision(writer)


def settled_key(lake: Lake) -> Key:
    """The key, with its fingerprint in the lake, so that no other machine makes pseudonyms with another one."""
    if not (registry := Registry(lake)).version:
        with revising(lake) as registry:
            if not registry.version:
                registry.save("create")
    return registry.key
