"""Every pipeline of a workspace as ordered steps, with its mistakes."""

import os
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from pilake.errors import ConfigError
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.model import Pipeline
from pilake.pipeline.problems import Problem, suggestion
from pilake.pipeline.steps import DerivedStep, ExportStep, SourceStep, Step, stored_name


@dataclass
class Plan:
    files: dict[str, PipelineFile] = field(default_factory=dict)
    steps: dict[str, Step] = field(default_factory=dict)  # by the name in the file
    owners: dict[str, Step] = field(default_factory=dict)  # by each table that a step writes
    exports: dict[str, ExportStep] = field(default_factory=dict)  # by a name such as `exports.bi`

    @property
    def problems(self) -> list[Problem]:
        """A syntax error comes first, since others may follow from it."""
        found = sorted({problem for file in self.files.values() for problem in file.problems})
        return sorted(found, key=lambda problem: self.files[problem.pipeline].unparsed is None)

    @property
    def sources(self) -> list[SourceStep]:
        """Every source, with its parts in the place of one that has them."""
        return [part for step in self.steps.values() if isinstance(step, SourceStep) for part in step.parts or [step]]

    @property
    def derived(self) -> list[DerivedStep]:
        return [step for step in self.steps.values() if isinstance(step, DerivedStep)]

    def code_files(self, root: Path) -> list[Path]:
        """The files that pipelines name as their code, which may lie outside the workspace's folders for code."""
        named = {name for step in self.steps.values() for name in step.spec.code_files()}
        return [path for name in sorted(named) if (path := Path(os.path.normpath(root / name))).is_file()]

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

    def exports_of(self, pipeline: str) -> list[ExportStep]:
        return [step for step in self.exports.values() if step.pipeline == pipeline]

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
        read |= {table for step in self.exports_of(pipeline) for table in step.upstream}
        return sorted(table for table in read if table in self.owners and self.owners[table].pipeline != pipeline)
