"""Who consents to what at one moment, worked out from the registry's grants and revocations.

A person's latest word on an attribute stands: a revocation ends every earlier grant of the attributes that it names.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pilake.lake.types import TIMESTAMP

EVERY = "*"  # in a file, all attributes; in `Grants.attributes`, those that no consent names
SCHEMA = pa.schema(
    [
        ("subject", pa.int64()),  # a token; rows are stored in its order
        ("purpose", pa.string()),
        ("attributes", pa.string()),
        ("granted_at", TIMESTAMP),
        ("revoked_at", TIMESTAMP),
        ("since", pa.int64()),  # the registry version that added the row
        ("until", pa.int64()),  # the version that corrected it
    ]
)
NEVER = np.iinfo(np.int64).min
_FOR_EVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Grants:
    people: np.ndarray  # sorted tokens of all who have ever spoken on the purpose
    attributes: list[str]
    allowed: np.ndarray  # for each attribute, a flag for each person and a last one, false, for strangers
    moment: int  # the latest grant or revocation that has taken effect, in microseconds

    def rows(self, tokens: np.ndarray) -> np.ndarray:
        return positions(self.people, tokens)

    def may_use(self, attribute: str, rows: np.ndarray) -> np.ndarray:
        return self.allowed[self.attributes.index(attribute if attribute in self.attributes else EVERY)][rows]

    def consents(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.allowed.any(axis=0))[rows]

    def beyond(self, other: "Grants", attributes: Sequence[str] | None) -> np.ndarray:
        """The people who allow something here that they do not allow in `other`. None stands for any attribute."""
        mine, theirs = np.arange(len(self.people)), other.rows(self.people)
        more = self.consents(mine) & ~other.consents(theirs)
        for name in {*self.attributes, *other.attributes} if attributes is None else attributes:
            more |= self.may_use(name, mine) & ~other.may_use(name, theirs)
        return self.people[more]


def attribute_among(declared: Sequence[str], *spellings: str) -> str | None:
    """The declared attribute that a column is. A repeated header gives `nome_2`, which is as personal as `nome`."""
    stems = (re.sub(r"_\d+$", "", name) for name in spellings)
    return next((name for name in (*spellings, *stems) if name in declared), None)


def positions(people: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Where each token is in a sorted array, or the array's length if it is not there."""
    if not len(people):
        return np.zeros(len(tokens), np.intp)
    # Searching in rough order keeps the array in the cache, which is several times faster on a large registry.
    order = np.argsort((tokens >> 48).astype(np.int16), kind="stable")
    sought = tokens[order]
    near = np.searchsorted(people, sought)
    near[people.take(near, mode="clip") != sought] = len(people)
    found = np.empty(len(tokens), np.intp)
    found[order] = near
    return found


def grants_at(rows: pa.Table, moment: int) -> Grants:
    """`rows` are those of one purpose that count, in the order of their subjects."""
    if not rows.num_rows:
        return Grants(np.empty(0, np.int64), [EVERY], np.zeros((1, 1), bool), 0)
    tokens = rows["subject"].to_numpy()
    granted = _instants(rows["granted_at"], NEVER)
    given = np.where(granted <= moment, granted, NEVER)
    taken = np.broadcast_to(NEVER, len(tokens))
    latest = int(given.max())
    if rows["revoked_at"].null_count < len(tokens):
        revoked = _instants(rows["revoked_at"], _FOR_EVER)
        # A grant made at the instant of a revocation is a new one, unless it is the grant that was revoked.
        taken = np.where(revoked <= moment, np.maximum(revoked, granted + 1), NEVER)
        latest = max(latest, int(revoked.max(initial=NEVER, where=revoked <= moment)))

    spellings = rows["attributes"].combine_chunks().dictionary_encode()
    lists = [set(text.split("|")) for text in spellings.dictionary.to_pylist()]
    attributes = sorted(set().union({EVERY}, *lists))
    repeats = tokens[1:] == tokens[:-1]
    starts = np.flatnonzero(np.concatenate([[True], ~repeats])) if repeats.any() else None
    people = tokens if starts is None else tokens[starts]
    allowed = np.zeros((len(attributes), len(people) + 1), bool)
    for flags, name in zip(allowed, attributes, strict=True):
        covers = np.array([name in names or EVERY in names for names in lists])
        yes, no = given, taken
        if not covers.all():
            yes, no = (np.where(covers[spellings.indices.to_numpy()], times, NEVER) for times in (given, taken))
        if starts is not None:
            yes, no = np.maximum.reduceat(yes, starts), np.maximum.reduceat(no, starts)
        flags[:-1] = (yes != NEVER) & (yes >= no)
    return Grants(people, attributes, allowed, latest)


def _instants(column: pa.ChunkedArray, default: int) -> np.ndarray:
    numbers = column.cast(pa.int64())
    return (numbers.fill_null(default) if numbers.null_count else numbers).to_numpy()
