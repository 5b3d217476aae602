"""docs/reference.md is made from the code. After a change, run `python -m tests.test_reference`."""

import json
import re
from datetime import timedelta
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from pilake.cli import build_app
from pilake.pipeline.base import BronzeSpec, Spec, TableSpec
from pilake.pipeline.model import Pipeline, json_schema
from pilake.pipeline.sources.airbyte import AirbyteSource, Stream
from pilake.settings import Settings
from pilake.units import format_duration
from tests.support.tools import ROOT

PAGE = ROOT / "docs/reference.md"
OPENING = """# Reference

Every [command](#commands), [key of a pipeline file](#keys) and [setting](#settings). This page is made from the code
by `python -m tests.test_reference`.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def sentence(text):
    """Outside backticks, Markdown would take some characters for markup."""
    parts = " ".join((text or "").split()).split("`")
    return "`".join(part if index % 2 else re.sub(r"[*<]", r"\\\g<0>", part) for index, part in enumerate(parts))


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def usage(argument):
    name = argument.metavar or argument.name.upper()
    return name if argument.required or name.startswith("[") else f"[{name}]"


def parameter_row(parameter):
    if is_argument(parameter):
        return [f"`{usage(parameter)}`", sentence(parameter.help)]
    kind = parameter.type_descriptor.annotation
    choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else ""
    value = "" if parameter.is_flag else " " + (parameter.metavar or choices or "VALUE")
    default = "" if parameter.is_flag or parameter.default in (None, "", []) else f" Default: `{parameter.default}`."
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return [f"`{flags}{value}`", (sentence(parameter.help) + default).strip()]


def command_sections(command, path="pilake"):
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    children = getattr(command, "commands", {})
    if parameters or not children:
        title = " ".join([path, *map(usage, filter(is_argument, parameters))])
        yield f"### `{title}`\n\n{sentence(command.help)}\n"
    if described := [parameter for parameter in parameters if parameter.help or not is_argument(parameter)]:
        yield table(["Takes", "Meaning"], map(parameter_row, described))
    for name, child in children.items():
        if not child.hidden:
            yield from command_sections(child, f"{path} {name}")


def subclasses(model):
    return [found for child in model.__subclasses__() for found in (child, *subclasses(child))]


def meaning(model, name):
    """A key that a class only narrows, or that a stream takes from its source, is described where it comes from."""
    owners = [*model.__mro__, *([AirbyteSource] if model is Stream else [])]
    fields = [getattr(owner, "model_fields", {}).get(name) for owner in owners]
    return next((field.description for field in fields if field and field.description), "")


def default_of(field):
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    text = format_duration(value.total_seconds()) if isinstance(value, timedelta) else value
    return f"`{text if isinstance(text, str) else json.dumps(text)}`"


def branches(node):
    """A key's schema, and those of its alternatives, items and values."""
    yield node
    values = (node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values())
    for child in (*node.get("anyOf", []), *node.get("oneOf", []), *values):
        if isinstance(child, dict):
            yield from branches(child)


def key_rows(model, names, properties):
    for name in names:
        values = [f"`{value}`" for node in branches(properties[name]) for value in node.get("enum", [])]
        text = sentence(meaning(model, name))
        assert text, f"{model.__name__}.{name} needs a description"
        field = model.model_fields[name]
        yield [
            f"`{field.alias or name}`",
            default_of(field),
            text + (f" One of {', '.join(values)}." if values else ""),
        ]


def key_sections():
    schema = json_schema()
    definitions = {**schema["$defs"], "Pipeline": schema}
    models = {model.__name__: model for model in subclasses(Spec)}
    seen = set()

    def section(title, model, names):
        properties = {
            name: definitions[model.__name__]["properties"][model.model_fields[name].alias or name] for name in names
        }
        yield f"### {title}\n\n" + table(["Key", "Default", "Meaning"], key_rows(model, names, properties))
        for name in names:
            for node in branches(properties[name]):
                child = models.get(node.get("$ref", "").rpartition("/")[2])
                if child and child not in seen and not issubclass(child, TableSpec):
                    seen.add(child)
                    yield from section(f"{title}, under `{name}`", child, list(child.model_fields))

    def own(model, base):
        inherited = {name: field.default for name, field in base.model_fields.items()}
        fields = model.model_fields.items()
        return [name for name, field in fields if name != "source" and inherited.get(name, fields) != field.default]

    tables = [models[name] for name in definitions if issubclass(models.get(name, Spec), TableSpec)]
    sources = [model for model in tables if issubclass(model, BronzeSpec)]
    (derived,) = set(tables) - set(sources)
    yield from section("The pipeline", Pipeline, list(Pipeline.model_fields))
    yield from section("Any table", derived, list(TableSpec.model_fields))
    yield from section("A silver or gold table", derived, own(derived, TableSpec))
    yield from section("Any bronze table", models["FileSource"], own(BronzeSpec, TableSpec))
    for model in sources:
        kind = definitions[model.__name__]["properties"]["source"]["const"]
        yield from section(f"With `source: {kind}`", model, own(model, BronzeSpec))


def setting_rows():
    for name, field in Settings.fields().items():
        yield [f"`{name}`", f"`{field.default}`" if field.default else "", sentence(field.description)]


def page():
    parts = [OPENING, "## Commands\n", *command_sections(typer.main.get_command(build_app()))]
    parts += ["## Keys\n", *key_sections()]
    parts += ["## Settings\n", "They are read from the environment, and then from the workspace's `.env`.\n"]
    return "\n".join([*parts, table(["Setting", "Default", "Meaning"], setting_rows())])


def test_the_reference_is_what_the_code_gives():
    assert PAGE.read_text() == page(), "make it again with: python -m tests.test_reference"


def test_the_reference_has_every_public_flag_and_key():
    text = PAGE.read_text()
    hidden = {"--restart", "--while-needed"}  # Only Pilake itself gives these.
    surface = (ROOT / "tests/surface.txt").read_text()
    assert {key for key in re.findall(r"^pipeline\S*\.(\w+)$", surface, re.MULTILINE) if f"`{key}" not in text} == set()
    assert {flag for flag in re.findall(r" (--[\w-]+)$", surface, re.MULTILINE) if flag not in text} == hidden


if __name__ == "__main__":
    PAGE.write_text(page())
