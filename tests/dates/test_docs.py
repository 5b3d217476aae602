import pytest

from tests.test_docs import blocks, shell


@pytest.mark.slow
def test_the_page_on_dates(project):
    for day in (1, 2, 3):
        project.write(f"data/sales/2026-11-0{day}.csv", f"shop,region,total\nA,Sul,{day}\nB,Nordeste,10\n")
    project.pipeline("sales", blocks("docs/dates.md", "yaml")[0])
    shell(project, blocks("docs/dates.md", "sh")[0])
    assert project.rows("SELECT day(day), total FROM silver.sales ORDER BY 1") == [(1, 1), (2, 2), (3, 3)]
