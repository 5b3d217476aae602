"""When a silver or gold table is built: at every run, or only after a change."""

from pilake.pipeline.base import When
from pilake.pipeline.repeatable import is_repeatable
from pilake.pipeline.steps import DerivedStep


def when_of(step: DerivedStep) -> When:
    """The table's own setting, or its pipeline's. The default is `changed` only where no result can differ for it."""
    if stated := step.spec.when or step.file.pipeline.when:
        return stated
    repeatable = step.code.repeatable() and all(map(is_repeatable, step.conditions()))
    return "changed" if repeatable and not appends_whole_result(step) else "always"


def appends_whole_result(step: DerivedStep) -> bool:
    """Whether each build adds rows, even if nothing has changed."""
    return step.spec.write_mode.accumulates and not step.incremental
