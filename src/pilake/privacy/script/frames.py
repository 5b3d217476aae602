"""The gate on one pandas frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pilake.lake.names import plain_name
from pilake.privacy.consents import attribute_among
from pilake.privacy.identifiers import looks_like_cpfs
from pilake.privacy.permits import Permit, Tally


def labels_of(frame: pd.DataFrame) -> list[str]:
    """The plain names of the index levels that have one, then of the columns."""
    names = [*(name for name in frame.index.names if name is not None), *frame.columns]
    return [plain_name(str(name[-1] if isinstance(name, tuple) else name)) for name in names]


def holds_cpfs(frame: pd.DataFrame) -> bool:
    return any(looks_like_cpfs(_arrow(values)) for _, values in frame.head(300).items())


def gate_frame(
    frame: pd.DataFrame, permit: Permit, subjects: Sequence[str], personal: Sequence[str] | None, tally: Tally
) -> pd.DataFrame:
    """A frame with only what the permit releases. Without a list of `personal` columns, all are."""
    if not permit.filters:
        tally.rows += len(frame)
        return frame
    levels = [name for name in frame.index.names if name is not None]
    labels, flat = labels_of(frame), frame
    if levels:
        flat = frame.reset_index(levels, allow_duplicates=True)
    attributes = [label if personal is None else attribute_among(personal, label) for label in labels]
    guarded = {place: name for place, name in enumerate(attributes) if name is not None}
    people = [_arrow(flat.iloc[:, place]) for place, label in enumerate(labels) if label in subjects]
    verdict = permit.judge(people, list(dict.fromkeys(guarded.values())), tally)
    if verdict.released.all() and not verdict.denied:
        return frame

    flat = flat[verdict.released].copy()
    for place, name in guarded.items():
        if name in verdict.denied:
            denied = verdict.denied[name][verdict.released]
            flat.isetitem(place, _nullable(flat.iloc[:, place]).mask(denied))
            tally.blank(name, int(np.count_nonzero(denied)))
    for place, kind in enumerate(flat.dtypes):
        if isinstance(kind, pd.CategoricalDtype) and (place in guarded or not kind.ordered):  # these are written too
            flat.isetitem(place, flat.iloc[:, place].cat.remove_unused_categories())
    if levels:
        return flat.set_index(levels)
    if isinstance(frame.index, pd.RangeIndex):  # as if the file had held only these rows
        flat.index = pd.RangeIndex(frame.index.start, frame.index.start + len(flat))
    return flat


def _nullable(values: pd.Series) -> pd.Series:
    """Without this, one NULL would turn everybody's whole numbers into floats."""
    return values.convert_dtypes() if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub" else values


def _arrow(values: pd.Series) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        return pa.array(values.astype("string"), from_pandas=True)
