"""A hook and operators for any Portainer and any of its Docker environments. They take no lease and keep no budget."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Context

from pilake.airflow.errors import StoppableOperator
from pilake.airflow.workspaces import workspace_at
from pilake.errors import ConfigError, PilakeError

if TYPE_CHECKING:
    from pilake.stacks.definition import Stack
    from pilake.stacks.portainer import Portainer
    from pilake.stacks.portainer_api import PortainerApi


class PortainerHook(BaseHook):
    """Starts and stops Compose stacks through Portainer 2.19 to 2.45.

    :param portainer_conn_id: a connection whose host is Portainer's URL and whose password is an API key.
        Its extra may hold ``environment``, and ``verify``: false, or a certificate file.
    :param environment: the name of the Docker environment, if Portainer has several.
    """

    conn_name_attr = "portainer_conn_id"
    default_conn_name = "portainer_default"
    conn_type = "portainer"
    hook_name = "Portainer"

    def __init__(self, portainer_conn_id: str = default_conn_name, environment: str | None = None) -> None:
        super().__init__()
        self.portainer_conn_id = portainer_conn_id
        self.environment = environment

    @cached_property
    def _connection(self) -> Any:
        return self.get_connection(self.portainer_conn_id)

    def get_conn(self) -> "PortainerApi":
        from pilake.stacks.portainer_api import PortainerApi

        found = self._connection
        if not found.host:
            raise ConfigError(f"Connection '{self.portainer_conn_id}' has no host.", "Give it Portainer's URL.")
        url = (
            found.host if "://" in found.host else f"{'https' if found.conn_type == 'https' else 'http'}://{found.host}"
        )
        verify = found.extra_dejson.get("verify", True)
        verify = {"true": True, "false": False}.get(str(verify).lower(), verify)
        return PortainerApi(
            f"{url.rstrip('/')}:{found.port}" if found.port else url, found.password or "", verify=verify
        )

    def create_api_key(self, admin_password: str, *, setup_token: str = "") -> str:
        """Set a new Portainer up, or log in to one that is. Returns a key to use as the connection's password."""
        return self.get_conn().set_up(admin_password, user=self._connection.login or "admin", setup_token=setup_token)

    def test_connection(self) -> tuple[bool, str]:
        try:
            return True, f"Portainer {self._backend().api.version()} answers, and so does its Docker environment."
        except PilakeError as error:
            return False, str(error)

    def start_stack(self, stack: str, workspace: str | Path | None = None, *, timeout: float | None = None) -> None:
        """Start a stack, and return once it is healthy. Its images must be on the environment or in a registry.

        If the workspace has ``stacks/NAME``, the stack is created or updated from it. Otherwise Portainer must have
        the stack, which is started as it is there. ``timeout`` is in seconds.
        """
        backend = self._backend()
        definition = _from_workspace(backend, stack, workspace) or _in_portainer(backend, stack)
        if definition is None:
            raise ConfigError(
                f"Portainer has no Compose stack '{stack}' that it can start. "
                f"It has: {', '.join(sorted(backend.records())) or 'none'}.",
                f"Add it in Portainer, or write stacks/{stack}/docker-compose.yml and pass `workspace`.",
            )
        if timeout is not None:
            definition = replace(definition, timeout=timeout)
        in_use = definition.external and backend.engine.is_running(definition)
        try:
            backend.start(definition)
        except BaseException:
            if not in_use:
                with suppress(PilakeError):
                    backend.stop(definition)
            raise

    def stop_stack(self, stack: str) -> None:
        """Return once nothing of the stack runs. It stays in Portainer, and so do its volumes."""
        from pilake.stacks.definition import Stack

        backend = self._backend()
        if definition := _in_portainer(backend, stack):
            backend.stop(definition)
            return
        # Portainer could not make these containers again, so they are not removed.
        self.log.warning("Portainer has no Compose stack '%s'. Any containers of that project are stopped.", stack)
        backend.engine.stop_container(Stack(name=stack, project=stack, memory=0))

    def _backend(self) -> "Portainer":
        from pilake.stacks.portainer import Portainer

        return Portainer(self.get_conn(), self.environment or self._connection.extra_dejson.get("environment") or "")


def _from_workspace(backend: "Portainer", name: str, workspace: str | Path | None) -> "Stack | None":
    from pilake.stacks.definition import load_stack, stack_file

    if workspace is None or not stack_file(found := workspace_at(workspace), name):
        return None
    network = found.settings.network or "pilake"
    definition = load_stack(found, name, name, {"PILAKE_NETWORK": network})
    backend.engine.provide_network(network)
    return definition


def _in_portainer(backend: "Portainer", name: str) -> "Stack | None":
    """Portainer's own stack of this name. If it has none, `airbyte` means the container that abctl made."""
    from pilake.stacks.definition import AIRBYTE_CONTAINER, Stack

    found = backend.external_stack(name)
    return Stack(name=name, container=AIRBYTE_CONTAINER, memory=0) if not found and name == "airbyte" else found


class _PortainerOperator(StoppableOperator):
    template_fields = ("stack", "environment")
    ui_color = "#cfe3f5"

    def __init__(
        self,
        *,
        stack: str,
        portainer_conn_id: str = PortainerHook.default_conn_name,
        environment: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stack, self.portainer_conn_id, self.environment = stack, portainer_conn_id, environment


class PortainerStartOperator(_PortainerOperator):
    """Starts a stack and waits until it is healthy. It can be repeated, and a failed start is undone.

    :param stack: its name in Portainer.
    :param workspace: any path in a workspace, usually ``__file__``. If that has ``stacks/NAME``, the stack is created
        or updated from it. Otherwise the stack that Portainer has is started as it is.
    :param start_timeout: the seconds that it has to become healthy. The default is its file's ``timeout``, or 300.
    :param portainer_conn_id: see :class:`PortainerHook`.
    :param environment: the name of the Docker environment, if Portainer has several.
    """

    def __init__(
        self, *, workspace: str | Path | None = None, start_timeout: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.workspace = None if workspace is None else str(workspace)
        self.start_timeout = start_timeout

    def _work(self, context: Context) -> None:
        hook = PortainerHook(self.portainer_conn_id, self.environment)
        hook.start_stack(self.stack, self.workspace, timeout=self.start_timeout)


class PortainerStopOperator(_PortainerOperator):
    """Stops a stack, whoever is using it, and does not delete it. It can be repeated.

    :param stack: its name in Portainer.
    :param portainer_conn_id: see :class:`PortainerHook`.
    :param environment: the name of the Docker environment, if Portainer has several.
    """

    def _work(self, context: Context) -> None:
        PortainerHook(self.portainer_conn_id, self.environment).stop_stack(self.stack)
