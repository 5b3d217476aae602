"""Reads what another version of Pilake may have stored."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def from_stored(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from its stored fields. Those that a later version has added are left out."""
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})
