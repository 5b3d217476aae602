"""The README and the pages under docs/ say what is true."""

import os
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
import yaml

from pilake.cli.template import write_workspace
from pilake.pipeline.model import Pipeline
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(project, script):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, env=env, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_pipeline_block_is_valid():
    documents = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    pipelines = [document for document in documents if {"bronze", "silver", "gold"} & set(document)]
    assert len(pipelines) > 10
    for pipeline in pipelines:
        Pipeline.model_validate(pipeline)


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))


def test_the_pipeline_page(project):
    project.write("data/tickets/1.csv", "id,cinema,price\n1,Odeon,20.50\n2,Odeon,10.00\n3,Roxy,0\n")
    for name, block in zip("ab", blocks("docs/pipelines.md", "yaml"), strict=True):
        project.pipeline(name, block)
        project.run(name)
    assert project.rows("FROM gold.takings") == [("Odeon", 30.5)]
    assert project.rows("SELECT seats FROM silver.screenings") == [(120,)]


def test_the_spark_page(job_project):
    job_project.pipeline("p", blocks("docs/spark.md", "yaml")[0])
    results = ([(0, 9), (1, 12), (2, 15)], [(station, 3, date(2026, 11, 1)) for station in range(3)])
    for job, rows in zip(blocks("docs/spark.md", "python"), results, strict=True):
        job_project.write("spark_jobs/rainfall.py", job)
        job_project.run("p", date="2026-11-01")
        assert job_project.rows("FROM gold.rainfall ORDER BY 1") == rows


@pytest.mark.slow
def test_the_lake_page(project):
    write_workspace(project.root, examples=True)
    output = shell(project, blocks("docs/lake.md", "sh")[0])
    assert "is at version 0 already" in output and "Removed gold.revenue" in output


@pytest.mark.slow
def test_the_page_on_changing_a_pipeline(project):
    write_workspace(project.root, examples=True)
    output = shell(project, blocks("docs/changing.md", "sh")[0])
    assert "784.8000" in output and "This was a dry run" in output and "Renamed gold.revenue to gold.takings" in output


@pytest.mark.slow
def test_the_history_page(project):
    write_workspace(project.root, examples=True)
    assert "2026-04-01" in shell(project, blocks("docs/history.md", "sh")[0])
    assert project.rows(f"SELECT count(*), count(_sk) FROM ({blocks('docs/history.md', 'sql')[0]})") == [(60, 60)]
    project.pipeline("p", blocks("docs/history.md", "yaml")[0])
    for territory in ("Sul", "Norte"):
        project.write("data/agents.csv", f"id,name,territory,phone,hired_on\n1,x,{territory},1,2020-01-01\n")
        project.run("p")
    assert project.rows("SELECT territory FROM silver.agents ORDER BY _version") == [("Sul",), ("Norte",)]


@pytest.mark.slow
def test_the_readme_from_a_file_to_a_query(project):
    project.write("sales.csv", "Cidade;Valor\nRecife;1.234,56\n")
    (script,) = [block for block in blocks("README.md", "sh") if "pilake add" in block]
    script = "\n".join(line for line in script.splitlines() if not line.startswith("pip "))
    assert "1234.56" in shell(project, script)


@pytest.mark.slow
def test_the_upkeep_page(project, tmp_path):
    write_workspace(project.root, examples=True)
    project.run("shop")
    (tmp_path / "phrase").write_text("correct horse battery")
    recovery = re.search(r"(?s)   ```sh\n(.*?)   ```", (ROOT / "docs/upkeep.md").read_text())[1]
    script = "".join([*blocks("docs/upkeep.md", "sh"), recovery, 'pilake sql "SELECT sum(orders) FROM gold.revenue"'])
    places = {"/mnt/backup/lakehouse": "backup", "~/.pilake-passphrase": "phrase", "~/lakehouse": "new"}
    for path, name in places.items():
        script = script.replace(path, str(tmp_path / name))
    assert shell(project, script).split()[-1] == "59"
