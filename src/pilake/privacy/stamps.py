"""All that the privacy rules contribute to a table's build. The table is skipped only while this stays the same."""

from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import lineage, personal_of
from pilake.pipeline.steps import DerivedStep
from pilake.privacy.permits import authorise
from pilake.privacy.registry import Registry
from pilake.privacy.terms import Terms
from pilake.runner.inputs import Inputs


def gate_stamp(registry: Registry, plan: Plan, step: DerivedStep, inputs: Inputs) -> object:
    """It raises where the build would be refused, as when a contract has run out or the key is another.

    The registry's version covers every import and erasure. A grant or a revocation that is dated ahead takes effect
    with no new version, and moves the moment in `Terms.now`. The tables upstream may have other purposes, and are
    read only while they obey those, so their terms count too.
    """
    steps = lineage(plan, step.table)
    derived = [one for one in steps if isinstance(one, DerivedStep)]
    terms = {one.table: Terms(registry, plan, one.table) for one in derived}
    own = terms[step.table]
    return {
        "permits": [authorise(registry, dataset.name, own.purpose).facts() for dataset in own.datasets],
        "registry": [registry.id, registry.version, registry.key.fingerprint],
        "terms": {table: its.now().saved() for table, its in terms.items() if its.datasets},
        "personal": {one.table: personal.model_dump() for one in steps if (personal := personal_of(one))},
        "subjects": {one.table: one.spec.subject for one in derived},
        "inputs": {name: [one.main.state.privacy, one.main.state.headers] for name, one in inputs.selections.items()},
    }
