import json
import logging
import subprocess
import sys

import pytest

import pilake
from pilake.cli.template import write_workspace
from pilake.pipeline.loading import load_plan
from tests.test_docs import blocks

DATA_LIBRARIES = {"pyarrow", "arro3", "duckdb", "deltalake", "pyspark", "pandas", "polars", "numpy", "airflow"}


def python(project, script):
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def modules_after(project, script):
    return set(json.loads(python(project, f"import json, sys, pilake\n{script}\nprint(json.dumps(list(sys.modules)))")))


def test_opening_imports_no_data_library(shop, project):
    assert DATA_LIBRARIES.isdisjoint(modules_after(project, "assert isinstance(pilake.open(), pilake.Project)"))


def test_a_query_for_arrow_does_not_import_pandas(shop, project):
    shop.run("shop")
    assert "pandas" not in modules_after(project, "assert len(pilake.open().table('gold.revenue').to_arrow()) == 2")


def test_a_run_leaves_arrow_s_conversion_of_frames_as_it_is(shop, project):
    script = """
import pilake
pilake.open().run("shop")
import pandas as pd, pyarrow as pa
print(pa.array(pd.Series([1.0, float("nan")])).to_pylist(), pa.table(pd.DataFrame({"a": [1]})).column_names)
"""
    assert python(project, script) == "[1.0, None] ['a']\n"


def test_any_path_in_a_workspace_opens_it_and_the_project_stays_there(shop, project, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(project.root / "data")
    opened = [pilake.open(), pilake.open("orders.csv"), pilake.open(".."), pilake.open("~/workspace")]
    monkeypatch.chdir(tmp_path)
    assert {one.root for one in opened} == {project.root}
    assert opened[0].run("shop")["bronze.orders"].written == 3


def test_a_wrong_path_is_an_error(shop, project, tmp_path):
    with pytest.raises(pilake.PilakeError, match=r"There is no .*lakehuose"):
        pilake.open(project.root / "lakehuose")
    with pytest.raises(pilake.PilakeError, match="not in a Pilake workspace"):
        pilake.open(tmp_path)


def test_every_call_sees_the_files_as_they_are_now(shop, project):
    assert shop.check() == []
    project.pipeline("more", "gold:\n  one: {sql: SELECT 1 AS n, wirte: append}\n")
    (mistake,) = shop.check()
    assert mistake.startswith("dags/pipelines/more.yml:2: ") and "write" in mistake
    project.pipeline("more", "gold:\n  one: {sql: SELECT 2 AS n}\n")
    project.settings({"PILAKE_LAKE": "elsewhere"})
    shop.run("more")
    assert shop.table("gold.one").to_arrow().to_pylist() == [{"n": 2}]
    assert (project.root / "elsewhere/03_gold/one").is_dir()


def test_check_gives_the_mistakes_of_stacks_and_only_logs_warnings(shop, project, caplog):
    project.write("data/orders.csv", "id,city,total,cpf\n1,Recife,10,111.444.777-35\n2,Natal,5,123.456.789-09\n")
    with caplog.at_level(logging.WARNING, "pilake"):
        assert shop.check() == []
    assert "looks like CPFs" in caplog.text
    project.write("stacks/odd/compose.yml", "services: [")
    (mistake,) = shop.check()
    assert "stacks/odd/compose.yml" in mistake


@pytest.mark.parametrize("tags", [[""], ["x" * 101], {"a": 1}])
def test_a_tag_that_airflow_would_refuse_is_a_mistake(shop, project, tags):
    project.pipeline("tagged", {"tags": tags})
    (mistake,) = shop.check()
    assert mistake.startswith("dags/pipelines/tagged.yml:") and "tags" in mistake


def test_one_tag_needs_no_list(shop, project):
    project.pipeline("tagged", {"tags": "finance"})
    assert load_plan(project.workspace).pipeline("tagged").tags == ["finance"]


@pytest.mark.slow
def test_the_python_page(project):
    write_workspace(project.root, examples=True)
    script = "".join(blocks("docs/python.md", "python"))
    script += "print(order['id'].to_pylist(), revenue['orders'].sum(), first_build['orders'].sum())"
    assert python(project, script).splitlines() == ["59 1", "['gold.large_orders'] True", "[3] 59 59"]
