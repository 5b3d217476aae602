"""What Pilake's operators share: how they fail, wait and stop."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowTaskTimeout,
)

from pilake.errors import PilakeError
from pilake.project.unexpected import explained
from pilake.stacks.ledger import NoRoomError
from pilake.startup import start_lightly
from pilake.workspace import Workspace


class _Stopped(BaseException):
    """Unwinds a task that was told to stop, so that its Spark application, Airbyte job or scraper ends too."""


class StoppableOperator(BaseOperator):
    def execute(self, context: Context) -> Any:
        try:
            with airflow_errors(getattr(self, "_workspace", None)):
                start_lightly()
                return self._work(context)
        except AirflowException as error:
            self._end_log_with("\n".join(filter(None, [str(error).strip(), self._declared_at()])))
            raise

    def _declared_at(self) -> str:
        """A sentence that names the pipeline's file and line, if the task has one."""
        return ""

    def _end_log_with(self, message: str) -> None:
        """Airflow logs a traceback after the task's code has ended. Only a callback gets a later word."""

        def say(context: Context) -> None:
            self.log.info("::endgroup::")  # Callbacks run within a group of lines that the log's page shows folded.
            self.log.error("%s", message)

        self.on_failure_callback = [*self.on_failure_callback, say]
        self.on_retry_callback = [*self.on_retry_callback, say]

    def _work(self, context: Context) -> Any:
        """The task, with its heavy imports: a timeout or a stop can fall in those too."""
        raise NotImplementedError

    def on_kill(self) -> None:
        raise _Stopped


def run_name(context: Context) -> str:
    return f"{context['ti'].dag_id}/{context['run_id']}"


@contextmanager
def airflow_errors(workspace: Workspace | None = None) -> Iterator[None]:
    """Let Airflow retry only what a retry can help. The workspace's secrets are kept out of any unforeseen message."""
    try:
        with explained(workspace, "The task"):
            yield
    except NoRoomError as error:  # Waiting for memory is not a failure, so it uses no retry and no slot.
        logging.getLogger("pilake").info("%s", error)
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=error.ask_again_in)) from None
    except PilakeError as error:
        raise (AirflowException if error.retryable else AirflowFailException)(str(error)) from None
    except AirflowTaskTimeout:
        raise AirflowFailException("The task ran past its timeout. Raise `timeout` if it needs longer.") from None
    except _Stopped:
        raise AirflowException("The task was stopped.") from None
