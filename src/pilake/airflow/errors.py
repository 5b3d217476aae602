"""What Pilake's operators share: how they fail, wait and stop."""

import logging
import traceback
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
from pilake.stacks.ledger import NoRoomError
from pilake.startup import start_lightly


class _Stopped(BaseException):
    """Unwinds a task that was told to stop, so that its Spark application, Airbyte job or scraper ends too."""


class StoppableOperator(BaseOperator):
    def execute(self, context: Context) -> Any:
        with airflow_errors():
            start_lightly()
            return self._work(context)

    def _work(self, context: Context) -> Any:
        """The task, with its heavy imports: a timeout or a stop can fall in those too."""
        raise NotImplementedError

    def on_kill(self) -> None:
        raise _Stopped


def run_name(context: Context) -> str:
    return f"{context['ti'].dag_id}/{context['run_id']}"


@contextmanager
def airflow_errors() -> Iterator[None]:
    """Let Airflow retry only what a retry can help."""
    try:
        yield
    except NoRoomError as error:  # waiting is not a failure: it uses no retry and no slot
        logging.getLogger("pilake").info("%s", error)
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=error.ask_again_in)) from None
    except PilakeError as error:
        raise (AirflowException if error.retryable else AirflowFailException)(str(error)) from None
    except AirflowTaskTimeout:
        raise AirflowFailException("The task ran past its timeout. Raise `timeout` if it needs longer.") from None
    except _Stopped:
        raise AirflowException("The task was stopped.") from None
    except Exception as error:  # its text may quote a row, so only its place is logged
        place = "".join(traceback.format_tb(error.__traceback__))
        raise AirflowFailException(f"Unexpected {type(error).__name__} at:\n{place}") from None
