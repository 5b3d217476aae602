"""What can be told of a Python job or source by reading its file. The master does this, so it imports neither."""

import ast
from dataclasses import dataclass

from pilake.pipeline.code import PythonJob
from pilake.pipeline.names import argument_names
from pilake.pipeline.placeholders import DATES
from pilake.pipeline.problems import Problem, suggestion
from pilake.pipeline.steps import SourceStep, Step


@dataclass(kw_only=True)
class PythonSourceStep(SourceStep):
    code: PythonJob


def check_job(step: Step, code: PythonJob, name: str, key: str) -> None:
    """Report a file that is missing, does not parse, or lacks a function that fits. `key` is the one that names it."""
    shown = f"python_jobs/{name}"
    try:
        module = ast.parse(code.path.read_bytes())
    except OSError:
        others = [path.name for path in code.path.parent.glob("*.py")]
        step.complain(f"There is no file {shown}. {suggestion(name, others, 'Create it, or correct the name.')}", key)
        return
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        step.file.problems.append(Problem(shown, line, f"The job of {step.table}: {cause}.", step.pipeline))
        return
    arguments = list(argument_names(step.inputs).values())
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == code.function]
    if not functions and not _may_bind(module, code.function):
        signature = f"{code.function}({', '.join(arguments) or 'run'})"
        step.complain(f"{shown} has no function `{code.function}`. Add `def {signature}:`.", key)
    for function in functions[-1:]:
        if mistake := not function.decorator_list and _mismatch(function.args, arguments, step):
            message = f"`{code.function}` of {step.table} {mistake}"
            step.file.problems.append(Problem(shown, function.lineno, message, step.pipeline))
    if isinstance(step, SourceStep) and (mistake := _wrong_mode(step, code)):
        step.complain(f"{shown} {mistake}", key)


def _wrong_mode(step: SourceStep, code: PythonJob) -> str:
    """A source that uses the date replaces that date by default, and a wrong guess at that would double its rows."""
    uses = code.run_uses()
    if "state" in uses and step.spec.mode != "incremental":
        return f"uses `run.state`, so {step.table} needs mode: incremental."
    if "mode" not in step.spec.model_fields_set and not uses & {*DATES} and code.run_attributes() & {*DATES}:
        return "may use the run's date. Add mode: replace if it yields one date's rows, and mode: overwrite if not."
    return ""


def _may_bind(module: ast.Module, name: str) -> bool:
    """Whether an import, an assignment or a nested `def` may give the module this name."""
    return any(
        (isinstance(node, ast.alias) and (node.asname or node.name) in (name, "*"))
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name)
        or (isinstance(node, ast.FunctionDef) and node.name == name)
        for node in ast.walk(module)
    )


def _mismatch(signature: ast.arguments, arguments: list[str], step: Step) -> str:
    plain = signature.args
    required = plain[: len(plain) - len(signature.defaults)]
    required += [one for one, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if not default]
    taken = [one.arg for one in (*plain, *signature.kwonlyargs)]
    if unknown := [one.arg for one in required if one.arg not in (*arguments, "run")]:
        if isinstance(step, SourceStep):
            return f"has the parameter `{unknown[0]}`, and may have only `run`."
        choices = f"Its inputs are {', '.join(arguments)}." if arguments else "List its tables under `inputs`."
        return f"has the parameter `{unknown[0]}`, which is no input. {suggestion(unknown[0], arguments, choices)}"
    if not signature.kwarg and (missing := [name for name in arguments if name not in taken]):
        return f"has no parameter for its input `{missing[0]}`. Add one, or take the table out of `inputs`."
    return ""
