"""A pipeline's parameters: how they are declared, and the values that one run gives them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from pilake.errors import ConfigError
from pilake.pipeline.base import Spec
from pilake.pipeline.problems import suggestion

MAX_CHARACTERS = 10_000
# These share a run's configuration, and Airflow's Trigger form, with the parameters.
RUN_OPTIONS = ("tables", "rebuild", "force", "allow_deletes")

Value = bool | int | float | str
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def _scalar(value: Any) -> Any:
    """YAML reads 2026-11-01 as a date, and Airflow's form can hold only its text."""
    if not isinstance(value, Value | date):
        raise ValueError("a parameter's value is text, a number, true or false")
    return value.isoformat() if isinstance(value, date) else value


Scalar = Annotated[Value, BeforeValidator(_scalar)]


class Param(Spec):
    default: Scalar = Field(description="It also sets the type: text, a whole number, a number, or true or false.")
    enum: list[Scalar] | None = Field(default=None, min_length=1, description="The only values that a run may give.")
    description: str = Field(default="", description="Shown in Airflow's Trigger form.")

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        self.accept(self.default)
        return self

    def accept(self, given: object) -> Value:
        """A value in the parameter's type. It may come as text, since a command line has nothing else."""
        value = _converted(_scalar(given), type(self.default))
        if self.enum and value not in [_converted(choice, type(self.default)) for choice in self.enum]:
            raise ValueError(f"the value must be one of {', '.join(map(str, self.enum))}")
        return value


def _converted(value: Value, kind: type) -> Value:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > MAX_CHARACTERS or "\0" in text:
        raise ValueError(f"a value has at most {MAX_CHARACTERS:,} characters, and no NUL")
    if kind is str:
        return text
    if kind is bool and text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError, OverflowError):
        if kind is not bool and math.isfinite(number := kind(text)):
            return number
    raise ValueError(f"the value must be {_KINDS[kind]}, as the default is")


def _declared(value: Any) -> Any:
    return value if isinstance(value, dict) else {"default": value}


Params = dict[
    Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")],
    Annotated[Param, BeforeValidator(_declared, json_schema_input_type=Param | Value)],
]


def values_of(declared: Mapping[str, Param], given: Mapping[str, object]) -> dict[str, Value]:
    """Every parameter's value for one run."""
    values = {name: param.default for name, param in declared.items()}
    for name, value in given.items():
        if name not in declared:
            known = f"It has {', '.join(declared)}." if declared else "Declare it under `params`."
            raise ConfigError(f"The pipeline has no parameter `{name}`.", suggestion(str(name), declared, known))
        try:
            values[name] = declared[name].accept(value)
        except ValueError as error:
            raise ConfigError(f"The parameter `{name}` is wrong: {error}.") from None
    return values
