"""A step: one table of a pipeline file, with what it reads and writes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pilake.pipeline.base import BronzeSpec, TableSpec
from pilake.pipeline.code import Code
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.exports import ExportSpec
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.placeholders import Placeholder
from pilake.pipeline.problems import Problem


@dataclass(kw_only=True)
class Step:
    table: str  # The name in the pipeline file, such as `silver.orders`.
    spec: TableSpec
    file: PipelineFile = field(repr=False)
    outputs: tuple[str, ...]  # The tables that it writes, with the main table first.
    inputs: tuple[str, ...] = ()  # What its code reads, as it is written there: `bronze_all.x` stays so.
    lookups: tuple[str, ...] = ()  # What only its checks read.
    upstream: tuple[str, ...] = ()  # The steps that write its inputs, in any pipeline.
    placeholders: tuple[Placeholder, ...] = ()  # Those of its settings, SQL and checks.
    dated: bool = False  # Its rows depend on the run's date.
    params: tuple[str, ...] = ()  # The parameters that its rows depend on.
    values: str = ""  # Once it is filled for a run, a digest of the values that its rows depend on.
    doubts: tuple[str, ...] = ()  # What each of its runs warns of.
    places: dict[str, tuple[str, int]] = field(default_factory=dict, repr=False)  # Where each input is named.
    parts: tuple["SourceStep", ...] = ()  # The independent tables that it fills in one pass, such as Airbyte streams.
    part_of: str | None = None  # In such a part, the step that fills it.
    named: tuple[str, ...] = ()  # The parts that the user named, and to which a rebuild is limited.

    @property
    def task(self) -> str:
        """The step that is run to write this one's tables."""
        return self.part_of or self.table

    @property
    def layer(self) -> str:
        return self.table.partition(".")[0]

    @property
    def name(self) -> str:
        return self.table.partition(".")[2]

    @property
    def pipeline(self) -> str:
        return self.file.name

    @property
    def stacks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.spec.needed_stacks()))

    def narrowed(self, tables: Collection[str]) -> "Step":
        """The step to run for somebody who asked for these tables."""
        named = tuple(part.table for part in self.parts if any(table in tables for table in part.outputs))
        return replace(self, named=named) if named and self.table not in tables else self

    def complain(self, message: str, *keys: str | int, warning: bool = False) -> None:
        self.file.complain((*self.task.split("."), *keys), message, warning=warning)

    def complain_of_input(self, table: str, message: str) -> None:
        self.file.problems.append(Problem(*self.places[table], message.strip(), self.pipeline))


@dataclass(kw_only=True)
class SourceStep(Step):
    """Loads a source into bronze."""

    spec: BronzeSpec

    def as_parts(self) -> tuple["SourceStep", ...]:
        """A step for each part of its spec. They are locked in this order, so two runs never wait for each other."""
        tables = {self.table + suffix: spec for suffix, spec in sorted(self.spec.parts().items())}
        return tuple(
            replace(self, table=table, spec=spec, outputs=source_outputs(table, spec), parts=(), part_of=self.table)
            for table, spec in tables.items()
        )


@dataclass(kw_only=True)
class DerivedStep(Step):
    """Builds a silver or gold table."""

    spec: DerivedSpec
    code: Code
    incremental: tuple[str, ...] = ()  # The inputs of which only unseen loads are read.
    joined: list[list[str]] = field(default_factory=list, repr=False)  # Groups of bronze inputs that are combined.

    def conditions(self) -> list[str]:
        """The conditions of its checks and its `deleted_when`, each as a query."""
        conditions = filter(None, (self.spec.deleted_when, *(check.condition for check in self.spec.checks)))
        return [f"SELECT 1 WHERE ({condition}\n)" for condition in conditions]

    def queries(self) -> list[str]:
        """All of the user's SQL that DuckDB runs for this table."""
        return [*self.code.queries(), *self.conditions()]


@dataclass(kw_only=True)
class ExportStep:
    """Copies a served table or view out of the lake. It writes no table, so it is not a `Step`."""

    name: str
    spec: ExportSpec
    file: PipelineFile = field(repr=False)
    upstream: tuple[str, ...]  # The tables that it shows, in any pipeline.

    @property
    def table(self) -> str:
        """Its name in a run, beside those of the tables."""
        return f"exports.{self.name}"

    @property
    def pipeline(self) -> str:
        return self.file.name

    @property
    def target(self) -> str:
        """The path with its placeholders, or the table's name in the database."""
        return self.spec.path or self.spec.table or self.name

    def complain(self, message: str, *keys: str) -> None:
        self.file.complain(("exports", self.name, *keys), message)


def source_outputs(table: str, spec: BronzeSpec) -> tuple[str, ...]:
    return tuple(dict.fromkeys(table + suffix for suffix in (*spec.suffixes(), "_rejects")))


def all_loads_name(table: str) -> str:
    """The name in SQL for every load of a table: `bronze.x` gives `bronze_all.x`."""
    return table.replace("bronze.", "bronze_all.", 1)


def stored_name(reference: str) -> str:
    """The table behind a name in SQL: `bronze_all.x` is `bronze.x`."""
    return reference.replace("bronze_all.", "bronze.", 1)
