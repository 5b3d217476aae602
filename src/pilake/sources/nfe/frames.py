"""The rows of one kind in a tree: a column for each of the layout's paths."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.sources.nfe.layout import LIST, ROOTS, Column, Layout
from pilake.sources.nfe.tree import Indexes, Tree
from pilake.sources.nfe.values import typed


class Frame:
    """`columns` leaves out those that no row has a value for. `rescued` holds what did not fit, by row and column."""

    def __init__(self, tree: Tree, layout: Layout, kind: str) -> None:
        self.roots = tree.find(*ROOTS[kind])
        self.size = len(self.roots)
        self.documents = tree.document_of(self.roots)
        self.columns: dict[str, pa.Array] = {}
        self.rescued: dict[int, dict[str, str]] = defaultdict(dict)
        self.filled = np.zeros(self.size, bool)  # whether a row has any value
        for column in layout.columns[kind] if self.size else []:
            self._read(tree, kind, column)

    def rows_of(self, elements: Indexes) -> Indexes:
        """The row that each of these elements lies in."""
        return np.searchsorted(self.roots, elements, "right") - 1

    def values(self, name: str) -> list:
        return self.columns[name].to_pylist() if name in self.columns else [None] * self.size

    def keep(self, rows: Indexes) -> None:
        if len(rows) < self.size:
            self.roots, self.documents, self.size = self.roots[rows], self.documents[rows], len(rows)
            self.columns = {name: values.take(rows) for name, values in self.columns.items()}
            kept = {new: self.rescued[old] for new, old in enumerate(rows.tolist()) if old in self.rescued}
            self.rescued = defaultdict(dict, kept)

    def rescued_json(self) -> pa.Array | None:
        if not self.rescued:
            return None
        found = map(self.rescued.get, range(self.size))
        return pa.array([values and json.dumps(values, ensure_ascii=False) for values in found], pa.string())

    def _read(self, tree: Tree, kind: str, column: Column) -> None:
        paths = list(_element_paths(kind, column))
        elements = tree.find(*paths)
        if not len(elements):
            return
        last = column.paths[0].rpartition("/")[2]
        if last == "#":
            texts = tree.names(elements)
        else:
            texts = tree.attributes(elements, last[1:]) if last[0] == "@" else tree.texts(elements)
        rows = self.rows_of(elements)
        lengths = pc.binary_length(texts).to_numpy()
        if not lengths.all():
            texts, rows = texts.filter(lengths > 0), rows[lengths > 0]
        if not len(rows):
            return
        self.filled[rows] = True
        if column.type == LIST:
            offsets = np.searchsorted(rows, np.arange(self.size + 1)).astype(np.int32)
            self.columns[column.name] = pa.ListArray.from_arrays(offsets, texts, mask=pa.array(np.diff(offsets) == 0))
            return
        values, misfits = typed(texts, column.type)
        for position in reversed(misfits):
            self.rescued[int(rows[position])][column.name] = texts[position].as_py()
        if len(rows) != self.size or (rows[1:] == rows[:-1]).any():
            first = np.append(True, rows[1:] != rows[:-1])  # of a tag that repeats
            positions = np.full(self.size, -1)
            positions[rows[first]] = np.flatnonzero(first)
            values = values.take(pa.array(positions, mask=positions < 0))
        self.columns[column.name] = values


def all_paths(layout: Layout) -> Iterator[str]:
    for kind, columns in layout.columns.items():
        yield from ROOTS[kind]
        for column in columns:
            yield from _element_paths(kind, column)


def _element_paths(kind: str, column: Column) -> Iterator[str]:
    for root in ROOTS[kind]:
        for path in column.paths:
            yield "/".join([root, *(tag for tag in path.split("/") if tag[0] not in "@#")])
