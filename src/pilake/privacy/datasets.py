"""A personal bronze source: its declaration, matched with the columns that its tables really have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pilake.errors import ConfigError
from pilake.lake.catalog import Lake
from pilake.lake.headers import headers_of
from pilake.lake.names import original_name
from pilake.lake.quoting import listed, literal
from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.base import Personal
from pilake.pipeline.names import plain_name
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import SourceStep, all_loads_name
from pilake.privacy.consents import attribute_among
from pilake.privacy.keys import Key


@dataclass(frozen=True)
class Dataset:
    step: SourceStep

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def main(self) -> str:
        return self.step.outputs[0]

    @property
    def personal(self) -> Personal:
        assert self.step.spec.personal is not None
        return self.step.spec.personal

    @property
    def attributes(self) -> list[str]:
        return [plain_name(name) for name in (*self.personal.subject, *self.personal.columns)]

    @property
    def subjects_in_files(self) -> list[str]:
        """The subjects' plain names, with those that the source has given them since."""
        own = [plain_name(name) for name in self.personal.subject]
        return own + [plain_name(new) for new, old in self.step.spec.renamed.items() if plain_name(old) in own]

    def subjects(self, schema: pa.Schema) -> list[str]:
        return _stored(self.personal.subject, schema)

    def columns(self, schema: pa.Schema) -> dict[str, str]:
        """The personal columns of one table, each with what a consent calls it. If none is declared, all are."""
        own = [column for column in schema if not column.name.startswith("_")]
        if not self.personal.columns:
            return {column.name: column.name for column in own}
        spellings = {column.name: (column.name, plain_name(original_name(column))) for column in own}
        found = {name: attribute_among(self.attributes, *names) for name, names in spellings.items()}
        return {name: attribute for name, attribute in found.items() if attribute}

    def renamed(self, schema: pa.Schema) -> dict[str, str]:
        """For each name that `renamed` leads into a personal column, what a consent calls that column."""
        personal, renamed = self.columns(schema), self.step.spec.renamed.items()
        return {
            plain_name(new): personal[name]
            for new, old in renamed
            for name in _stored([old], schema)
            if name in personal
        }

    def unreviewed(self, table: Snapshot, main: Snapshot) -> list[str]:
        """The columns that are not declared as personal, and cannot be shown not to be.

        A column is shown not to be personal if it stood beside each personal column when that one first arrived. One
        that came later, or in place of a personal one, may be the same data under another header.
        """
        personal, headers = self.columns(table.schema), headers_of(table, main.state)
        cleared = set(headers[0] if headers else ())
        for attribute in set(personal.values()):
            names = {name for name, its in personal.items() if its == attribute}
            cleared &= set(next((header for header in headers if names.intersection(header)), ()))
        cleared.update(personal, _stored(self.personal.not_personal, table.schema))
        return [name for name in table.schema.names if not name.startswith("_") and name not in cleared]

    def predecessors(self, table: Snapshot, main: Snapshot) -> dict[str, set[str]]:
        """For each personal column, the earlier attributes that its first header lacked. It may be one, renamed."""
        personal = self.columns(table.schema)
        found: dict[str, set[str]] = {}
        earlier: set[str] = set()
        for header in headers_of(table, main.state):
            present = {personal[name] for name in header if name in personal}
            found |= {name: earlier - present for name in header if name in personal and name not in found}
            earlier |= present
        return found

    def verify(self, main: pa.Schema, others: Iterable[pa.Schema]) -> None:
        """A misspelt name would leave the real column unguarded."""
        missing = [name for name in self.personal.subject if not _stored([name], main)]
        absent = [name for name in self.personal.columns if not _stored([name], main)]
        for schema in others if absent else ():
            absent = [name for name in absent if not _stored([name], schema)]
        if unknown := [*missing, *absent]:
            name = unknown[0]
            raise ConfigError(
                f"`personal` of {self.step.table} names `{name}`, which the table does not have.",
                suggestion(name, main.names, f"It has {', '.join(n for n in main.names if not n.startswith('_'))}."),
            )

    def tokens(self, session: Session, key: Key, last_load: int | None = None) -> Iterator[np.ndarray]:
        """Everybody in any load, a batch at a time. A change of type may have moved a subject to `_rescued`."""
        selection = select(session.lake, all_loads_name(self.main))
        if selection and (subjects := self.subjects(selection.snapshot.schema)):
            limit = "" if last_load is None else f"WHERE _load_id <= {last_load}"
            rescued = subjects if "_rescued" in selection.snapshot.schema.names else []
            columns = [
                listed(subjects),
                *(f"if(json_valid(_rescued), _rescued, NULL) ->> {literal(n)}" for n in rescued),
            ]
            for batch in session.stream(f"SELECT {', '.join(columns)} FROM ({session.selected(selection)}) {limit}"):
                yield from map(key.tokens_of, batch.columns)


def declared_datasets(plan: Plan) -> list[Dataset]:
    return [Dataset(step) for step in plan.sources if step.spec.personal]


def known_attributes(lake: Lake, plan: Plan) -> set[str]:
    """What consents can call the personal columns of every declared dataset."""
    known = set()
    for dataset in declared_datasets(plan):
        known.update(dataset.attributes)
        for snapshot in filter(None, map(lake.stored, dataset.step.outputs)):
            known.update(dataset.columns(snapshot.schema).values())
    return known


def _stored(names: Iterable[str], schema: pa.Schema) -> list[str]:
    wanted = {plain_name(name) for name in names}
    own = (column for column in schema if not column.name.startswith("_"))
    return [column.name for column in own if {column.name, plain_name(original_name(column))} & wanted]
