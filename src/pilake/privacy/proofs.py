"""Finds out whose data the rows of a table hold: by the lineage of its SQL, or by its declared `subject`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pilake.lake.catalog import Lake
from pilake.lake.selection import Selection, select
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.lineage import Relation
from pilake.pipeline.names import stored_column
from pilake.pipeline.ownership import NOT_PERSONAL, UNPROVED, Ownership
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of, lineage, personal_of
from pilake.pipeline.references import condition_references
from pilake.pipeline.steps import DerivedStep, SourceStep
from pilake.privacy.applied import Applied, stored_digest
from pilake.privacy.datasets import Dataset


class Prover:
    def __init__(self, lake: Lake, plan: Plan) -> None:
        self._lake, self._plan = lake, plan

    def of_table(self, table: Snapshot, main: Snapshot) -> Ownership:
        """The ownership of the stored rows of a main table, or of one of its side tables."""
        owner = self._plan.owners.get(main.name)
        if owner is None:
            saved = Applied.of(main.state).proof
            return Ownership.load(saved).limited_to(table.schema.names) if saved else NOT_PERSONAL
        if not datasets_of(self._plan, main.name):
            return NOT_PERSONAL
        if isinstance(owner, SourceStep):
            subjects = Dataset(owner).subjects(table.schema) if table.name == main.name else []
            return Ownership.of(subjects) if subjects else UNPROVED
        assert isinstance(owner, DerivedStep)
        return with_declaration(owner, self.of_stored(owner, main)).limited_to(table.schema.names)

    def of_stored(self, step: DerivedStep, main: Snapshot) -> Ownership:
        """What is proved of a table's stored rows. Today's code says nothing of rows that other code wrote."""
        applied = Applied.of(main.state)
        if applied.proof.get("declarations") == self._declarations(step):
            return Ownership.load(applied.proof)
        if applied.recoded or main.state.logic != step.code.digest():
            return UNPROVED
        found = {name: select(self._lake, name) for name in step.inputs}
        inputs = {name: selection for name, selection in found.items() if selection}
        proved = self.of_result(step, inputs) if len(inputs) == len(found) else UNPROVED
        # Pilake 0.1 kept no record of earlier code, whose rows have NULL in a subject column that was added since.
        unknown_past = applied.from_format_1 and step.spec.write_mode.keeps_rows and not step.incremental
        return replace(proved, nullable=True) if unknown_past else proved

    def of_result(self, step: DerivedStep, inputs: Mapping[str, Selection]) -> Ownership:
        """What is proved of the rows that a table's code makes from these inputs."""
        relations = {}
        for name in step.inputs:
            snapshot = inputs[name].snapshot
            ownership = self.of_table(snapshot, inputs[name].main)
            # Any column of an input without proof may hold an identifier in some form.
            related = frozenset(() if ownership.subjects else snapshot.schema.names)
            relations[name] = Relation(snapshot.schema.names, ownership, related)
        proved = step.code.ownership(relations) if any(r.ownership.personal for r in relations.values()) else UNPROVED
        return replace(proved, exact=False) if self._rejects_by_others(step) else proved

    def saved(self, step: DerivedStep, ownership: Ownership) -> dict[str, Any]:
        return {**ownership.saved(), "declarations": self._declarations(step)}

    def _declarations(self, step: DerivedStep) -> str:
        """A digest of the declared subjects on which a proof rests."""
        declared: dict[str, object] = {}
        for one in lineage(self._plan, step.table)[1:]:
            if personal := personal_of(one):
                declared[one.table] = personal.subject
            elif isinstance(one, DerivedStep) and one.spec.subject:
                declared[one.table] = one.spec.subject
        return stored_digest(declared)

    def _rejects_by_others(self, step: DerivedStep) -> bool:
        """Whether a check may keep one person's row out because of another person's."""
        rejecting = [check for check in step.spec.checks if check.on_fail == "reject"]
        conditions = filter(None, (step.spec.deleted_when, *(check.condition for check in rejecting)))
        read = [found.name for condition in conditions for found in condition_references(condition)]
        read += filter(None, (check.referenced_table for check in rejecting))
        return any(check.unique for check in rejecting) or any(datasets_of(self._plan, name) for name in read)


def with_declaration(step: DerivedStep, proved: Ownership) -> Ownership:
    """A declared `subject` stands in for a proof where there is none."""
    if step.spec.subject is None or (proved.subjects and proved.exact):
        return proved
    return Ownership.of([stored_column(step.spec.subject)], nullable=True)
