"""A hook and operators for any Portainer and any of its Docker environments. They take no lease and keep no budget."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Context

from pilake.airflow.errors import StoppableOperator
from pilake.airflow.workspaces import workspace_at
from pilake.errors import ConfigError, PilakeError

if TYPE_CHECKING:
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

    def start_stack(self, stack: str, workspace: str | Path) -> None:
        """Create or update the stack from ``stacks/NAME``, and return once it is healthy. Its images must be ready."""
        from pilake.stacks.definition import load_stack

        found, backend = workspace_at(workspace), self._backend()
        network = found.setting("PILAKE_NETWORK", "pilake")
        definition = load_stack(found, stack, stack, {"PILAKE_NETWORK": network})
        backend.engine.provide_network(network)
        try:
            backend.start(definition)
        except BaseException:
            with suppress(PilakeError):
                backend.stop(definition)
            raise

    def stop_stack(self, stack: str) -> None:
        """Return once the stack has no containers. Its volumes stay."""
        from pilake.stacks.definition import AIRBYTE_CONTAINER, Stack

        container = AIRBYTE_CONTAINER if stack == "airbyte" else ""
        self._backend().stop(Stack(name=stack, project=stack, container=container, memory=0))

    def _backend(self) -> "Portainer":
        from pilake.stacks.portainer import Portainer

        return Portainer(self.get_conn(), self.environment or self._connection.extra_dejson.get("environment") or "")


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
    """Starts a stack and waits until it is healthy. It can be repeated, and a failed start leaves no container.

    :param stack: the name of a folder in ``stacks/``, which is also its name in Portainer.
    :param workspace: any path in the workspace, usually ``__file__``.
    :param portainer_conn_id: see :class:`PortainerHook`.
    :param environment: the name of the Docker environment, if Portainer has several.
    """

    def __init__(self, *, workspace: str | Path, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.workspace = str(workspace)

    def _work(self, context: Context) -> None:
        PortainerHook(self.portainer_conn_id, self.environment).start_stack(self.stack, self.workspace)


class PortainerStopOperator(_PortainerOperator):
    """Stops a stack, whoever is using it. It can be repeated.

    :param stack: its name in Portainer.
    :param portainer_conn_id: see :class:`PortainerHook`.
    :param environment: the name of the Docker environment, if Portainer has several.
    """

    def _work(self, context: Context) -> None:
        PortainerHook(self.portainer_conn_id, self.environment).stop_stack(self.stack)
