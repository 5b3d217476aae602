"""A declarative connector: a manifest, which Airbyte's CDK runs from an environment of its own."""

from pathlib import Path

import yaml

from pilake.errors import ConfigError
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.airbyte.install import install
from pilake.sources.airbyte.launch import Program
from pilake.workspace import Workspace

CDK = "airbyte-cdk==7.39.1"
MAX_BYTES = 8 << 20


def manifest_program(spec: AirbyteSource, workspace: Workspace, scratch: Path) -> Program:
    manifest, components = (workspace.root / name for name in spec.code_files())
    options, env = ["--manifest-path", str(manifest)], {}
    if _has_own_classes(_parsed(manifest, str(spec.manifest))):
        if not components.is_file():
            raise ConfigError(
                f"{spec.manifest} uses classes of its own, and there is no components.py beside it.",
                "Copy that file too from the connector's folder in Airbyte's repository.",
            )
        options += ["--components-path", str(components)]
        env["AIRBYTE_ENABLE_UNSAFE_CODE"] = "true"  # It is the workspace's own code, as a Spark job is.
    return Program([str(install(workspace, spec.connector or CDK))], workspace.root, scratch, tuple(options), env)


def _parsed(path: Path, name: str) -> yaml.Node:
    """The CDK takes seconds to start and reports a broken file as a passing failure, so the file is read first."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{name} is over {MAX_BYTES >> 20} MiB, which is too large for a manifest.")
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}.", "Paths start at the workspace.") from None
    except yaml.YAMLError as error:
        line = (
            f":{error.problem_mark.line + 1}" if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark else ""
        )
        raise ConfigError(f"{name}{line} is not valid YAML.", "Correct it, or export it again.") from None
    keys = [key.value for key, _ in root.value] if isinstance(root, yaml.MappingNode) else []
    if "spec" not in keys or not ("streams" in keys or "dynamic_streams" in keys):
        raise ConfigError(
            f"{name} is not an Airbyte manifest: it needs `spec` and `streams`.",
            "Name a connector's manifest.yaml, or the YAML that the Connector Builder shows.",
        )
    assert root is not None
    return root


def _has_own_classes(root: yaml.Node) -> bool:
    nodes, seen = [root], {id(root)}
    for node in nodes:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if any(key.value == "class_name" and "components." in str(value.value) for key, value in pairs):
            return True
        children = node.value if isinstance(node, yaml.SequenceNode) else [value for _, value in pairs]
        nodes += [child for child in children if id(child) not in seen]
        seen.update(map(id, children))
    return False
