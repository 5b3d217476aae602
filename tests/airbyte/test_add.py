"""`pilake add` on a connector."""

import shlex

import pytest
import yaml

from pilake.errors import ConfigError
from pilake.project.adding_streams import add_streams
from tests.airbyte.conftest import SCRIPTED, SEVERAL
from tests.airbyte.faker import SHARED, faker_program
from tests.test_docs import blocks, shell


def add(project, command=SEVERAL, settings=(), **options):
    options = {"streams": None, "name": "crm", "mode": None, "force": False} | options
    add_streams(project.workspace, {"command": command}, settings=list(settings), **options)
    return yaml.safe_load((project.root / "dags/pipelines/crm.yml").read_text())["bronze"]["crm"]


@pytest.mark.slow
def test_it_lists_the_streams_and_writes_a_file_that_runs(crm):
    crm.add(users=[1], **{"Order Items": [5]})
    options = ["--name", "crm", "--set", "log=log.jsonl", "--set", "api_key=hunter22", "--streams", "users,O*,rej*"]
    done = crm.project.cli("add", "--command", shlex.join(SEVERAL), *options, check=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "Order Items its own id bronze.crm_order_items incremental" in lines
    assert "orders its own id left out" in lines
    assert "`api_key` seems to be a secret" in done.stderr and "hunter22" not in done.stdout + done.stderr
    crm.project.run("crm")
    assert crm.ids("users", "order_items", "rejects_rows") == [[1], [5], []]


@pytest.mark.long
def test_the_documented_commands(project):
    faker_program()
    project.settings(SHARED)
    shell(project, blocks("docs/airbyte.md", "sh")[0])
    assert project.rows("SELECT count(*) FROM bronze.faker_users") == [(100,)]


def test_settings_get_their_types_and_streams_of_one_name_their_namespaces(project):
    source = add(project, SCRIPTED, ["spaces=[a, b]", "auth.code=0123", "auth.n=5", 'id="7"', "country=no", "on=true"])
    assert source["config"] == {
        "spaces": ["a", "b"],
        "auth": {"code": "0123", "n": 5},
        "id": "7",
        "country": "no",
        "on": True,
    }
    assert source["streams"] == {
        f"{space}_things": {"stream": "things", "namespace": space, "mode": "overwrite"} for space in "ab"
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streams": "users,ordres"}, "matches 'ordres'. Did you mean `orders`"),
        ({"settings": ["count"]}, "NAME=VALUE"),
        ({"settings": ["a=1", "a.b=2"]}, "NAME=VALUE"),
        ({"settings": ["key=${password}"]}, "add `connection`"),
        ({"mode": "upsert"}, "--mode is wrong"),
        ({}, "bronze.crm_users belongs to the pipeline other"),
    ],
)
def test_mistakes_write_nothing(project, options, message):
    project.pipeline("other", {"bronze": {"crm_users": {"source": "file", "path": "a.csv"}}})
    with pytest.raises(ConfigError, match=message):
        add(project, **options)
    assert not (project.root / "dags/pipelines/crm.yml").exists()
