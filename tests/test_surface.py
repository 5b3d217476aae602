"""What users' scripts, DAGs and pipeline files depend on. A release may add to it, and never takes away.

After adding something, run `python -m tests.test_surface` to record it.
"""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from pilake.cli import build_app
from pilake.pipeline.model import json_schema

RECORD = Path(__file__).with_name("surface.txt")


def commands(command, path="pilake"):
    yield path
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    yield from (f"{path} <argument {position}>" for position in range(1, len(arguments) + 1))
    yield from (f"{path} {flag}" for option in command.params if option not in arguments for flag in option.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def keys(node, definitions, path):
    node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    if kind := node.get("properties", {}).get("source", {}).get("const"):
        path = f"{path}({kind})"
    yield from (f"{path}: {value}" for value in node.get("enum", []))
    for name, child in node.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from keys(child, definitions, f"{path}.{name}")
    for child in (*node.get("anyOf", []), *node.get("oneOf", []), node.get("items"), node.get("additionalProperties")):
        if isinstance(child, dict):
            yield from keys(child, definitions, path)


def with_parameters(name, function):
    yield name
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.name != "self" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield from (f"{name}({parameter})" for parameter in named)


def python_names():
    import pilake.airflow
    from pilake.project import Project, Result

    for name in pilake.airflow.__all__:
        public = getattr(pilake.airflow, name)
        yield from with_parameters(f"pilake.airflow.{name}", public.__init__ if inspect.isclass(public) else public)
    yield from (f"pilake.{name}" for name in pilake.__all__)
    yield from with_parameters("pilake.open", pilake.open)
    for prefix, kind in (("pilake.Project", Project), ("pilake.project.Result", Result)):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                yield from with_parameters(f"{prefix}.{name}", method)


def surface():
    schema = json_schema()
    return {*commands(typer.main.get_command(build_app())), *keys(schema, schema["$defs"], "pipeline"), *python_names()}


@pytest.mark.slow
def test_nothing_public_is_lost_and_every_addition_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    script = "from tests.test_surface import surface; print(*('>' + line for line in surface()), sep='\\n')"
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=RECORD.parents[1], capture_output=True, text=True, check=True
    )
    present = {line[1:] for line in output.stdout.splitlines() if line.startswith(">")}
    recorded = set(RECORD.read_text().splitlines())
    assert sorted(recorded - present) == [], "these were released, and must keep working"
    assert sorted(present - recorded) == [], "record these with: python -m tests.test_surface"


if __name__ == "__main__":
    earlier = RECORD.read_text().splitlines() if RECORD.exists() else []
    RECORD.write_text("".join(f"{line}\n" for line in sorted({*earlier, *surface()})))
