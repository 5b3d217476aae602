"""Takes out of one pandas frame the rows and values that a permit does not release."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pilake.privacy.identifiers import looks_like_cpfs
from pilake.privacy.permits import Permit, Tally
from pilake.privacy.script.requirements import ColumnPolicy, Lineage, flattened, index_levels, labels_of


@dataclass
class Filtered:
    frame: pd.DataFrame
    tally: Tally = field(default_factory=Tally)
    # These columns lost values only for want of proof. Each has the advice on how to give it.
    unproven: dict[str, str] = field(default_factory=dict)


def holds_cpfs(frame: pd.DataFrame) -> bool:
    return any(looks_like_cpfs(_to_arrow(values)) for _, values in frame.head(300).items())


def filter_frame(
    frame: pd.DataFrame, lineage: Lineage, permit: Permit, subjects: Sequence[str], policy: ColumnPolicy
) -> Filtered:
    result = Filtered(frame)
    levels, labels = index_levels(frame), labels_of(frame)
    flat = flattened(frame)
    requirements = policy.requirements(frame, lineage)
    people = [_to_arrow(flat.iloc[:, position]) for position, label in enumerate(labels) if label in subjects]
    attributes = sorted({name for one in requirements for name in one.certain | one.possible})
    verdict = permit.judge(people, attributes, result.tally)
    if verdict.released.all() and not verdict.denied:
        return result

    flat = flat[verdict.released].copy()
    denied = {name: rows[verdict.released] for name, rows in verdict.denied.items()}
    for position, requirement in enumerate(requirements):
        certain, possible = (_any_of(denied, names, len(flat)) for names in (requirement.certain, requirement.possible))
        if possible.any() and flat.iloc[possible & ~certain, position].notna().any():
            result.unproven[labels[position] or "the index"] = requirement.advice
        if (withheld := certain | possible).any():
            flat.isetitem(position, _nullable(flat.iloc[:, position]).mask(withheld))
            result.tally.blank("|".join(sorted(requirement.certain)) or "unproven", int(withheld.sum()))
        # The list of categories is written to outputs too, so it must not keep a withheld value.
        kind = flat.dtypes.iloc[position]
        if isinstance(kind, pd.CategoricalDtype) and (requirement.certain or requirement.possible or not kind.ordered):
            flat.isetitem(position, flat.iloc[:, position].cat.remove_unused_categories())
    result.frame = _with_index_of(frame, flat, len(levels))
    return result


def _any_of(denied: dict[str, np.ndarray], attributes: frozenset[str], rows: int) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(rows, bool), *(denied[name] for name in attributes if name in denied)])


def _with_index_of(original: pd.DataFrame, flat: pd.DataFrame, levels: int) -> pd.DataFrame:
    """Turns the first columns back into the index, or numbers the rows as if the source had held no others."""
    if not levels:
        flat.index = pd.RangeIndex(original.index.start, original.index.start + len(flat))
        return flat
    flat.columns = pd.RangeIndex(flat.shape[1])
    indexed = flat.set_index(list(range(levels)))
    indexed.index.names, indexed.columns = original.index.names, original.columns
    return indexed


def _nullable(values: pd.Series) -> pd.Series:
    """Without this, one NULL would turn everybody's whole numbers into floats."""
    return values.convert_dtypes() if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub" else values


def _to_arrow(values: pd.Series) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # The column mixes numbers and text.
        return pa.array(values.astype("string"), from_pandas=True)
