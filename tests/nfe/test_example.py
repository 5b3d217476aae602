import re
import shutil
from datetime import date
from decimal import Decimal

import pytest

from tests.nfe.documents import ISSUER, access_key, bare, event, invoice, item
from tests.support.tools import ROOT


@pytest.fixture
def example(project):
    shutil.copy(ROOT / "dags/pipelines/invoices.yml", project.root / "dags/pipelines")
    shutil.copytree(ROOT / "examples/invoices", project.root / "examples/invoices")
    return project


def test_the_shipped_invoices_give_revenue_by_issuer_local_day_and_ncm(example):
    assert example.run("invoices")["bronze.nfe"].rejected == 1
    assert example.rows("SELECT issuer, day, ncm, revenue, icms FROM gold.invoice_revenue ORDER BY ALL") == [
        (ISSUER, date(2026, 3, 10), "07133399", Decimal("25.47"), Decimal("4.58")),
        (ISSUER, date(2026, 3, 10), "09012100", Decimal("37.80"), Decimal("6.80")),
        (ISSUER, date(2026, 3, 31), "09012100", Decimal("18.90"), Decimal("3.40")),
        ("12ABC34501DE35", date(2026, 3, 10), "10063021", Decimal("860.00"), Decimal("154.80")),
    ]
    assert example.rows("SELECT nnf FROM silver.test_invoices") == [(4,)]


def test_a_rewritten_protocol_and_a_summary_each_cancel_an_invoice(example):
    folder = example.root / "examples/invoices/xml"
    shutil.rmtree(folder)
    shutil.copytree(ROOT / "tests/nfe/cases", folder)
    summary = (folder / "summary-says-cancelled.xml").read_text()
    authorised = re.sub(r"\d{44}", access_key(1), summary).replace("<cSitNFe>3", "<cSitNFe>1")
    example.write("examples/invoices/xml/1.xml", invoice(1))
    example.write("examples/invoices/xml/1-summary.xml", authorised)
    example.run("invoices")
    assert example.rows("SELECT nnf, status, cancelled_at FROM silver.invoice_status ORDER BY nnf") == [
        (1, "authorised", None),
        (16, "cancelled", None),
        (18, "cancelled", None),
    ]


def test_each_invoice_has_one_row_with_its_true_status_whatever_comes_first(example):
    shutil.rmtree(example.root / "examples/invoices/xml")
    arrivals = [
        [invoice(1), event(access_key(2)), invoice(3), invoice(4), bare(5), invoice(6, status=302), invoice(7)],
        [
            event(access_key(1), status=155),
            invoice(2),
            event(access_key(3), status=573),
            event(access_key(3), status=None),
        ],
    ]
    arrivals[0] += [invoice(8), invoice(9, status=120), invoice(10, status=539), invoice(11)]
    arrivals[1] += [event(access_key(3), "110110"), event(access_key(3), env=2), invoice(3, env=2), bare(4), invoice(4)]
    arrivals[1] += [invoice(7, status=101), bare(8, [item(quantity=9)]), event(access_key(11), "110112", 136)]
    for day, documents in enumerate(arrivals):
        for position, document in enumerate(documents):
            example.write(f"examples/invoices/xml/{day}-{position}.xml", document)
        example.run("invoices")
    assert example.rows("SELECT nnf, status, copies, flags FROM silver.invoices ORDER BY nnf") == [
        (1, "cancelled", 1, None),
        (2, "cancelled", 1, None),
        (3, "authorised", 1, None),
        (4, "authorised", 3, None),
        (5, "unconfirmed", 1, None),
        (6, "denied", 1, None),
        (7, "cancelled", 2, None),
        (8, "authorised", 2, "key_reused"),
        (9, "authorised", 1, None),
        (10, "refused", 1, None),
        (11, "cancelled", 1, None),
    ]
    assert example.rows("SELECT nnf, status FROM silver.test_invoices") == [(3, "cancelled")]
    assert example.rows("SELECT invoices, revenue FROM gold.invoice_revenue") == [(4, Decimal("84.00"))]
