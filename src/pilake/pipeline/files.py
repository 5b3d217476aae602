"""One pipeline file, validated block by block so that every mistake is found at once."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from pilake.pipeline.base import BronzeSpec, Name
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.document import MAX_BYTES, Document, Location, UnreadableError, read_document
from pilake.pipeline.model import LAYERS, Pipeline
from pilake.pipeline.problems import Problem, suggestion
from pilake.pipeline.serving import TIERS
from pilake.pipeline.sources import Source


@dataclass
class PipelineFile:
    name: str
    path: str  # relative to the workspace
    document: Document = field(default_factory=Document)
    pipeline: Pipeline = field(default_factory=Pipeline)  # its valid parts
    invalid: set[str] = field(default_factory=set)  # tables that are declared, but with mistakes
    problems: list[Problem] = field(default_factory=list)
    unparsed: str | None = None  # Its text, if that is not valid YAML.

    def may_declare(self, name: str) -> bool:
        """Whether a table, a view or a dashboard may be missing from the plan because of a mistake in this file."""
        return any(name == declared or name.startswith(f"{declared}_") for declared in self.invalid)

    def mentions(self, word: str) -> bool:
        return word in (self.unparsed or str(self.document.data)).lower()

    def complain(self, location: Location, message: str, *, warning: bool = False) -> None:
        self.problems.append(Problem(self.path, self.document.line(*location), message.strip(), self.name, warning))


def read_pipeline(path: Path, root: Path) -> PipelineFile:
    file = PipelineFile(path.stem, path.relative_to(root).as_posix())
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", file.name, re.ASCII):
        file.complain((), "The file's name is the DAG's name: use only ASCII letters, digits, _ - and dots.")
    try:
        file.document = read_document(path)
    except UnreadableError as error:
        file.problems.append(Problem(file.path, error.line, str(error), file.name))
        with path.open("rb") as raw:
            file.unparsed = raw.read(MAX_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
        file.invalid = _possible_names(file.unparsed)
        return file
    except OSError as error:
        file.complain((), f"The file cannot be read: {error.strerror}.")
        return file
    for line, key in file.document.repeats:
        file.problems.append(Problem(file.path, line, f"`{key}` is given twice. Remove or rename one.", file.name))
    data = file.document.data
    if not isinstance(data, dict) or not data:
        file.complain((), "A pipeline file needs a bronze, silver or gold block.")
        return file
    settings = {key: value for key, value in data.items() if key not in LAYERS}
    pipeline = _validate(file, (), Pipeline, settings) or Pipeline()
    file.pipeline = pipeline.model_copy(update={layer: _tables(file, layer, data.get(layer)) for layer in LAYERS})
    return file


def _possible_names(text: str) -> set[str]:
    """All that a file with a syntax error might declare. Any word that looks like a key may name a table."""
    keys = {first or other for first, other in re.findall(r"""(?m)^[ \t]*(\w+)|\b(\w+)["']?[ \t]*:""", text)}
    return {f"{block}.{key}" for block in (*LAYERS, *TIERS, "dashboards") if block in keys for key in keys}


def _tables(file: PipelineFile, layer: str, block: Any) -> dict[str, Any]:
    if block is not None and not isinstance(block, dict):
        file.complain(
            (layer,), f"`{layer}` maps table names to their settings. Write `NAME:` and indent its keys below."
        )
        return {}
    tables = {}
    for name, keys in (block or {}).items():
        at = (layer, name)
        model = _source_model(file, at, keys) if layer == "bronze" else DerivedSpec
        spec = _validate(file, at, model, keys) if model else None
        if _valid_name(file, at, name) and spec:
            tables[name] = spec
        else:
            file.invalid.add(f"{layer}.{name}".lower())
    return tables


@cache
def _name_adapter() -> TypeAdapter[str]:
    return TypeAdapter(Name)


def _valid_name(file: PipelineFile, at: Location, name: str) -> bool:
    try:
        _name_adapter().validate_python(name)
    except ValidationError as error:
        file.complain(at, f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.")
        return False
    if name.endswith("_rejects") or "__" in name:
        file.complain(at, f"{name}: names that end in _rejects or hold __ are Pilake's own. Choose another.")
        return False
    return True


def _source_model(file: PipelineFile, at: Location, keys: Any) -> type[BronzeSpec] | None:
    models = {get_args(model.model_fields["source"].annotation)[0]: model for model in get_args(Source)}
    kind = keys.get("source") if isinstance(keys, dict) else None
    if isinstance(kind, str) and kind in models:
        return models[kind]
    choices = f"Choose one of {', '.join(models)}."
    if kind is None:
        file.complain(at, f"bronze.{at[1]} needs `source`. {choices}")
    else:
        file.complain((*at, "source"), f"Unknown source `{kind}`. {suggestion(str(kind), models, choices)}")
    return None


def _validate(file: PipelineFile, at: Location, model: type[BaseModel], keys: Any) -> Any:
    try:
        return model.model_validate({} if keys is None else keys)
    except ValidationError as error:
        seen = set()
        for detail in error.errors():
            where = _written_part(file.document, at, detail)
            if where not in seen:  # a union reports once for each of its members
                seen.add(where)
                file.complain(where, _explain(model, where, detail))
        return None


def _written_part(document: Document, at: Location, detail: ErrorDetails) -> Location:
    """The error's location without the names of union members."""
    where = at
    for part in detail["loc"]:
        if (*where, part) in document.lines:
            where = (*where, part)
    return (*where, detail["loc"][-1]) if detail["type"] == "missing" else where


def _explain(model: type[BaseModel], where: Location, detail: ErrorDetails) -> str:
    path = ".".join(map(str, where))
    if detail["type"] == "extra_forbidden":
        keys = _keys_at(model, detail["loc"][:-1])
        advice = f"The keys here are {', '.join(keys)}."
        if detail["input"] is None:  # as when the rest of {sql: SELECT a, b} is taken for a key
            advice = f"Between braces, quote a value that holds a comma. {advice}"
        return f"Unknown key `{where[-1]}`. {suggestion(str(where[-1]), keys, advice)}"
    if detail["type"] == "missing":
        return f"{'.'.join(map(str, where[:-1]))} needs `{where[-1]}`."
    if detail["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return f"{path} must be one of {', '.join(choices)}. {suggestion(str(detail['input']), choices)}"
    if detail["type"] == "model_type":
        return f"{path} must be a block of keys and values."
    if detail["type"] == "list_type":
        return f"{path} must be a list: start each item with `- `, or put the items between [ and ]."
    return f"{path}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
