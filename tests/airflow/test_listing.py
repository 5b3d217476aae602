"""The pipeline file that a DAG shows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilake.pipeline.details import private_steps
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.listing import as_markdown
from pilake.pipeline.loading import load_plan
from tests.support.project import Project
from tests.support.tools import ROOT

SECRETS = """
# password: hunter2
description: Ação, and ``` in a text  # the token=hunter2 is old
params: {api_key: hunter2, region: Sul}
shared: &shared hunter2
bronze:
  a:
    source: http
    url: https://ana:hunter2@example.org/bot12345678:hunter2hunter2/list?on={{ ds }}&appid=hunter2
    key: [id]
    params: {appid: hunter2, size: 100, pin_token: 2222, day: "{{ ds }}", other: *shared}
    headers:
      Authorization: >
        Bearer
        hunter2
      # X-Old: hunter2
    body: {login: {senha: [hunter2]}}
    password: hunter2
  b: {source: scraper, command: [run, --key, hunter2], env: {A: hunter2, B: "${password}"}}
  c: {source: airbyte, config: {credentials: {x: hunter2}}}
  d: {source: sql, query: "SELECT * FROM dblink('host=a password=hunter2 user=b')"}
"""


def listing(project, text):
    project.pipeline("p", text)
    return as_markdown(PipelineFile("p", "dags/pipelines/p.yml"), project.root)


def test_no_secret_is_shown_and_the_rest_is(project):
    shown = listing(project, SECRETS)
    assert "hunter2" not in shown and "2222" not in shown
    for kept in (
        "Ação",
        "region: Sul",
        "key: [id]",
        "size: 100",
        '"{{ ds }}"',
        "[run, ",
        '"${password}"',
        "example.org",
    ):
        assert kept in shown
    assert "/list?on={{ ds }}&appid=***" in shown
    assert "\n````yaml\n" in shown and shown.endswith("\n````\n")


def test_a_query_of_personal_data_is_hidden_if_it_holds_a_value(project):
    project.pipeline(
        "p",
        """
        bronze:
          people: {source: mongodb, connection: m, collection: c, filter: {name: Zuleica}, personal: {subject: id}}
          towns: {source: file, path: towns.csv}
        silver:
          some: {sql: "FROM bronze.people WHERE name <> 'Zuleica'", purpose: study}
          each:
            sql: |
              SELECT id, name FROM bronze.people
            purpose: study
            checks: [{condition: "name <> 'Zuleica'"}]
          towns: {sql: "FROM bronze.towns WHERE name = 'Recife'"}
        """,
    )
    plan = load_plan(project.workspace)
    shown = as_markdown(plan.files["p"], project.root, private_steps(plan, "p"))
    assert not plan.errors("p") and "Zuleica" not in shown
    assert "SELECT id, name FROM bronze.people" in shown and "'Recife'" in shown


@given(st.text("aé€😀 ", max_size=30))
def test_a_secret_is_found_after_any_letters(tmp_path_factory, letters):
    project = Project(tmp_path_factory.getbasetemp() / "listing")
    text = f'description: "{letters}"\nbronze:\n  a: {{url: "{letters}", headers: {{X: "hunter2{letters}"}}}}'
    assert text.replace(f'"hunter2{letters}"', "***") in listing(project, text)


@pytest.mark.parametrize("name", ["shop", "invoices", "vaccines"])
def test_an_example_is_shown_as_it_is_written(name):
    path = f"dags/pipelines/{name}.yml"
    assert (ROOT / path).read_text().partition("\n")[2] in as_markdown(PipelineFile(name, path), ROOT)
