"""Reasons to doubt an invoice. A doubtful invoice is still loaded, with the reasons in its column `flags`."""

import re
from itertools import product
from operator import mul

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pilake.sources.nfe.frames import Frame
from pilake.sources.nfe.tree import Indexes

Mask = NDArray[np.bool_]

_KEY = re.compile(r"[0-9]{6}[0-9A-Z]{12}[0-9]{26}")
_WEIGHTS = [2 + (42 - position) % 8 for position in range(43)]
_ZEROS = ord("0") * sum(_WEIGHTS)
_ADDED = ("vprod", "vserv", "vfrete", "vseg", "voutro", "vii", "vipi", "vipidevol")


def check_digit(key: str) -> str:
    """The last digit of an access key, from the 43 characters before it. A letter is worth its code minus 48."""
    remainder = (sum(map(mul, key.encode(), _WEIGHTS)) - _ZEROS) % 11
    return "0" if remainder < 2 else str(11 - remainder)


def bad_key(key: str | None) -> bool:
    return not (key and _KEY.fullmatch(key) and check_digit(key) == key[43])


def items_disagree(invoices: Frame, items: Frame, owners: Indexes) -> Mask:
    """Whether the items that count do not add up to vProd. Services may be totalled apart from it, in vServ."""
    counted = _cents(items, "vprod") * ~_is(items, "indtot", "0")
    total, declared = _sums(counted, owners, invoices.size), _cents(invoices, "vprod")
    services = _sums(counted * _present(items, "issqn_vbc"), owners, invoices.size)
    return (total != declared) & (total - services != declared)


def total_disagrees(invoices: Frame, items: Frame, owners: Indexes) -> Mask:
    """Whether no lawful sum of the other totals gives vNF. Which taxes it includes depends on the operation."""

    def total(*names: str) -> NDArray[np.int64]:
        return np.sum([_cents(invoices, name) for name in names], axis=0)

    gap = total("vnf", "vdesc") - total(*_ADDED)
    optional = [
        -total("vicmsdeson"),
        total("vst", "vfcpst"),
        total("vicmsmonoreten"),
        total("vibs", "vcbs", "vis"),
        _sums(_cents(items, "pisst_vpis") + _cents(items, "cofinsst_vcofins"), owners, invoices.size),
    ]
    lawful = np.array(list(product((0, 1), repeat=len(optional)))) @ np.array(optional)
    # An import's total also takes in customs costs and taxes that have no field among the totals.
    imported = np.bincount(owners[_present(items, "ii_vbc")], minlength=invoices.size) > 0
    return ((lawful != gap).all(axis=0) & ~imported) | ~_present(invoices, "vnf")


class SeenKeys:
    """The content that each access key first came with in this run, in 16 bytes a key."""

    LIMIT = 4_000_000  # past this, only silver finds the keys that have two contents

    def __init__(self) -> None:
        self._runs: list[NDArray[np.int64]] = []  # rows of keys and contents, sorted by key; the largest run first

    def reused(self, keys: list[str | None], digests: list[str]) -> Mask:
        pairs = np.array([list(map(hash, keys)), list(map(hash, digests))], np.int64)
        distinct, first, positions = np.unique(pairs[0], return_index=True, return_inverse=True)
        contents, new = pairs[1, first], np.ones(len(distinct), bool)
        for run in self._runs:
            places = np.searchsorted(run[0], distinct).clip(max=run.shape[1] - 1)
            known = run[0, places] == distinct
            contents[known] = run[1, places[known]]
            new &= ~known
        if new.any() and sum(run.shape[1] for run in self._runs) < self.LIMIT:
            self._add(np.array([distinct[new], contents[new]]))
        return (contents[positions] != pairs[1]) & (pairs[0] != hash(None))

    def _add(self, run: NDArray[np.int64]) -> None:
        while self._runs and self._runs[-1].shape[1] <= run.shape[1] < self.LIMIT // 8:
            run = np.concatenate([self._runs.pop(), run], axis=1)
            run = run[:, np.argsort(run[0], kind="stable")].copy(order="C")
        self._runs.append(run)


def with_flag(flags: list[str | None], name: str, mask: Mask) -> list[str | None]:
    for row in np.flatnonzero(mask).tolist():
        flags[row] = f"{flags[row]},{name}" if flags[row] else name
    return flags


def _cents(frame: Frame, name: str) -> NDArray[np.int64]:
    """A decimal(15,2) lies whole in the low half of its 128 bits. NULL counts as zero."""
    if name not in frame.columns:
        return np.zeros(frame.size, np.int64)
    column = frame.columns[name]
    return np.frombuffer(column.buffers()[1], np.int64, 2 * frame.size, 16 * column.offset)[::2] * _present(frame, name)


def _present(frame: Frame, name: str) -> Mask:
    if name not in frame.columns:
        return np.zeros(frame.size, bool)
    return frame.columns[name].is_valid().to_numpy(zero_copy_only=False)


def _is(frame: Frame, name: str, value: str) -> Mask:
    if name not in frame.columns:
        return np.zeros(frame.size, bool)
    return pc.equal(frame.columns[name], value).fill_null(False).to_numpy(zero_copy_only=False)


def _sums(amounts: NDArray[np.int64], owners: Indexes, size: int) -> NDArray[np.int64]:
    sums = np.zeros(size, np.int64)
    np.add.at(sums, owners, amounts)
    return sums
