"""SQL functions for identifiers. All engines run this same code, so their results can be joined."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pilake.jobs.frames import on_column
from pilake.privacy.identifiers import identify
from pilake.privacy.keys import pseudonyms


def is_valid_cpf(values: Any) -> pa.Array:
    return pa.array(identify(values).is_cpf())


def normalize_cpf(values: Any) -> pa.Array:
    people = identify(values)
    return pc.utf8_lpad(pa.array(people.numbers, mask=~people.is_cpf()).cast(pa.string()), 11, "0")


def mask_cpf(values: Any) -> pa.Array:
    return pc.replace_substring_regex(normalize_cpf(values), r"^...(...)(...)..$", r"***.\1.\2-**")


def _functions(pseudonym_key: bytes | None) -> dict[str, tuple[Callable[[Any], pa.Array], str]]:
    found: dict[str, tuple[Callable[[Any], pa.Array], str]] = {
        "is_valid_cpf": (is_valid_cpf, "BOOLEAN"),
        "normalize_cpf": (normalize_cpf, "STRING"),
        "mask_cpf": (mask_cpf, "STRING"),
    }
    return {**found, "pseudonym": (partial(pseudonyms, pseudonym_key), "STRING")} if pseudonym_key else found


def register_in_duckdb(connection: Any, pseudonym_key: bytes | None) -> None:
    for name, (function, kind) in _functions(pseudonym_key).items():
        options = {"type": "arrow", "null_handling": "special"}
        connection.create_function(f"_{name}", _of_one_argument(function), ["VARCHAR"], kind, **options)
        connection.execute(f"CREATE TEMP MACRO {name}(value) AS _{name}(CAST(value AS VARCHAR))")


def register_in_spark(spark: Any, pseudonym_key: str | None) -> None:
    """Called in the job's driver."""
    from pyspark.sql.functions import arrow_udf

    for name, (function, kind) in _functions(bytes.fromhex(pseudonym_key or "")).items():
        spark.udf.register(name, arrow_udf(_of_one_argument(function), kind))  # type: ignore[call-overload]


def register_in_python(run: Any, pseudonym_key: str | None) -> None:
    """Called in a Python job's process. Each takes a column of any library, or one value, and gives back its like."""
    for name, (function, _) in _functions(bytes.fromhex(pseudonym_key or "")).items():
        setattr(run, name, partial(on_column, function))


def _of_one_argument(function: Callable[[Any], pa.Array]) -> Callable[[pa.Array], pa.Array]:
    def call(values: pa.Array) -> pa.Array:  # both engines read this signature
        return function(values)

    return call
