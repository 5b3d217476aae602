"""The changes that the master makes to Airflow before it forks Airflow's parts. docs/airflow.md lists them.

Most depend on Airflow's internals, so they are made only on versions that are tested.
"""

import importlib
from functools import partial
from typing import Any

TESTED_VERSIONS = ("3.3",)
# docker/airflow.cfg names this. Each of PostgreSQL's processes would keep a hundred plans, which it has no room for.
CONNECT_ARGUMENTS = {"prepare_threshold": None}
SHARED_MODULES = (
    "airflow.cli.commands.dag_processor_command",
    "airflow.cli.commands.scheduler_command",
    "airflow.api_fastapi.app",
    "airflow.api_fastapi.auth.managers.simple.simple_auth_manager",
    "airflow.dag_processing.collection",
    "airflow.dag_processing.dagbag",
    "airflow.providers.celery.executors.celery_executor",
    "airflow.providers.celery.executors.celery_executor_utils",
    "airflow.serialization.serialized_objects",
    "pilake.airflow.bundle",
    "pilake.airflow.dags",
    "pilake.airflow.master.logins",
    "pilake.airflow.master.watch",
)


def apply() -> None:
    from airflow import __version__ as version
    from airflow.providers_manager import ProvidersManager

    ProvidersManager().initialize_providers_configuration()
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS:
        print(
            f"Pilake's master is tested with Airflow {' and '.join(TESTED_VERSIONS)}, and this is {version}. "
            "It starts without the patches that fit it to a small board, so it needs more memory. Raise the "
            "airflow service's mem_limit and memswap_limit in docker-compose.master.override.yml, or put back "
            "the constraints.txt that Pilake ships.",
            flush=True,
        )
        _replace_dag_processor(tested=False)
        return
    _serve_one_api_version()
    _replace_dag_processor(tested=True)
    _replace_scheduler()
    _load_shared_code()
    _build_tasks_api_once()
    _replace_api_server()
    _mend_dependencies_query()


def _serve_one_api_version() -> None:
    """Airflow builds every route of the tasks' API once for each past version. Workers have the master's version."""
    from airflow.api_fastapi.execution_api import versions
    from airflow.api_fastapi.execution_api.routes import execution_api_router as router
    from cadwyn import HeadVersion, Version, VersionBundle
    from cadwyn.route_generation import _DELETED_ROUTE_TAG

    versions.bundle = VersionBundle(HeadVersion(), Version(versions.bundle.versions[0].value))
    router.routes[:] = [route for route in router.routes if _DELETED_ROUTE_TAG not in getattr(route, "tags", ())]


def _build_tasks_api_once() -> None:
    """The API server and the DAG processor each build the tasks' API, which takes 35 MiB. Here each gets a fork of one.

    The processor turns off the checks of tokens in its own process, where nothing listens.
    """
    from airflow.api_fastapi import app as server
    from airflow.api_fastapi.execution_api import app as tasks

    api: Any = tasks.create_task_execution_api_app()
    api._cadwyn_initialize()

    def built(lifespan: Any = None) -> Any:
        if lifespan:
            api.router.lifespan_context = lifespan
        return api

    server.create_task_execution_api_app = tasks.create_task_execution_api_app = built


def _replace_api_server() -> None:
    from airflow.api_fastapi import app as server

    from pilake.airflow.master import api_server

    server.create_app = partial(api_server.build, server.create_app)


def _mend_dependencies_query() -> None:
    """Airflow sends a JSON path as VARCHAR, which PostgreSQL refuses from psycopg 3. An Asset's page needs it."""
    from airflow.models import serialized_dag
    from sqlalchemy import ARRAY, Text, cast, literal

    def typed(value: Any) -> Any:
        return cast(literal(value), ARRAY(Text)) if value == '{"dag","dag_dependencies"}' else literal(value)

    serialized_dag.literal = typed  # type: ignore[assignment]


def _replace_scheduler() -> None:
    from airflow.cli.commands import scheduler_command

    from pilake.airflow.master.scheduler import RestingScheduler

    scheduler_command.SchedulerJobRunner = RestingScheduler  # type: ignore[misc]


def _replace_dag_processor(*, tested: bool) -> None:
    """Every version gets `DeploymentProcessor`, because `pilake master deploy` waits for its report."""
    from airflow.cli.commands import dag_processor_command

    from pilake.airflow.master.processor import DeploymentProcessor, RestingProcessor

    processor = RestingProcessor if tested else DeploymentProcessor
    dag_processor_command.DagFileProcessorManager = processor  # type: ignore[misc]


def _load_shared_code() -> None:
    """Import and build what every part needs, so that the forks share one copy of it."""
    from airflow import plugins_manager
    from airflow.cli.cli_parser import get_parser
    from airflow.models import import_all_models
    from sqlalchemy.orm import configure_mappers

    for name in SHARED_MODULES:
        importlib.import_module(name)
    import_all_models()
    configure_mappers()
    get_parser()
    plugins_manager.get_plugin_info()
