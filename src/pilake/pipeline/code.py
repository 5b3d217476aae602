"""The code of a silver or gold table, and what can be known of it without running it."""

import ast
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sqlglot import exp

from pilake.pipeline.lineage import Relation, trace
from pilake.pipeline.ownership import UNPROVED, Ownership
from pilake.pipeline.reach import job_modules, job_texts
from pilake.pipeline.references import BadSqlError, Reference, parse_query, references
from pilake.pipeline.repeatable import is_repeatable


class Code(ABC):
    engine: ClassVar[str]  # The name of the engine that runs it.

    @abstractmethod
    def text(self) -> str:
        """The code as the user wrote it."""

    def whole_text(self) -> str:
        """The code together with the user's own modules that it imports."""
        return self.text()

    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.text().split()).encode()).hexdigest()[:16]

    def references(self) -> list[Reference]:
        """The tables that it names itself. A job names none, and lists them under `inputs`."""
        return []

    def queries(self) -> list[str]:
        """The part of it that DuckDB runs."""
        return []

    def constants(self) -> list[str]:
        """The texts in a job, any of which may be the path of a file that it opens."""
        return []

    def repeatable(self) -> bool | None:
        """Whether the same inputs always give the same result. None means that this cannot be told."""
        return None

    def run_attributes(self) -> set[str]:
        """What a job may take from its `run`, such as `ds` or `params`."""
        return set()

    def merges_rows(self) -> bool:
        """Whether it is known to group, rank or limit rows, so that loads read together give less than one by one."""
        return False

    def ownership(self, inputs: Mapping[str, Relation]) -> Ownership:
        """Which columns of the result provably carry the inputs' identifiers. A job proves nothing."""
        return UNPROVED


@dataclass(frozen=True)
class Sql(Code):
    engine: ClassVar[str] = "sql"
    sql: str
    template: str = ""  # The SQL before its placeholders were filled, if it has any.
    param_values: tuple[str, ...] = ()

    def text(self) -> str:
        return self.sql

    def digest(self) -> str:
        """Another date is the same code. Another value of a parameter is not."""
        return Sql(f"{self.template} {self.param_values}").digest() if self.template else super().digest()

    def references(self) -> list[Reference]:
        return references(self.sql)

    def queries(self) -> list[str]:
        return [self.sql]

    def repeatable(self) -> bool | None:
        return is_repeatable(self.sql)

    def merges_rows(self) -> bool:
        try:
            query = parse_query(self.sql)
        except BadSqlError:
            return True
        distinct = any(union.args.get("distinct") for union in query.find_all(exp.SetOperation))
        merging = (exp.Group, exp.AggFunc, exp.Distinct, exp.Qualify, exp.Limit, exp.Window, exp.Pivot)
        return distinct or bool(query.find(*merging))

    def ownership(self, inputs: Mapping[str, Relation]) -> Ownership:
        return trace(self.sql, inputs)


@dataclass(frozen=True)
class Job(Code):
    """A Python file of the user's."""

    path: Path

    def text(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace")

    def whole_text(self) -> str:
        return "\n".join(map(ast.unparse, job_modules(self.path)))

    def constants(self) -> list[str]:
        return job_texts(self.path)

    def run_uses(self) -> set[str]:
        """What the code plainly takes from `run`. It has `*` too if `run` is handed on, under whatever name."""
        nodes = self._nodes()
        if not any(isinstance(node, ast.arg) and node.arg == "run" for node in nodes):
            return set()
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == "run"}
        read = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
        return {*read} if len(read) == len(uses) else {*read, "*"}

    def _nodes(self) -> list[ast.AST]:
        return [node for module in job_modules(self.path) for node in ast.walk(module)]


@dataclass(frozen=True)
class SparkJob(Job):
    engine: ClassVar[str] = "spark"

    def run_attributes(self) -> set[str]:
        nodes = self._nodes()
        transforms = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "transform"]
        if not any(
            isinstance(node, ast.arg) and node.arg == "run" for one in transforms for node in ast.walk(one.args)
        ):
            return set()
        return {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@dataclass(frozen=True)
class PythonJob(Job):
    engine: ClassVar[str] = "python"
    function: str = "transform"  # A source's is `extract`.

    def digest(self) -> str:
        """A change to a module that it imports counts, and so does one of indentation. A comment does not."""
        return hashlib.sha256(self.whole_text().encode()).hexdigest()[:16]

    def run_attributes(self) -> set[str]:
        """A frame's column `ts` is not taken for the run's, unless the code leaves that in doubt."""
        if "*" not in (uses := self.run_uses()):
            return uses
        return {node.attr for node in self._nodes() if isinstance(node, ast.Attribute)}
