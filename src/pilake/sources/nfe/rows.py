"""The rows of invoices, items, payments and events in a tree of documents."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pilake.sources.base import Rows
from pilake.sources.nfe import doubts
from pilake.sources.nfe.events import merged_events
from pilake.sources.nfe.feed import Document
from pilake.sources.nfe.frames import Frame
from pilake.sources.nfe.layout import PARTS, Layout
from pilake.sources.nfe.plain import inflated
from pilake.sources.nfe.tree import Indexes, Tree

_WRAPPERS = ("NFe", "nfeProc", "evento", "procEventoNFe", "retEvento")


class RowBuilder:
    def __init__(self, tree: Tree, documents: list[Document], layout: Layout, keep_xml: bool) -> None:
        self._tree, self._documents, self._layout, self._keep_xml = tree, documents, layout, keep_xml
        self._origins = pa.array([document.origin for document in documents], pa.string())
        self._names = pa.array([document.name or None for document in documents], pa.string())
        self.used: set[int] = set()  # the documents that gave a row

    def invoices(self) -> Iterator[Rows]:
        tree = self._tree
        invoices, items, payments = (Frame(tree, self._layout, kind) for kind in ("invoice", "item", "payment"))
        invoices.keep(np.unique(invoices.rows_of(tree.find(*PARTS))))
        payments.keep(np.flatnonzero(payments.filled))
        if not invoices.size:
            return
        self.used.update(invoices.documents.tolist())
        owners = invoices.rows_of(items.roots)
        keys = self._add_protocols(invoices, [key and key.removeprefix("NFe") for key in invoices.values("chnfe")])
        digests = [_digest(*parts).hex()[:32] for parts in tree.contents(invoices.roots)]
        invoices.columns |= {
            "chnfe": pa.array(keys, pa.string()),
            "invoice_id": self._ids(invoices.documents, digests),
            "item_count": pa.array(np.bincount(owners, minlength=invoices.size), pa.int64()),
            "digest": pa.array(digests, pa.string()),
            "flags": pa.array(_flags(invoices, items, payments, keys), pa.string()),
        }
        yield self._rows("_invoices", invoices.columns | self._about(invoices.documents, invoices.roots), invoices)

        payers = invoices.rows_of(payments.roots)
        payments.columns["npag"] = pa.array(_ordinals(payers), pa.int64())
        for suffix, frame, rows in (("_items", items, owners), ("_payments", payments, payers)):
            if frame.size:
                links = {name: invoices.columns[name].take(rows) for name in ("chnfe", "invoice_id")}
                yield self._rows(suffix, frame.columns | links, frame)

    def events(self) -> Iterator[Rows]:
        events = merged_events(self._tree, Frame(self._tree, self._layout, "event"))
        if not events:
            return
        documents = np.array([event.document for event in events])
        columns = {
            column.name: pa.array([event.values.get(column.name) for event in events], column.type)
            for column in self._layout.columns["event"]
        }
        flags = doubts.with_flag([None] * len(events), "check_digit", _bad_keys(columns["chnfe"].to_pylist()))
        flags = doubts.with_flag(flags, "bad_value", np.array([bool(event.rescued) for event in events]))
        columns["flags"] = pa.array(flags, pa.string())
        columns["event_id"] = self._ids(documents, [repr(event.values) for event in events])
        columns |= self._about(documents, np.array([event.element for event in events]))
        rescued = [json.dumps(event.rescued, ensure_ascii=False) if event.rescued else None for event in events]
        self.used.update(documents.tolist())
        yield Rows(
            self._table("_events", columns), self._origins.take(documents), pa.array(rescued, pa.string()), "_events"
        )

    def _add_protocols(self, invoices: Frame, keys: list[str | None]) -> list[str | None]:
        """Give each invoice the authority's answer to it. One that has lost its Id takes the answer's key."""
        protocols = Frame(self._tree, self._layout, "protocol")
        if not protocols.size:
            return keys
        answered = protocols.values("prot_chnfe")
        by_key = {pair: row for row, pair in enumerate(zip(protocols.documents.tolist(), answered, strict=True))}
        # In an nfeProc the two are cousins, and belong together even if somebody has edited one of the keys.
        parents = self._tree.parents
        by_place = {place: row for row, place in enumerate(parents[parents[protocols.roots]].tolist())}
        places = parents[parents[invoices.roots]].tolist()
        sharing = Counter(places)
        rows = []
        for row, (document, place) in enumerate(zip(invoices.documents.tolist(), places, strict=True)):
            found = by_place.get(place) if sharing[place] == 1 else None
            if found is None or answered[found] != keys[row]:
                found = by_key.get((document, keys[row]), found)
            rows.append(found)
            if found is not None:
                keys[row] = keys[row] or answered[found]
                if found in protocols.rescued:
                    invoices.rescued[row] |= protocols.rescued[found]
        invoices.columns |= {
            name: values.take(pa.array(rows, pa.int64())) for name, values in protocols.columns.items()
        }
        return keys

    def _ids(self, documents: Indexes, contents: list[str]) -> pa.Array:
        """The same in every run, and different for each copy of an invoice, which its access key is not."""
        ids = []
        for position, ordinal, content in zip(documents.tolist(), _ordinals(documents).tolist(), contents, strict=True):
            origin, name, *_ = self._documents[position]
            ids.append(int.from_bytes(_digest(f"{origin}\0{name}\0{ordinal}\0{content}".encode())[:8]) >> 1)
        return pa.array(ids, pa.int64())

    def _about(self, documents: Indexes, elements: Indexes) -> dict[str, pa.Array]:
        """Of a document with several invoices or events, each row keeps only its own part."""
        columns = {"document": self._names.take(documents)}
        if self._keep_xml:
            alone = np.bincount(documents) == 1
            kept = [
                inflated(self._documents[position].data)
                if alone[position]
                else self._tree.markup(self._wrapper(element))
                for position, element in zip(documents.tolist(), elements.tolist(), strict=True)
            ]
            columns["xml_gz"] = pa.array([zlib.compress(xml, 6, 31) for xml in kept], pa.binary())
        return columns

    def _wrapper(self, element: int) -> int:
        """The widest element around a record that holds no other record."""
        for _ in range(2):
            parent = int(self._tree.parents[element])
            if self._tree.names(np.array([parent]))[0].as_py() in _WRAPPERS:
                element = parent
        return element

    def _rows(self, suffix: str, columns: dict[str, pa.Array], frame: Frame) -> Rows:
        return Rows(self._table(suffix, columns), self._origins.take(frame.documents), frame.rescued_json(), suffix)

    def _table(self, suffix: str, columns: dict[str, pa.Array]) -> pa.Table:
        return pa.table({name: columns[name] for name in self._layout.schemas[suffix].names if name in columns})


def _flags(invoices: Frame, items: Frame, payments: Frame, keys: list[str | None]) -> list[str | None]:
    owners = invoices.rows_of(items.roots)
    misfit = np.zeros(invoices.size, bool)
    for frame in (invoices, items, payments):
        misfit[invoices.rows_of(frame.roots[list(frame.rescued)])] = True
    answered = zip(invoices.values("prot_chnfe"), keys, strict=True)
    flags: list[str | None] = [None] * invoices.size
    for name, mask in {
        "check_digit": _bad_keys(keys),
        "protocol_key": np.array([other not in (None, key) for other, key in answered]),
        "items_total": doubts.items_disagree(invoices, items, owners),
        "invoice_total": doubts.total_disagrees(invoices, items, owners),
        "bad_value": misfit,
    }.items():
        doubts.with_flag(flags, name, mask)
    return flags


def _bad_keys(keys: list[str | None]) -> doubts.Mask:
    return np.array(list(map(doubts.bad_key, keys)))


def _ordinals(groups: Indexes) -> Indexes:
    """1, 2, 3 and so on within each run of equal numbers."""
    return np.arange(1, len(groups) + 1) - np.searchsorted(groups, groups)


def _digest(*parts: bytes | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()
