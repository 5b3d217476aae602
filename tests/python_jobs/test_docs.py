"""The page on Python jobs, and the notebook."""

import base64
from datetime import date

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from pilake.cli.template import write_workspace
from tests.support.tools import ROOT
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


def test_the_notebook_runs_a_pipeline_and_plots_a_gold_table(project, tmp_path, monkeypatch):
    write_workspace(project.root, examples=True)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "MPLCONFIGDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
    nbformat.validate(notebook)
    kernel = AsyncKernelManager(ip="127.0.0.1")
    NotebookClient(notebook, kernel, startup_timeout=300).execute(cwd=str(project.root), cleanup_kc=True)
    mistakes, run, plot, rejects = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert mistakes[-1].data["text/plain"] == "[]"
    assert "silver.orders: 60 read, 59 written, 1 rejected" in "".join(output.get("text", "") for output in run)
    assert base64.b64decode(plot[-1].data["image/png"]).startswith(b"\x89PNG")
    assert "positive_total" in rejects[-1].data["text/plain"]
