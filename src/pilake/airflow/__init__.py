"""Pilake in Airflow. Parsing a DAG opens no socket and imports no data library."""

import importlib
from typing import Any

_PUBLIC = {
    "TableOperator": "operators",
    "table_asset": "operators",
    "pipeline_dags": "dags",
    "raise_mistakes": "dags",
    "upkeep_dag": "upkeep",
    "StartStackOperator": "stacks",
    "StopStackOperator": "stacks",
    "using_stacks": "stacks",
    "PortainerHook": "portainer",
    "PortainerStartOperator": "portainer",
    "PortainerStopOperator": "portainer",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)
