"""The keys of a silver or gold table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pilake.pipeline.base import JobFile, Memory, Names, Share, Spec, TableSpec, When
from pilake.pipeline.checks import Check
from pilake.pipeline.write_modes import WRITE_MODES, WriteMode, WriteName

_CODE_KEYS = ("sql", "sql_file", "spark_job", "python_job")
_HISTORY_KEYS = ("track", "ignore", "deletes", "as_of", "deleted_when", "max_deletes", "restate")


class SparkSettings(Spec):
    master: str | None = Field(
        default=None, description="`sail`, `stack`, `pool`, or a cluster of your own such as spark://host:7077."
    )
    cores: int | None = Field(default=None, ge=1, description="How many cores the job may use.")
    memory: str | None = Field(default=None, pattern=r"^\d+[mMgG]$", description="For each executor, such as 2g.")


class DerivedSpec(TableSpec):
    sql: str | None = Field(default=None, description="One DuckDB query.")
    sql_file: str | None = Field(default=None, description="A file in the workspace that holds the query.")
    spark_job: str | None = Field(default=None, description="A file in spark_jobs/.")
    python_job: JobFile | None = Field(default=None, description="A file in python_jobs/.")
    inputs: Names = Field(default=[], description="The tables that a job reads.")
    memory: Memory | None = Field(default=None, description="A Python job is stopped if it takes more, such as 2g.")
    spark: SparkSettings = Field(default=SparkSettings(), description="Where a Spark job runs, and with how much.")
    incremental: bool | Names = Field(
        default=False, description="Read only the bronze loads not yet seen: of every bronze input, or of those named."
    )
    when: When | None = Field(default=None, description="Replaces the pipeline's `when` for this table.")
    write: WriteName = Field(default="overwrite", description="How the result is combined with the stored rows.")
    key: Names = Field(default=[], description="The columns that identify a row, for upsert and history.")
    by: Names = Field(default=[], description="With write: replace, the columns whose values a result replaces.")
    checks: list[Check] = Field(default=[], description="Tests of the result, which run before it is committed.")

    track: Names | None = Field(default=None, description="Type 2 columns. Left out: all but `key` and `ignore`.")
    ignore: Names = Field(default=[], description="Columns that keep their first value.")
    deletes: Literal["close", "keep", "purge"] = Field(
        default="close", description="What a history table does with a key that its input has lost."
    )
    as_of: str | None = Field(default=None, description="The date or timestamp column that dates versions.")
    deleted_when: str | None = Field(default=None, description="DuckDB SQL that is true for a row that marks a delete.")
    max_deletes: Share = Field(
        default=0.5, ge=0, le=1, description="The share of current keys that one load may delete, such as 20%."
    )
    restate: bool = Field(default=False, description="Let a load correct tracked values at an `as_of` already seen.")

    purpose: str | None = Field(default=None, description="Why this table reads personal data.")
    subject: str | None = Field(
        default=None,
        min_length=1,
        description="Declares that each row is about the one person whose identifier or pseudonym is in this column.",
    )
    serve: bool | None = Field(default=None, description="Left out: served, unless the table has a purpose.")

    @property
    def write_mode(self) -> WriteMode:
        return WRITE_MODES[self.write]

    @property
    def code_key(self) -> str:
        """The key under which the table's code is given."""
        return next(key for key in _CODE_KEYS if getattr(self, key) is not None)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        mistakes = self._engine_mistakes() + self._write_mistakes()
        if mistakes:
            raise ValueError("; ".join(mistakes))
        return self

    def _engine_mistakes(self) -> list[str]:
        mistakes = []
        if sum(getattr(self, key) is not None for key in _CODE_KEYS) != 1:
            mistakes.append("give exactly one of sql, sql_file, spark_job and python_job")
        if "spark" in self.model_fields_set and not self.spark_job:
            mistakes.append("`spark` applies only to a spark_job")
        if self.memory and not self.python_job:
            mistakes.append("`memory` applies only to a python_job")
        return mistakes

    def _write_mistakes(self) -> list[str]:
        mistakes = []
        keyed = self.write_mode.keyed
        if keyed and not self.key:
            mistakes.append(f"write: {self.write} needs `key`")
        if self.key and not keyed:
            mistakes.append("`key` applies only to write: upsert or history; to test uniqueness, add a `unique` check")
        if self.write_mode.grouped != bool(self.by):
            mistakes.append("write: replace and `by` go together, as in by: [day]")
        if self.incremental and not self.write_mode.keeps_rows:
            mistakes.append(
                "an incremental table that overwrites would lose earlier rows: add write: append, upsert or replace"
            )
        if not self.write_mode.versioned:
            mistakes += [f"`{key}` needs write: history" for key in _HISTORY_KEYS if key in self.model_fields_set]
        named = [name.lower() for name in (*self.key, *(self.track or []), *self.ignore)]
        mistakes += [
            f"column {name} is named twice in key, track and ignore"
            for name in sorted(set(named))
            if named.count(name) > 1
        ]
        return mistakes

    def code_files(self) -> list[str]:
        return [self.sql_file.replace("\\", "/")] if self.sql_file else []

    def suffixes(self) -> tuple[str, ...]:
        """What is added to the table's name to name each table that a step writes."""
        return ("", "_rejects") if any(check.on_fail == "reject" for check in self.checks) else ("",)
