"""Makes the connector that a source's settings describe."""

import re
from pathlib import Path

from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.config import Config
from pilake.sources.airbyte.connector import Connector
from pilake.sources.airbyte.install import install
from pilake.sources.airbyte.launch import Image, Program
from pilake.sources.airbyte.manifest import manifest_program
from pilake.workspace import Workspace


def open_connector(spec: AirbyteSource, workspace: Workspace, scratch: Path) -> Connector:
    config = Config(spec.config, workspace.connection(spec.connection) if spec.connection else None)
    name = spec.manifest or spec.connector or spec.image or spec.command[0]
    # A rotated token outlives an upgrade of the connector.
    unversioned = re.sub(r"(:[^/@]*)?(@.*)?$", "", name, count=1) if spec.image else name.partition("==")[0]
    config.keep_updates_in(workspace.local_dir / "connector-settings", unversioned, formerly=name)
    launcher: Program | Image
    if spec.image:
        launcher = Image(spec.image, spec.network, workspace)
    elif spec.manifest:
        launcher = manifest_program(spec, workspace, scratch)
    else:
        command = [str(install(workspace, spec.connector))] if spec.connector else spec.command
        launcher = Program(command, workspace.root, scratch)
    personal = any(part.personal for part in (spec, *spec.parts().values()))
    return Connector(name, launcher, config, quiet=personal)
