"""The build of any table: its code gets the functions for identifiers, and cannot open personal files."""

from pilake.errors import PilakeError
from pilake.lake.confinement import confine
from pilake.lake.traits import is_still_personal
from pilake.pipeline.purposes import datasets_of, personal_of
from pilake.pipeline.reach import sql_paths
from pilake.pipeline.steps import stored_name
from pilake.privacy.calls import add_functions, job_setup
from pilake.runner.derive import Build
from pilake.runner.inputs import Inputs
from pilake.writes.history.observations import observations_table
from pilake.writes.target import Outcome, Target


class ConfinedBuild(Build):
    def write(self, inputs: Inputs) -> None:
        self._refuse_undeclared_inputs(inputs)
        self._refuse_undeclared_rows()
        super().write(inputs)

    def _refuse_undeclared_inputs(self, inputs: Inputs) -> None:
        """The pipeline files say what a table will hold. Only its state says what it holds now."""
        plan = self.run.plan
        for name, selection in inputs.selections.items():
            if is_still_personal(plan, selection.main):
                owner = plan.owners.get(stored_name(name))
                then = f", then `pilake run {owner.pipeline}`" if owner else ""
                raise PilakeError(
                    f"{name} was built from personal data, and the pipeline files no longer say so, so "
                    f"{self.step.table} may not read it.",
                    f"Run `pilake check`{then}.",
                )

    def _refuse_undeclared_rows(self) -> None:
        """A build with no gate marks the table as not personal, which rows that it keeps may make untrue."""
        plan, table, stored = self.run.plan, self.step.table, self.writer.base
        if stored and self.step.spec.write_mode.keeps_rows and not (self.rebuild or datasets_of(plan, table)):
            for dataset in stored.state.privacy.get("datasets", ()):
                if personal_of(plan.owners.get(dataset)):
                    raise PilakeError(
                        f"{table} keeps rows from {dataset}, which is personal, and its code no longer reads that "
                        "table, so no revocation would reach them.",
                        f"Read it again, or drop those rows with `pilake rebuild {table} --yes`.",
                    )

    def prepare(self, target: Target, inputs: Inputs) -> Outcome:
        self.confine(target, inputs)
        return super().prepare(target, inputs)

    def confine(self, target: Target, inputs: Inputs) -> None:
        step, plan, session = self.step, self.run.plan, target.session
        add_functions(session, "\n".join(step.queries()))
        self.setup = job_setup(session.lake, step.code.whole_text(), step.code.engine)
        # `pilake check` sees only literal paths, so file access is limited at run time too.
        has_personal_files = any(source.spec.personal for source in plan.sources)
        if datasets_of(plan, step.table) or (has_personal_files and not sql_paths(step.queries())):
            tables = [*step.outputs, observations_table(step.table), *self.writer.state.sides]
            confine(session, inputs.selections.values(), tables, self.writer.scratch)
