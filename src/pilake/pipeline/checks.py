"""The keys of a data check."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from pilake.pipeline.base import Names, Spec

_KINDS = ("condition", "not_null", "unique", "references", "row_count")


class RowCount(Spec):
    min: int = Field(default=0, ge=0, description="The fewest rows allowed.")
    max: int | None = Field(default=None, ge=0, description="The most rows allowed.")


class Check(Spec):
    name: str = Field(default="", description="Names the check in messages and in `_reason`.")
    condition: str | None = Field(default=None, description="DuckDB SQL that must be true for each row.")
    not_null: Names | None = Field(default=None, min_length=1, description="Columns that must have a value.")
    unique: Names | None = Field(
        default=None, min_length=1, description="Columns whose values, together, no two rows may share."
    )
    references: str | None = Field(
        default=None, description="LAYER.TABLE.COLUMN, which must hold each value of `column`."
    )
    column: str | None = Field(default=None, description="The column that `references` tests.")
    row_count: RowCount | None = Field(default=None, description="Bounds on the table's rows after the write.")
    on_fail: Literal["warn", "reject", "fail"] = Field(
        default="fail",
        description="Whether a failing row is written and counted, goes to NAME_rejects, or stops the write.",
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a check has exactly one of {', '.join(_KINDS)}")
        if self.condition is not None and not self.condition.strip():
            raise ValueError("the condition is empty: write one such as total > 0")
        if self.row_count and self.row_count.max is not None and self.row_count.min > self.row_count.max:
            raise ValueError("row_count's min is over its max")
        if self.references is not None and not re.fullmatch(r"\w+\.\w+\.\w+", self.references):
            raise ValueError("write references as LAYER.TABLE.COLUMN, such as silver.sellers.id")
        if (self.references is None) != (self.column is None):
            raise ValueError(
                "`references` and `column` go together: {column: seller_id, references: silver.sellers.id}"
            )
        if self.row_count and self.on_fail == "reject":
            raise ValueError("row_count has no rows to reject: use on_fail: warn or fail")
        return self

    @property
    def label(self) -> str:
        if self.name or self.condition:
            return self.name or str(self.condition)
        if self.references:
            return f"{self.column} references {self.references}"
        if self.row_count:
            return "row_count"
        return f"{'unique' if self.unique else 'not_null'}({', '.join(self.unique or self.not_null or [])})"

    @property
    def referenced_table(self) -> str | None:
        return self.references.rpartition(".")[0].lower() if self.references else None
