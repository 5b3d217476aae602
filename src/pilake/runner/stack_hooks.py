"""The stack manager, with what must be done after a start. It imports little, so that `stack up` is quick."""

import importlib
from typing import TYPE_CHECKING

from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.stacks.definition import Stack
    from pilake.stacks.machine import Machine
    from pilake.stacks.manager import Stacks

# By stack: "module:function", called with the Machine each time that the stack has started.
AFTER_START = dict.fromkeys(("analytics", "dremio"), "pilake.serving.publish:after_start")


def open_stacks(workspace: Workspace) -> "Stacks":
    from pilake.stacks.manager import Stacks

    return Stacks(workspace, _after_start)


def _after_start(machine: "Machine", stack: "Stack") -> None:
    if stack.name in AFTER_START:
        module, _, function = AFTER_START[stack.name].partition(":")
        getattr(importlib.import_module(module), function)(machine)
