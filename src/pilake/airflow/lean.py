"""What the master loads once for all its processes, and what it keeps Airflow from building.

This reaches into Airflow's internals. constraints.txt pins Airflow, and the cluster's tests run all of it.
"""

import importlib
from functools import cached_property

import httpx

SHARED = (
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
    "pilake.airflow.watch",
)


def load() -> None:
    from airflow import plugins_manager
    from airflow.cli.cli_parser import get_parser
    from airflow.models import import_all_models
    from airflow.providers_manager import ProvidersManager
    from sqlalchemy.orm import configure_mappers

    ProvidersManager().initialize_providers_configuration()
    _serve_one_api_version()
    for name in SHARED:
        importlib.import_module(name)
    _build_in_process_api_on_use()
    import_all_models()
    configure_mappers()
    get_parser()
    plugins_manager.get_plugin_info()


def _serve_one_api_version() -> None:
    """Airflow builds every route of the tasks' API once for each past version. Workers have the master's."""
    from airflow.api_fastapi.execution_api import versions
    from airflow.api_fastapi.execution_api.routes import execution_api_router as router
    from cadwyn import HeadVersion, Version, VersionBundle
    from cadwyn.route_generation import _DELETED_ROUTE_TAG

    versions.bundle = VersionBundle(HeadVersion(), Version(versions.bundle.versions[0].value))
    router.routes[:] = [route for route in router.routes if _DELETED_ROUTE_TAG not in getattr(route, "tags", ())]


def _build_in_process_api_on_use() -> None:
    """The DAG processor builds a second copy of that API, which only a DAG file that asks for a variable needs."""
    from airflow.cli.commands import dag_processor_command
    from airflow.sdk.api.client import Client

    from pilake.airflow.processor import DeploymentProcessor

    class Processor(DeploymentProcessor):
        @cached_property
        def client(self) -> Client:
            api = self._api_server

            class OnUse(httpx.BaseTransport):
                def handle_request(self, request: httpx.Request) -> httpx.Response:
                    return api.transport.handle_request(request)

            client = Client(base_url=None, token="", dry_run=True, transport=OnUse())
            client.base_url = httpx.URL("http://in-process.invalid./")
            return client

    dag_processor_command.DagFileProcessorManager = Processor  # type: ignore[misc]
