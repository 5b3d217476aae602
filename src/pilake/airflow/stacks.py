"""Start and stop tasks, placed as setup and teardown around the tasks that need a stack."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import permutations
from pathlib import Path
from typing import Any

from airflow.sdk import Context, TriggerRule

from pilake.airflow.errors import StoppableOperator, airflow_errors, run_name
from pilake.airflow.operators import TableOperator
from pilake.airflow.workspaces import workspace_at
from pilake.workspace import Workspace


class _StackOperator(StoppableOperator):
    ui_color = "#cfe3f5"
    verb = ""

    def __init__(self, *, stack: str, workspace: str | Path, task_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(task_id=task_id or f"{self.verb}_{stack}", **kwargs)
        self.stack = stack
        self._workspace = workspace_at(workspace)


class StartStackOperator(_StackOperator):
    """Leases a stack for the run, on the worker that takes this task, and waits until it is healthy.

    While the stack does not fit in the worker's memory, the task is rescheduled and holds no slot.

    :param stack: a folder in ``stacks/``, or ``airbyte``. The task id is ``start_NAME`` unless one is given.
    :param workspace: any path in the workspace, usually ``__file__``.
    """

    verb = "start"
    _users: Sequence[TableOperator] = ()  # All that need the stack. They are known only in a pipeline's own DAG.

    def _work(self, context: Context) -> None:
        if self._users and not any(task.has_work(context) for task in self._users):
            self.log.info("Not started, since none of its tables has work now. One that gets some starts it itself.")
            return
        with _lease(context, self._workspace, [self.stack]):
            pass


class StopStackOperator(_StackOperator):
    """Ends the run's lease on a stack, on every worker. The stack stops unless somebody else holds it.

    :param stack: the stack's name. The task id is ``stop_NAME`` unless one is given.
    :param workspace: any path in the workspace, usually ``__file__``.
    """

    verb = "stop"

    def _work(self, context: Context) -> None:
        from pilake.project.stacks import open_stacks

        open_stacks(self._workspace).release(run_name(context), [self.stack])


@contextmanager
def using_stacks(context: Context, workspace: str | Path, *names: str) -> Iterator[None]:
    """Have stacks up on this worker for a block of a task of your own, however long it takes."""
    with airflow_errors():
        found = workspace_at(workspace)
    with ExitStack() as held:
        with airflow_errors(found):
            held.enter_context(_lease(context, found, names))
        yield


def _lease(context: Context, workspace: Workspace, names: Sequence[str]) -> AbstractContextManager[object]:
    from pilake.project.stacks import open_stacks

    return open_stacks(workspace).using(names, run_name(context), context["ti"].task_id)


def add_stack_tasks(users: Mapping[str, Sequence[TableOperator]], **arguments: Any) -> None:
    """Given the tasks that need each stack, start it as late and stop it as early as their order allows."""
    before = {task: task.get_flat_relative_ids(upstream=True) for tasks in users.values() for task in tasks}
    ids = {name: {task.task_id for task in tasks} for name, tasks in users.items()}
    firsts = {name: [task for task in tasks if not before[task] & ids[name]] for name, tasks in users.items()}
    parents = {name: [set(task.upstream_list) for task in tasks] for name, tasks in firsts.items()}

    starts, stops = {}, {}
    for name, tasks in users.items():
        starts[name] = StartStackOperator(stack=name, **arguments)
        starts[name]._users = tasks
        stops[name] = StopStackOperator(stack=name, **arguments).as_teardown(setups=starts[name])
        starts[name].set_downstream(list(tasks))
        stops[name].set_upstream(list(tasks))

    def delay(name: str, until: Any, *, needed_by_all: bool) -> None:
        if starts[name].task_id not in until.get_flat_relative_ids(upstream=True):  # stacks can feed each other
            starts[name].set_upstream(until)
            if not needed_by_all:  # one failed input must not hold back the tables that do not read it
                starts[name].trigger_rule = TriggerRule.ALL_DONE

    for name in users:
        for parent in sorted(set().union(*parents[name]), key=lambda task: task.task_id):
            delay(name, parent, needed_by_all=all(parent in group for group in parents[name]))
    for name, earlier in permutations(users, 2):
        if any(before[task] & ids[earlier] for task in users[name]):
            delay(name, stops[earlier], needed_by_all=all(before[task] & ids[earlier] for task in firsts[name]))
