"""Reads a workspace's pipeline files into a plan, and finds the mistakes that span tables and files."""

from pilake.pipeline.files import PipelineFile, read_pipeline
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.rules import exports, order, privacy, serving, stacks
from pilake.pipeline.step_builder import make_steps
from pilake.pipeline.steps import Step, stored_name
from pilake.workspace import Workspace

_MAY_READ = {"silver": ("bronze", "silver"), "gold": ("silver", "gold")}


def load_plan(workspace: Workspace) -> Plan:
    plan = Plan()
    for path in sorted(workspace.pipelines_dir.glob("[!.]*")):
        if path.suffix.lower() in (".yml", ".yaml"):
            _add_file(plan, read_pipeline(path, workspace.root), workspace)
    for step in plan.steps.values():
        _link(plan, step)
    exports.add_exports(plan)
    order.check(plan)
    privacy.check(plan, workspace)
    serving.check(plan)
    stacks.check(plan, workspace)
    return plan


def is_declared(plan: Plan, table: str) -> bool:
    """Whether a pipeline writes a table, or may do so once its mistakes are corrected."""
    return table in plan.owners or any(file.may_declare(table) for file in plan.files.values())


def _add_file(plan: Plan, file: PipelineFile, workspace: Workspace) -> None:
    if file.name in plan.files:
        plan.files[file.name].complain((), f"{file.path} has the same name. Rename one of them.")
        return
    plan.files[file.name] = file
    for step in make_steps(file, workspace):
        rival = plan.steps.get(step.table) or next((plan.owners[t] for t in step.outputs if t in plan.owners), None)
        if rival:
            for one, other in ((step, rival), (rival, step)):
                place = f"{other.file.path}:{other.file.document.line(*other.task.split('.'))}"
                one.complain(f"{one.table} has two owners: it is also written at {place}. Rename one of them.")
        else:
            plan.steps[step.table] = step
            plan.owners.update({table: part for part in step.parts or [step] for table in part.outputs})


def _link(plan: Plan, step: Step) -> None:
    upstream = []
    for name in (*step.inputs, *step.lookups):
        table = stored_name(name)
        layer = table.partition(".")[0]
        if table not in plan.owners:
            if not is_declared(plan, table):
                step.complain_of_input(name, f"No pipeline writes {name}. {_meant(plan, step, table)}")
        elif layer not in _MAY_READ[step.layer]:
            advice = "Read it through a silver table." if layer == "bronze" else f"Move {step.table} to gold."
            step.complain_of_input(name, f"{step.table} reads {name}, but {step.layer} may not read {layer}. {advice}")
        else:
            upstream.append(plan.owners[table].task)
    step.upstream = tuple(dict.fromkeys(upstream))


def _meant(plan: Plan, step: Step, table: str) -> str:
    if table in plan.steps:
        return f"That source gives {', '.join(plan.steps[table].outputs)}."
    others = [owned for owned in plan.owners if owned != step.table]
    if same_name := [owned for owned in others if owned.partition(".")[2] == table.rpartition(".")[2]]:
        return f"Did you mean `{same_name[0]}`?"
    return suggestion(table, others, "Declare it in a pipeline file.")
