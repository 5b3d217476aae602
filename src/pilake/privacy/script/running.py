"""`pilake privacy run`: runs a user's pandas script in this process, behind the gate."""

import atexit
import gc
import importlib.util
import sys
import traceback
import types
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from pilake.errors import ConfigError, PilakeError
from pilake.pipeline.names import plain_name
from pilake.privacy.script.instrument import GUARD, Script, standalone_source
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.privacy.script.script_gate import ScriptGate


def prepare(
    workspace: Workspace, path: Path, frame: str, dataset: str, purpose: str, subjects: list[str]
) -> tuple[Any, dict[str, Any]]:
    """Returns the instrumented script, and the arguments of its gate."""
    dataset = plain_name(dataset.lower().removeprefix("bronze."))
    declared = _declaration(workspace, dataset)
    subjects = [plain_name(name) for name in subjects] or declared.get("subject", [])
    if not subjects:
        raise ConfigError(f"No pipeline declares the subject of {dataset}.", "Name its column with --subject.")
    personal = [*subjects, *declared["subject"], *declared["columns"]] if declared.get("columns") else None
    arguments = {
        "script": path.name,
        "dataset": dataset,
        "purpose": " ".join(purpose.split()).casefold(),  # This is `purpose_name`, whose module is slow to import.
        "subjects": subjects,
        "personal": personal and list(dict.fromkeys(personal)),
    }
    return Script(path, frame, subjects).instrumented(), arguments


def show(workspace: Workspace, tree: Any, arguments: dict[str, Any]) -> str:
    return standalone_source(tree, {"workspace": str(workspace.root), **arguments})


def run_script(workspace: Workspace, path: Path, tree: Any, arguments: dict[str, Any], argv: list[str]) -> "ScriptGate":
    if importlib.util.find_spec("pandas") is None:
        raise ConfigError("pandas is not installed beside Pilake.", "Install it with `pip install pandas`.")
    # Imports leave no garbage, and searching them for it, now and at exit, would cost as much as the gate does.
    gc.disable()
    try:
        from pilake.lake.catalog import Lake
        from pilake.privacy.script.guard import Guard
        from pilake.privacy.script.script_gate import ScriptGate, Stopped
    finally:
        gc.freeze()
        gc.enable()
    atexit.unregister(gc.freeze)  # Only the last collection closes a file that the script has left open.

    code = compile(tree, str(path), "exec", dont_inherit=True)
    gate = ScriptGate(Lake(workspace), **arguments)
    guard = Guard(gate)
    module = types.ModuleType("__main__")
    vars(module).update({"__file__": str(path), GUARD: guard})
    sys.modules["__main__"], sys.argv, sys.path[0] = module, [str(path), *argv], str(path.resolve().parent)
    guard.install()
    failure: str | None = "It was interrupted."
    try:
        exec(code, vars(module))
        failure = None
    except SystemExit as stop:
        failure = f"It exited with: {stop.code}" if stop.code else None
    except (Exception, Stopped) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        failure = f"It stopped at line {frames[-1].lineno if frames else 1}."
        if not isinstance(error, Stopped):
            traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    finally:
        guard.finish("failed" if failure else "done")
    if gate.refusal:
        raise ConfigError(
            f"{path} cannot be guarded: {gate.refusal}. {failure or ''}".strip(),
            "It was given none of that data. Read the dataset with pandas, subject included, or check --subject.",
        )
    if failure:
        raise PilakeError(f"{path} failed. {failure}")
    if not gate.frames:
        raise PilakeError(
            f"{path} read no frame with the column {' and '.join(arguments['subjects'])}, so nothing was guarded.",
            "Do not release its outputs before you have checked --subject and how the script reads its data.",
        )
    return gate


def _declaration(workspace: Workspace, dataset: str) -> dict[str, list[str]]:
    """Reads a dataset's `personal` block alone, since loading the whole plan would cost more than the gate does.

    If the block cannot be found or understood, every column is personal.
    """
    for path in sorted(workspace.pipelines_dir.glob("*.y*ml")):
        text = path.read_bytes()
        try:
            block = yaml.safe_load(text)["bronze"][dataset]["personal"] if b"personal" in text else None
            if block and set(block) <= {"subject", "columns", "not_personal"}:
                lists = {key: block.get(key, []) for key in ("subject", "columns")}
                return {key: list(map(plain_name, [v] if isinstance(v, str) else v)) for key, v in lists.items()}
        except (yaml.YAMLError, LookupError, TypeError, AttributeError):
            continue
    return {}
