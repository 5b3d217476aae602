"""The page on Python jobs, and the notebook."""

from datetime import date

import pytest

from tests.test_docs import blocks

pytestmark = pytest.mark.slow


def test_the_page_on_jobs_and_sources(python_project):
    project, page = python_project, "docs/python-jobs.md"
    in_pandas, in_batches, source = blocks(page, "python")
    for name, block in zip("ab", blocks(page, "yaml"), strict=True):
        project.pipeline(name, block)
    project.write("python_jobs/readings.py", source)
    for job, share in ((in_pandas, 5 / 45), (in_batches, 0.05)):
        project.write("python_jobs/shares.py", job)
        project.run("a")
        project.run("b")
        assert project.rows("SELECT share FROM gold.shares WHERE city = 'Olinda'") == [(pytest.approx(share),)]
        assert project.rows("SELECT count(*), max(day) FROM bronze.readings") == [(3, date(2026, 11, 3))]
