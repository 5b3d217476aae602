"""The build of any table: its code gets the functions for identifiers, and cannot open personal files."""

from pilake.lake.confinement import confine
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.reach import sql_paths
from pilake.privacy.calls import add_functions, job_setup
from pilake.runner.derive import Build
from pilake.runner.inputs import Inputs
from pilake.writes.history.observations import observations_table
from pilake.writes.target import Outcome, Target


class ConfinedBuild(Build):
    def prepare(self, target: Target, inputs: Inputs) -> Outcome:
        self.confine(target, inputs)
        return super().prepare(target, inputs)

    def confine(self, target: Target, inputs: Inputs) -> None:
        step, plan, session = self.step, self.run.plan, target.session
        add_functions(session, "\n".join(step.queries()))
        self.setup = job_setup(session.lake, step.code.whole_text())
        # `pilake check` sees only literal paths, so file access is limited at run time too.
        has_personal_files = any(source.spec.personal for source in plan.sources)
        if datasets_of(plan, step.table) or (has_personal_files and not sql_paths(step.queries())):
            tables = [*step.outputs, observations_table(step.table), *self.writer.state.sides]
            confine(session, inputs.selections.values(), tables, self.writer.scratch)
