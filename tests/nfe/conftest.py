import json

import pytest

from pilake.sources.nfe.feed import Document
from pilake.sources.nfe.parser import Parser

PARSER = Parser()


class Result:
    """What a parser makes of some documents, with rows as dicts that have every column."""

    def __init__(self, *documents, parser=PARSER):
        documents = [data.encode() if isinstance(data, str) else data for data in documents]
        parsed = parser.parse([Document(str(number), "", data) for number, data in enumerate(documents)])
        self.rejects, self.counts = parsed.rejects, parsed.counts
        self.invoices, self.items, self.payments, self.events = [], [], [], []
        for rows in parsed.rows:
            schema = parser.layout.schemas[rows.table]
            assert all(column.type == schema.field(column.name).type for column in rows.data.schema)
            rescued = [None] * rows.data.num_rows if rows.rescued is None else rows.rescued.to_pylist()
            for row, origin, misfits in zip(rows.data.to_pylist(), rows.origin.to_pylist(), rescued, strict=True):
                more = {"origin": int(origin), "rescued": misfits and json.loads(misfits)}
                getattr(self, rows.table[1:]).append(dict.fromkeys(schema.names) | row | more)


@pytest.fixture
def load(project):
    """Runs the source `nfe`, which reads the folder `in` unless told otherwise."""

    def load(**keys):
        where = {} if "connection" in keys else {"path": "in"}
        project.pipeline("p", {"bronze": {"nfe": {"source": "nfe", **where, **keys}}})
        return project.run("p")["bronze.nfe"]

    return load


def numbers(project):
    """The numbers of the invoices in bronze, after checking that each has its own items and that no item is astray."""
    assert project.rows(
        "SELECT invoice_id, _load_id, item_count FROM bronze.nfe_invoices ORDER BY ALL"
    ) == project.rows("SELECT invoice_id, _load_id, count(*) FROM bronze.nfe_items GROUP BY ALL ORDER BY ALL")
    return [row[0] for row in project.rows("SELECT nnf FROM bronze.nfe_invoices ORDER BY nnf")]


def accounts(report):
    """(read, loaded, rejected, not an invoice)"""
    return tuple(report.counts[f"documents {word}"] for word in ("read", "loaded", "rejected", "not an invoice"))
