"""Airbyte's own faker connector, installed once for all the tests."""

from pilake.errors import PilakeError
from pilake.sources.airbyte.install import install
from pilake.workspace import Workspace
from tests.support.tools import CACHE, missing

FAKER = "airbyte-source-faker==7.2.1"
SHARED = {"PILAKE_CONNECTORS_DIR": str(CACHE / "connectors")}


def faker_program():
    """The path of `source-faker`. Workspaces that have the settings in SHARED use the same installation."""
    workspace = Workspace(CACHE)
    workspace.dotenv.update(SHARED)
    try:
        return install(workspace, FAKER)
    except PilakeError as error:
        missing(str(error))
