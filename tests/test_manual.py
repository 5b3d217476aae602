"""The pages that a newcomer follows are run as they are written."""

import ast
import re

import pytest

from tests.support.project import Project
from tests.support.tools import ROOT
from tests.test_docs import blocks, shell


def words(text):
    """The page leaves out the rule under a table's header."""
    return [line.split() for line in text.splitlines() if line.strip("─ ")]


@pytest.mark.slow
def test_the_tutorial(project):
    """A command is run, a `text` block is what it printed last, and any other block is the file named before it."""
    page, printed, compared = (ROOT / "docs/tutorial.md").read_text(), "", 0
    for before, language, block in re.findall(r"(?sm)(.*?)^```(\w+)\n(.*?)^```", page):
        if language == "sh" and "pip install" not in block:
            printed = shell(project, block)
            if entered := re.search(r"(?m)^cd (.*)", block):
                project = Project(project.root / entered[1])
        elif language == "text":
            assert words(printed)[-len(words(block)) :] == words(block)
            compared += 1
        elif language != "sh":
            path = re.findall(r"`(\w+/[\w/.-]+)`", before)[-1]
            project.write(path, block.encode("cp1252" if language == "csv" else "utf-8"))
    assert compared == 4 and "gold.takings" in printed
    assert (project.root / "takings.xlsx").exists()
    assert project.rows("SELECT count(*) FROM silver.sales_rejects") == [(0,)]


@pytest.mark.slow
def test_an_airflow_that_exists(project, monkeypatch):
    (project.root / "dags/pipelines").rmdir()
    project.write("dags/mine.py", "from airflow.sdk import DAG\n\ndag = DAG('mine')\n")
    project.write("data/sales.csv", "city,total\nRecife,12\n")
    monkeypatch.setenv("AIRFLOW_HOME", str(project.root))
    monkeypatch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
    shell(project, "airflow db migrate")
    assert "Recife" in shell(project, blocks("docs/existing-airflow.md", "sh")[0]).splitlines()[-1]
    assert "DAG('mine')" in (project.root / "dags/mine.py").read_text()


def test_troubleshooting_quotes_messages_that_exist():
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("src/pilake/**/*.py")]
    said = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r'(?m)^\| "(.*?)" \|', (ROOT / "docs/troubleshooting.md").read_text())
    assert len(quoted) > 10
    assert [message for message in quoted if message not in said] == []
