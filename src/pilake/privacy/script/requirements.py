"""Which of the source's columns a frame's columns were made from, and so which consents each of them needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilake.pipeline.names import plain_name
from pilake.privacy.consents import EVERY, attribute_among

# These are the names of the source's columns that one column was made from, or None where that cannot be proved.
Origins = frozenset[str] | None

_OWN_HEADER = "Read the data with a pandas reader under the source's own header, and rename its columns afterwards."


@dataclass(frozen=True)
class Lineage:
    origins: Sequence[Origins]  # There is one entry for each of `labels_of(frame)`.
    header: frozenset[str] = frozenset()  # These are all the source's columns, whether they were read or not.
    per_record: bool = False  # Each record has keys of its own, as in JSON, so the header may change between rows.
    advice: str = _OWN_HEADER  # This tells the user how to prove the origins that are None.


@dataclass(frozen=True)
class Requirement:
    """The attributes that a person must consent to before their value in one column is released."""

    certain: frozenset[str]  # The column is known to hold these.
    possible: frozenset[str] = frozenset()  # The column cannot be shown not to hold these.
    advice: str = ""


def index_levels(frame: pd.DataFrame) -> list[int]:
    """The positions of the index levels that hold data. Only pandas' own row numbers hold none."""
    is_numbering = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    return [] if is_numbering else list(range(frame.index.nlevels))


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with those index levels as its first columns."""
    return frame.reset_index(allow_duplicates=True) if index_levels(frame) else frame


def raw_labels_of(frame: pd.DataFrame) -> list[Any]:
    """The labels of the index levels that hold data, and then those of the columns."""
    return [*(frame.index.names[level] for level in index_levels(frame)), *frame.columns]


def labels_of(frame: pd.DataFrame) -> list[str]:
    return list(map(_plain_label, raw_labels_of(frame)))


def plain_names(names: Iterable[Any]) -> frozenset[str]:
    return frozenset(map(_plain_label, names))


def _plain_label(label: Any) -> str:
    """A header of several rows is known by its last row, and an index with no name by an empty string."""
    label = label[-1] if isinstance(label, tuple) else label
    return "" if label is None else plain_name(str(label))


def unknown_lineage(frame: pd.DataFrame, advice: str = _OWN_HEADER) -> Lineage:
    return Lineage([None] * len(raw_labels_of(frame)), advice=advice)


def own_lineage(frame: pd.DataFrame, header: Iterable[Any] = (), *, per_record: bool = False) -> Lineage:
    """The lineage of a frame whose labels are the source's own. `header` adds the columns that were not read."""
    labels = raw_labels_of(frame)
    # Flattening turns the object `nome` into `nome.civil` and so on, and the source still has `nome`.
    objects = (label.partition(".")[0] for label in labels if per_record and isinstance(label, str))
    origins = [frozenset([label]) for label in labels_of(frame)]
    return Lineage(origins, plain_names([*labels, *objects, *header]), per_record)


class ColumnPolicy:
    """Works out what each column of a frame requires, from its label, its lineage and the dataset's declaration."""

    def __init__(self, subjects: Sequence[str], personal: Sequence[str] | None, registered: Sequence[str]) -> None:
        """With `personal` as None, every column is personal, and the attributes in the registry name the known ones."""
        self._subjects, self._all_are_personal = subjects, personal is None
        self._declared = [name for name in (registered if personal is None else personal) if name != EVERY]

    def requirements(self, frame: pd.DataFrame, lineage: Lineage) -> list[Requirement]:
        """There is one for each of `labels_of(frame)`."""
        missing = frozenset(self._declared) - lineage.header - set(self._subjects)
        apart = self._never_together(frame) if lineage.per_record else {}
        columns = enumerate(zip(raw_labels_of(frame), lineage.origins, strict=True))
        return [
            self._requirement(label, origins, missing | apart.get(position, frozenset()), lineage.advice)
            for position, (label, origins) in columns
        ]

    def _requirement(self, raw_label: Any, origins: Origins, missing: frozenset[str], advice: str) -> Requirement:
        label = _plain_label(raw_label)
        if label in self._subjects:  # A row is released only if this value is the identifier of someone who consents.
            return Requirement(frozenset([label]))
        # Any row of a header of several rows, and any part of `pessoa.nome`, may be the name that was declared.
        parts = plain_names(raw_label if isinstance(raw_label, tuple) else str(raw_label).split("."))
        names = {label, *(origins or ()), *parts.intersection(self._declared)}
        certain = frozenset(filter(None, map(self._attribute, names)))
        if origins is None:
            possible = frozenset([*self._declared, *([EVERY] if self._all_are_personal else [])])
            return Requirement(certain, possible - certain, advice)
        if all(attribute_among(self._declared, name) for name in origins):
            return Requirement(certain)
        # A personal column that the source seems to lack may be this one, under a new name.
        return Requirement(certain, missing - certain, self._advice_on(missing))

    def _attribute(self, name: str) -> str | None:
        return attribute_among(self._declared, name) or (name or EVERY if self._all_are_personal else None)

    def _never_together(self, frame: pd.DataFrame) -> dict[int, frozenset[str]]:
        """For each column, the personal ones that no record has beside it. It may be their name in other records."""
        apart: dict[int, frozenset[str]] = {}
        flat = flattened(frame)
        for position, label in enumerate(labels_of(frame)):
            if label in self._declared and label not in self._subjects:
                filled = flat.iloc[:, position].notna().to_numpy()
                if filled.any() and not filled.all():
                    for other, together in enumerate(flat[filled].notna().any()):
                        apart[other] = apart.get(other, frozenset()) | (set() if together else {label})
        return apart

    def _advice_on(self, missing: frozenset[str]) -> str:
        names = " or ".join(f"`{name}`" for name in sorted(missing))
        if self._all_are_personal:
            return f"Consents name {names}, which the source lacks. Declare the dataset's `personal.columns`."
        return (
            f"The source, or a part of it, has no column {names}. "
            "Restore its header, or bring `personal.columns` and the consents up to date with it."
        )
