"""Airflow's logging on a cluster. Workers send their logs to the master's disk, so it never asks a worker for one."""

from copy import deepcopy
from typing import Any

from airflow.config_templates.airflow_local_settings import DEFAULT_LOGGING_CONFIG

LOGGING = deepcopy(DEFAULT_LOGGING_CONFIG)


def _handler(**options: Any) -> Any:
    # Airflow's settings import this module, and the handler cannot be imported until they have finished.
    from airflow.utils.log.file_task_handler import FileTaskHandler

    class ShippedLogs(FileTaskHandler):
        def _read_from_logs_server(self, *_: Any, **__: Any) -> tuple[list[Any], list[Any]]:
            return [], []

    return ShippedLogs(**options)


del LOGGING["handlers"]["task"]["class"]
LOGGING["handlers"]["task"]["()"] = _handler
