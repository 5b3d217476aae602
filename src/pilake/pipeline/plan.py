"""Every pipeline of a workspace as ordered steps, with the mistakes that span tables and files."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from pilake.errors import ConfigError
from pilake.pipeline.files import PipelineFile, read_pipeline
from pilake.pipeline.making import make_steps
from pilake.pipeline.model import Pipeline
from pilake.pipeline.problems import Problem, suggestion
from pilake.pipeline.rules import order, privacy, serving, stacks
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, stored_name
from pilake.workspace import Workspace

_MAY_READ = {"silver": ("bronze", "silver"), "gold": ("silver", "gold")}


@dataclass
class Plan:
    files: dict[str, PipelineFile] = field(default_factory=dict)
    steps: dict[str, Step] = field(default_factory=dict)  # by the name in the file
    owners: dict[str, Step] = field(default_factory=dict)  # by each table that a step writes

    @property
    def problems(self) -> list[Problem]:
        return sorted({problem for file in self.files.values() for problem in file.problems})

    @property
    def sources(self) -> list[SourceStep]:
        return [step for step in self.steps.values() if isinstance(step, SourceStep)]

    @property
    def derived(self) -> list[DerivedStep]:
        return [step for step in self.steps.values() if isinstance(step, DerivedStep)]

    def errors(self, pipeline: str) -> list[Problem]:
        return sorted({problem for problem in self.files[pipeline].problems if not problem.warning})

    def pipeline(self, name: str) -> Pipeline:
        """A pipeline that can run. One with mistakes raises them all."""
        if name not in self.files:
            known = f"The pipelines are: {', '.join(self.files) or 'none yet'}."
            raise ConfigError(f"There is no dags/pipelines/{name}.yml.", suggestion(name, self.files, known))
        if errors := self.errors(name):
            raise ConfigError("\n".join(map(str, errors)))
        return self.files[name].pipeline

    def ordered(self, pipeline: str) -> list[Step]:
        """A pipeline's steps, each after those that it reads."""
        self.pipeline(pipeline)
        own = {table: step for table, step in self.steps.items() if step.pipeline == pipeline}
        reads = {table: [up for up in step.upstream if up in own] for table, step in own.items()}
        return [own[table] for table in TopologicalSorter(reads).static_order()]

    def step(self, table: str) -> Step:
        """The step that writes a table, from a pipeline that can run."""
        step = self.steps.get(table) or self.owners.get(table)
        if step is None:
            for file in self.files.values():
                if table in file.invalid:
                    self.pipeline(file.name)
            raise ConfigError(f"No pipeline writes {table}.", suggestion(table, self.steps, "Name it as LAYER.TABLE."))
        self.pipeline(step.pipeline)
        return step

    def outside_inputs(self, pipeline: str) -> list[str]:
        """The tables that a pipeline reads and another one writes."""
        read = {stored_name(name) for step in self.steps.values() if step.pipeline == pipeline for name in step.inputs}
        return sorted(table for table in read if table in self.owners and self.owners[table].pipeline != pipeline)


def load_plan(workspace: Workspace) -> Plan:
    plan = Plan()
    for path in sorted(workspace.pipelines_dir.glob("[!.]*")):
        if path.suffix.lower() in (".yml", ".yaml"):
            _add_file(plan, read_pipeline(path, workspace.root), workspace)
    for step in plan.steps.values():
        _link(plan, step)
    order.check(plan)
    privacy.check(plan, workspace)
    serving.check(plan)
    stacks.check(plan, workspace)
    return plan


def _add_file(plan: Plan, file: PipelineFile, workspace: Workspace) -> None:
    if file.name in plan.files:
        plan.files[file.name].complain((), f"{file.path} has the same name. Rename one of them.")
        return
    plan.files[file.name] = file
    for step in make_steps(file, workspace):
        rival = plan.steps.get(step.table) or next((plan.owners[t] for t in step.outputs if t in plan.owners), None)
        if rival:
            for one, other in ((step, rival), (rival, step)):
                place = f"{other.file.path}:{other.file.document.line(other.layer, other.name)}"
                one.complain(f"{one.table} has two owners: it is also written at {place}. Rename one of them.")
        else:
            plan.steps[step.table] = step
            plan.owners.update(dict.fromkeys(step.outputs, step))


def _link(plan: Plan, step: Step) -> None:
    upstream = []
    for name in (*step.inputs, *step.lookups):
        table = stored_name(name)
        layer = table.partition(".")[0]
        if table not in plan.owners:
            if not _declared_with_mistakes(plan, table):
                step.complain_of_input(name, f"No pipeline writes {name}. {_meant(plan, step, table)}")
        elif layer not in _MAY_READ[step.layer]:
            advice = "Read it through a silver table." if layer == "bronze" else f"Move {step.table} to gold."
            step.complain_of_input(name, f"{step.table} reads {name}, but {step.layer} may not read {layer}. {advice}")
        else:
            upstream.append(plan.owners[table].table)
    step.upstream = tuple(dict.fromkeys(upstream))


def _meant(plan: Plan, step: Step, table: str) -> str:
    if table in plan.steps:
        return f"That source gives {', '.join(plan.steps[table].outputs)}."
    others = [owned for owned in plan.owners if owned != step.table]
    if same_name := [owned for owned in others if owned.partition(".")[2] == table.rpartition(".")[2]]:
        return f"Did you mean `{same_name[0]}`?"
    return suggestion(table, others, "Declare it in a pipeline file.")


def _declared_with_mistakes(plan: Plan, table: str) -> bool:
    declared = {name for file in plan.files.values() for name in file.invalid}
    return table in declared or table.rpartition("_")[0] in declared
