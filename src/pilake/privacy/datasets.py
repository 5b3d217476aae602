"""A personal bronze source: its declaration, matched with the columns that its tables really have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pilake.errors import ConfigError
from pilake.lake.catalog import Lake
from pilake.lake.names import original_name, plain_name
from pilake.lake.quoting import listed
from pilake.lake.selection import select
from pilake.lake.session import Session
from pilake.pipeline.base import Personal
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.purposes import personal_of
from pilake.pipeline.steps import Step
from pilake.privacy.consents import attribute_among
from pilake.privacy.keys import Key

LINK = "chnfe"  # ties an invoice's items, payments and events to the invoice, which names the people
CATCH_ALL = ("_rescued", "xml_gz")  # may repeat any other column


@dataclass(frozen=True)
class Dataset:
    step: Step

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def main(self) -> str:
        return self.step.outputs[0]

    @property
    def personal(self) -> Personal:
        return vars(self.step.spec)["personal"]

    @property
    def attributes(self) -> list[str]:
        return [plain_name(name) for name in (*self.personal.subject, *self.personal.columns)]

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

    def verify(self, main: pa.Schema, others: Iterable[pa.Schema]) -> None:
        """A misspelt name would leave the real column unguarded."""
        missing = [name for name in self.personal.subject if not _stored([name], main)]
        absent = [name for name in self.personal.columns if not _stored([name], main)]
        for schema in others if absent else ():
            absent = [name for name in absent if not _stored([name], schema)]
        for name in (*missing, *absent):
            raise ConfigError(
                f"`personal` of {self.step.table} names `{name}`, which the table does not have.",
                suggestion(name, main.names, f"It has {', '.join(n for n in main.names if not n.startswith('_'))}."),
            )

    def tokens(self, session: Session, key: Key, last_load: int | None = None) -> Iterator[np.ndarray]:
        """Everybody in any load, a batch at a time."""
        selection = select(session.lake, self.main.replace("bronze.", "bronze_all.", 1))
        if selection and (subjects := self.subjects(selection.snapshot.schema)):
            limit = "" if last_load is None else f"WHERE _load_id <= {last_load}"
            for batch in session.stream(f"SELECT {listed(subjects)} FROM ({session.selected(selection)}) {limit}"):
                yield from map(key.tokens_of, batch.columns)


def declared_datasets(plan: Plan) -> list[Dataset]:
    return [Dataset(step) for step in plan.steps.values() if personal_of(step)]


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
