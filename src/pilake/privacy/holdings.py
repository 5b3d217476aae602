"""Everywhere in a lake that a person may be: its tables and its stored files."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pilake.lake.catalog import is_table_name
from pilake.lake.commits import Change
from pilake.lake.layout import BLOBS, SUMMARIES, UPLOADS, WORK, table_folder
from pilake.lake.locks import hold_lock
from pilake.lake.selection import tombstone_column
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.writing import TableWriter, writing
from pilake.pipeline.plan import Plan
from pilake.pipeline.reach import may_overlap
from pilake.privacy.applied import Applied
from pilake.privacy.datasets import Dataset, declared_datasets
from pilake.privacy.files import Cleaner
from pilake.privacy.patching import rewrite
from pilake.privacy.places import Place, Tombstones
from pilake.privacy.proofs import Prover
from pilake.privacy.registry import Registry
from pilake.privacy.search import Finder, Traces
from pilake.privacy.terms import Terms
from pilake.sources.airbyte.landing import LANDING


@dataclass(frozen=True)
class StoredFile:
    key: str
    datasets: list[Dataset]  # those that load it


class Holdings:
    def __init__(self, registry: Registry, plan: Plan, finder: Finder, session: Session, scratch: Path) -> None:
        self.registry, self._plan, self.finder = registry, plan, finder
        self._lake, self._session, self._scratch = registry.lake, session, scratch
        self.datasets = declared_datasets(plan)

    def families(self) -> dict[str, list[Snapshot]]:
        """Each main table, with the tables that follow it and then itself."""
        found: dict[str, list[Snapshot]] = {}
        for name in self._lake.names():
            stored, owner = self._lake.stored(name), self._plan.owners.get(name)
            main = (stored and stored.state.parent) or (owner.outputs[0] if owner else name)
            found.setdefault(main, []).extend(filter(None, [stored]))
        return {main: sorted(tables, key=lambda table: table.name == main) for main, tables in found.items()}

    def duty(self, table: str) -> str | None:
        """The purpose for which the law requires a table to be kept."""
        owner = self._plan.owners.get(table)
        if table.startswith("bronze."):
            return next(iter(self.registry.duties(owner.name if owner else table.partition(".")[2])), None)
        terms = Terms(self.registry, self._plan, table)
        return terms.purpose if terms.datasets and terms.is_duty else None

    def place(self, table: Snapshot, main: Snapshot | None, *, removing: bool = False) -> Place:
        main = main or table
        dataset = next((dataset for dataset in self.datasets if table.name in dataset.step.outputs), None)
        if dataset is None:
            ownership = Prover(self._lake, self._plan).of_table(table, main)
            # Without a pipeline nothing can rebuild a table, so there the rows that mention a person have to go.
            repaired = ownership.personal and main.name in self._plan.owners
            # After an outer join, a row that still names the person is one that the table rightly keeps.
            subjects = [] if removing and repaired and not ownership.exact else ownership.subjects
            # A history's key that has passed between people has put each one's values in the other's versions.
            if not removing and any(map(self.finder.includes, Applied.of(main.state).key_sharers)):
                subjects = []
            return Place(self.finder, subjects, by_subject_only=repaired, several=len(ownership.people) > 1)
        place, link = Place(self.finder, dataset.subjects(table.schema), loose=True), dataset.step.spec.link()
        if main.name != table.name and link in table.schema.names:
            own = [rows[link].filter(traces.own) for rows, traces in self.traces(main, self.place(main, main))]
            return replace(place, link=link, linked=pa.concat_arrays([*own, pa.array([], pa.string())]))
        return replace(place, tombstones=self._tombstones(table, place)) if removing else place

    def _tombstones(self, table: Snapshot, place: Place) -> Tombstones | None:
        """Those of the keys that only these people have held. Without another's, that person's row would come back."""
        marker, key = tombstone_column(table.schema), table.state.key
        if not (marker and key and set(key) <= set(table.schema.names)):
            return None
        found = Tombstones(marker, key, set())
        for rows, traces in self.traces(table, place):
            found.keys.update(found.keys_of(rows.filter(traces.own)))
        if not found.keys:
            return None
        firsts = pa.array([one[0] for one in found.keys], table.schema.field(key[0]).type)
        for rows in self._session.stream(self._session.scan(table, table.files, table.schema)):
            alike = rows.filter(pc.and_(rows[marker].is_null(), pc.is_in(rows[key[0]], firsts)))
            if alike.num_rows:
                found.keys.difference_update(found.keys_of(alike.filter(~place.traces(alike).own)))
        return found

    def traces(self, table: Snapshot, place: Place) -> Iterator[tuple[pa.RecordBatch, Traces]]:
        """The batches in which the people appear, among all the rows of the table's present version."""
        for rows in self._session.stream(self._session.scan(table, table.files, table.schema)):
            if traces := place.traces(rows):
                yield rows, traces

    def scrub(self, writer: TableWriter, table: str) -> None:
        """Take the people's rows out of a table, and blank their mentions in the rows of others."""
        stored = writer.snapshot(table)
        if stored is None:
            return
        place = self.place(stored, writer.base, removing=True)
        rewrite(
            self._session,
            writer,
            table,
            lambda rows: bool(place.traces(rows)),
            lambda rows: place.traces(rows).removed_from(rows),
            operation="erase",
        )

    def in_old_files(self, table: str, current: Snapshot | None) -> bool:
        """Whether the people are in a file that only an earlier version, or no version, names."""
        live = {current.key(file) for file in current.files} if current else set()
        for entry in self._lake.store.entries(table_folder(table)):
            if entry.key.endswith(".parquet") and entry.key.count("/") == 2 and entry.key not in live:
                with self._lake.store.open(entry.key) as file:
                    try:
                        if any(self.finder.traces(rows, []) for rows in pq.ParquetFile(file).iter_batches()):
                            return True
                    except pa.ArrowException:  # half a file
                        return True
        return False

    def files(self) -> Iterator[StoredFile]:
        """Uploads, what an Airbyte server has landed, and the files that raw sources keep."""
        store, root = self._lake.store, self._lake.workspace.root
        for entry in list(store.entries(UPLOADS)):
            path = entry.key.partition("/")[2]
            loads = [d for d in self.datasets if (files := d.step.spec.files()) and may_overlap(path, files, root)]
            yield StoredFile(entry.key, loads)
        for entry in list(store.entries(LANDING)):
            source = f"bronze.{entry.key.split('/')[1]}"
            yield StoredFile(entry.key, [d for d in self.datasets if d.step.task == source])
        for table in self._lake.names(("bronze",)):
            for entry in list(store.entries(f"{table_folder(table)}/{BLOBS}")):
                yield StoredFile(entry.key, [d for d in self.datasets if d.main == table])

    def clean(self, file: StoredFile, *, write: bool) -> Cleaner:
        store = self._lake.store
        subjects = [name for dataset in file.datasets for name in dataset.subjects_in_files]
        cleaner = Cleaner(self.finder, subjects, self._scratch)
        with tempfile.TemporaryFile(dir=self._scratch) as cleaned:
            with store.open(file.key) as source:
                kept = cleaner.clean(source, cleaned)
            if self.finder.is_in(file.key):  # a file that is named after the person is theirs
                cleaner.found, cleaner.stuck, kept = cleaner.found or 1, False, False
            if write and not kept:
                store.delete([file.key])
            elif write and cleaner.found:
                cleaned.seek(0)
                self._take_as_loaded(file.key, hashlib.file_digest(cleaned, "sha256").hexdigest())
                cleaned.seek(0)
                store.put(file.key, cleaned)
        return cleaner

    def leftovers(self, table: Snapshot) -> Iterator[str]:
        """What is remembered about a table and mentions the people, such as a cursor or a file's name."""
        state, name = table.state, table.name
        if self.finder.is_in(repr((state.source, state.replaced, state.places, Applied.of(state).baseline))):
            command = f"pilake state {name} --reset" if name.startswith("bronze.") else f"pilake rebuild {name}"
            yield f"the saved state of {name} (clear it with `{command}`)"

    def remove_summaries(self) -> None:
        """A warning or an error may name a file that is named after one of the people, even where no table was made."""
        store = self._lake.store
        keys = [entry.key for entry in store.entries(SUMMARIES)]
        store.delete([key for key in keys if self.finder.is_in((store.get(key) or b"").decode(errors="replace"))])

    def remove_staged_files(self) -> None:
        """A job that was killed leaves its inputs and its result, even if its table has never been written."""
        store = self._lake.store
        for table in filter(is_table_name, store.folders(WORK)):
            with hold_lock(store, table):
                store.delete_folder(f"{WORK}/{table}")

    def _take_as_loaded(self, key: str, digest: str) -> None:
        """A cleaned upload is not a new file. Loading it again would give appending tables everybody else twice."""
        folder, _, name = key.partition("/")
        if folder != UPLOADS:
            return
        with self._lake.store.open(key) as file:
            before = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        for step in self._plan.sources:
            if step.spec.remembers_files() and not (self._lake.workspace.root / name).exists():
                with writing(self._lake, step.outputs[0], self._scratch) as writer:
                    files = writer.state.source.get("files", {})
                    if writer.base and files.get(name, {}).get("sha256") == before:
                        source = {**writer.state.source, "files": {**files, name: {**files[name], "sha256": digest}}}
                        change = Change(schema=writer.base.schema, note={"operation": "erase"})
                        writer.amend(writer.table, change, replace(writer.state, source=source))
