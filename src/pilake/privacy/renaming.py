"""Carries a dataset's purposes, contracts and erasures to its new name, and the proofs of the tables made from it.

Consents name a person and a purpose and no dataset, so they need nothing.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import product
from typing import Any

from pilake.errors import ConfigError
from pilake.lake.rename_marker import Rename
from pilake.lake.state import State
from pilake.pipeline.ownership import UNPROVED
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep
from pilake.privacy.applied import Applied
from pilake.privacy.proofs import Prover
from pilake.privacy.registry import Entry, Registry, Revision
from pilake.privacy.terms import Terms

_RULES = ("purposes", "contracts")


def require_renamable(registry: Registry, rename: Rename) -> None:
    if not all(entry["done"] for entry in registry.current("erasures")):
        raise ConfigError("An erasure is not finished, and could overlook a table that moves.", "Finish it first.")
    for (old, new), kind in product(rename.names.items(), _RULES):
        own = _rules(registry, kind, old)
        if _rules(registry, "purposes", old) and any(rule not in own for rule in _rules(registry, kind, new)):
            raise ConfigError(
                f"The registry has {kind} for the dataset {_dataset(new)} that {_dataset(old)} does not have.",
                "They would apply to the renamed table. Make the two alike, or choose another name.",
            )


def is_registered(registry: Registry, names: Mapping[str, str]) -> bool:
    return any(_rules(registry, kind, table) for kind in _RULES for table in (*names, *names.values()))


def register_new_names(registry: Revision, rename: Rename) -> None:
    """From here on both names are registered alike."""
    names, before = rename.names, deepcopy(registry.book)
    for (old, new), kind in product(names.items(), _RULES):
        added = [rule for rule in _rules(registry, kind, old) if rule not in _rules(registry, kind, new)]
        registry.book[kind] += [{**rule, "dataset": _dataset(new), "since": registry.next} for rule in added]
    for erasure in registry.book["erasures"]:
        if held := [new for old, new in names.items() if {old, new} & set(erasure["in"])]:
            erasure["in"] = sorted({*erasure["in"], *held, rename.new})
    if registry.book != before:
        registry.save(rename.operation)


def retire_old_names(registry: Revision, rename: Rename) -> None:
    """Another dataset that is later given the old name must not inherit its purposes."""
    datasets = set(map(_dataset, rename.names))
    retired = [entry for kind in _RULES for entry in registry.current(kind) if entry["dataset"] in datasets]
    for entry in retired:
        entry["until"] = registry.next
    if retired:
        registry.save(rename.operation)


def carried_over(
    registry: Registry, table: str, state: State, plans: tuple[Plan, Plan], names: Mapping[str, str]
) -> dict[str, Any]:
    """A reader's privacy state under the new names. A digest that was out of date before the rename stays so."""
    step = plans[0].steps.get(table)
    if not (state.privacy and isinstance(step, DerivedStep)):
        return state.privacy
    applied = Applied.of(state)
    before, after = (Terms(registry, plan, table) for plan in plans)
    if len(before.by_consent) == len(after.by_consent):
        rules = after.rules if applied.rules == before.rules else applied.rules
        scope = after.now().scope if applied.scope == before.now().scope else applied.scope
        applied = replace(applied, rules=rules, scope=scope)
    was, now = (Prover(registry.lake, plan).saved(step, UNPROVED) for plan in plans)
    proof = applied.proof
    if proof.get("declarations") == was["declarations"]:
        proof = {**proof, "declarations": now["declarations"]}
    cleared = (f"bronze.{column}".rpartition(".") for column in applied.not_personal)
    return replace(
        applied,
        proof=proof,
        not_personal=sorted(f"{_dataset(names.get(dataset, dataset))}.{column}" for dataset, _, column in cleared),
        datasets=under_both_names(applied.datasets, names),
        baseline=under_both_names(applied.baseline, names),
    ).saved()


def under_both_names(by_table: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The old name stays, so that a reader notices if another table takes it."""
    return {**by_table, **{new: by_table[old] for old, new in names.items() if old in by_table}}


def _rules(registry: Registry, kind: str, table: str) -> list[Entry]:
    own = (entry for entry in registry.current(kind) if f"bronze.{entry['dataset']}" == table)
    return [{name: value for name, value in entry.items() if name not in ("dataset", "since")} for entry in own]


def _dataset(table: str) -> str:
    return table.partition(".")[2]
