"""Parses a batch of documents, and accounts for each: loaded, rejected, or not an invoice."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from pilake.sources.base import Reject, Rows
from pilake.sources.nfe.feed import Document
from pilake.sources.nfe.frames import all_paths
from pilake.sources.nfe.layout import PARTS, ROOTS, Layout
from pilake.sources.nfe.plain import Unreadable, inflated, plain_xml
from pilake.sources.nfe.rows import RowBuilder
from pilake.sources.nfe.tree import MAX_DEPTH, Paths, Tree

READ, LOADED, REJECTED, OTHER = "documents read", "documents loaded", "documents rejected", "documents not an invoice"
TREE_BYTES = 8 << 20


@dataclass
class Parsed:
    rows: list[Rows] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def reject(self, document: Document, reason: str, line: int | None = None) -> None:
        # The origin stays the archive's name, so that a corrected archive replaces its rejects too.
        reason = f"{document.name}: {reason}" if document.name else reason
        raw = document.data
        with suppress(Unreadable):
            raw = inflated(raw)
        self.rejects.append(Reject(document.origin, line, reason, raw))
        self.counts[REJECTED] += 1


class Parser:
    def __init__(
        self, columns: Mapping[str, tuple[str, str]] | None = None, keep_xml: bool = False, encoding: str | None = None
    ) -> None:
        self.layout = Layout(columns or {}, keep_xml)
        self._paths = Paths([*all_paths(self.layout), *PARTS])
        self._keep_xml = keep_xml
        self._encoding = encoding

    def parse(self, documents: Sequence[Document]) -> Parsed:
        parsed = Parsed(counts=Counter({READ: len(documents)}))
        for group in self._readable(documents, parsed):
            tree = Tree([xml for _, xml in group], self._paths)
            if refused := _refused(tree, [len(xml) for _, xml in group]):
                for position, reason in refused.items():
                    parsed.reject(group[position][0], reason)
                group = [pair for position, pair in enumerate(group) if position not in refused]
                tree = Tree([xml for _, xml in group], self._paths)
            builder = RowBuilder(tree, [document for document, _ in group], self.layout, self._keep_xml)
            parsed.rows += [*builder.invoices(), *builder.events()]
            parsed.counts.update({LOADED: len(builder.used), OTHER: len(group) - len(builder.used)})
        return parsed

    def _readable(self, documents: Sequence[Document], parsed: Parsed) -> Iterator[list[tuple[Document, bytes]]]:
        """In groups of a bounded size, since compressed documents may have grown."""
        group, size = [], 0
        for document in documents:
            try:
                if document.problem:
                    raise Unreadable(document.problem)
                xml = plain_xml(document.data, self._encoding)
            except Unreadable as error:
                parsed.reject(document, error.reason, error.line)
                continue
            group.append((document, xml))
            size += len(xml)
            if size >= TREE_BYTES:
                yield group
                group, size = [], 0
        if group:
            yield group


def _refused(tree: Tree, sizes: list[int]) -> dict[int, str]:
    """A row takes a few kilobytes of memory, so a document may not consist of millions of empty ones."""
    roots = tree.find(*ROOTS["item"], *ROOTS["payment"], *ROOTS["event"], *ROOTS["protocol"], *PARTS)
    rows = np.bincount(tree.document_of(roots), minlength=len(sizes))
    crowded = np.flatnonzero(rows > 100 + np.array(sizes) // 50)
    refused = dict.fromkeys(crowded.tolist(), "holds more items than its size leaves room for")
    return refused | dict.fromkeys(tree.too_deep.tolist(), f"nested deeper than the limit of {MAX_DEPTH} levels")
