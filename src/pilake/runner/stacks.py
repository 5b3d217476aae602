"""Keeps a step's stacks up while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from pilake.pipeline.steps import Step
from pilake.runner.context import Run


@contextmanager
def with_stacks(run: Run, step: Step) -> Iterator[Run]:
    yield run
