"""The keys that make a database, a collection or an API incremental."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from pilake.pipeline.base import BronzeSpec, parse_duration
from pilake.pipeline.names import plain_name


def _lookback(value: Any) -> timedelta | int:
    if type(value) is not int:
        return parse_duration(value)
    if value < 0:
        raise ValueError("lookback cannot be negative")
    return value


Lookback = Annotated[timedelta | int, BeforeValidator(_lookback, json_schema_input_type=str | int)]


class CursorSpec(BronzeSpec):
    cursor: str | None = Field(default=None, min_length=1, description="A field that grows when a row is written.")
    lookback: Lookback | None = Field(
        default=None, description="How far behind the cursor to look for late rows: 10m for a time, 1000 for a number."
    )

    @model_validator(mode="after")
    def _cursor_goes_with_mode(self) -> Self:
        if self.mode == "incremental" and not self.cursor:
            raise ValueError("mode: incremental needs `cursor`, a field such as updated_at or id")
        if self.cursor and "mode" not in self.model_fields_set:
            raise ValueError("`cursor` needs mode: incremental")
        if self.lookback is not None and not self.cursor:
            raise ValueError("`lookback` needs `cursor`")
        return self

    def name_now(self, name: str) -> str:
        """What the source calls a column that `key` or `cursor` may name as it was before `renamed`."""
        return next((new for new, old in self.renamed.items() if plain_name(old) == plain_name(name)), name)

    def order_within_load(self) -> str | None:
        # Rows are loaded in the cursor's order, which is enough where it is inside a nested value.
        return self.cursor if self.cursor and "." not in self.cursor else None
