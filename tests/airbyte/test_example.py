"""The shipped example of the whole path: one sync, then PySpark for silver and gold."""

import re
from collections import Counter
from decimal import Decimal

import pytest

from pilake.cli.template import write_workspace
from tests.nfe.documents import access_key, event, invoice, item
from tests.test_docs import blocks


def counted(folder):
    """Each product's revenue, read from the files with no help from Pilake."""
    texts = {path.read_text() for path in folder.glob("*.xml")}
    cancelled = {re.search("<chNFe>(.*?)<", text)[1] for text in texts if "<procEventoNFe" in text}
    revenue = Counter()
    for text in texts:
        if "<nfeProc" in text and "<tpAmb>1<" in text and re.search("<chNFe>(.*?)<", text)[1] not in cancelled:
            for product, total in re.findall("<xProd>(.*?)<.*?<vProd>(.*?)<", text):
                revenue[product] += Decimal(total)
    return revenue


@pytest.mark.slow
def test_the_grocers_revenue_follows_the_receipts_from_day_to_day(job_project):
    project = job_project
    write_workspace(project.root, examples=True)
    folder = project.root / "examples/grocer"

    def revenue():
        return dict(project.rows("SELECT product, revenue FROM gold.product_revenue"))

    assert [report.warnings for report in project.run("grocer").values()] == [[], [], []]
    assert revenue() == counted(folder) and sum(revenue().values()) == Decimal("317.45")
    assert [bool(report.skipped) for report in project.run("grocer").values()] == [False, True, True]

    later = {
        "copy": (folder / "receipt-102.xml").read_text(),
        "cancelled-late": event(access_key(103)),
        "new": invoice(110, [item(3, 2, 500, "Bread")]),
        "test-environment": invoice(111, env=2),
        "cut": "<cut",
    }
    for name, text in later.items():
        project.write(f"examples/grocer/{name}.xml", text)
    project.run("grocer")
    assert revenue() == counted(folder) and revenue()["Bread"] == 10
    assert project.rows("SELECT origin FROM bronze.grocer_unreadable") == [("examples/grocer/cut.xml",)]


@pytest.mark.slow
def test_the_readme_shows_what_its_pipeline_gives(sail_project):
    write_workspace(sail_project.root, examples=True)
    sail_project.pipeline("grocer", blocks("README.md", "yaml")[0])
    sail_project.run("grocer")
    rows = sail_project.rows("SELECT COLUMNS(*)::VARCHAR FROM gold.product_revenue t ORDER BY t.revenue DESC")
    assert rows == [tuple(line.split()) for line in blocks("README.md", "text")[0].splitlines()[1:]]
