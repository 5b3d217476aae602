"""A stack: the Compose file in stacks/NAME, checked and made ready to be sent to Compose or Portainer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pilake.containers import Image
from pilake.errors import ConfigError
from pilake.pipeline.sources import airbyte
from pilake.stacks.variables import generated_secret, interpolate, names_in
from pilake.units import parse_seconds, parse_size
from pilake.workspace import Workspace

FILES = ("docker-compose.yml", "docker-compose.yaml", "compose.yaml", "compose.yml")
NAME = r"[a-z][a-z0-9_-]{0,49}"
AIRBYTE_CONTAINER = airbyte.CONTAINER
SECRET_NAME = re.compile("PASS|SECRET|TOKEN|KEY|CONN")  # The values of such variables are hidden in logs.
MAX_FILE_BYTES = 1 << 20
SHARED_NETWORK = "networks: {default: {name: '${PILAKE_NETWORK:-pilake}', external: true}}"


@dataclass(frozen=True, kw_only=True)
class Stack:
    name: str
    project: str = ""  # This is its name in Compose and Portainer.
    container: str = ""  # In place of `project`, this names one container, which is stopped but never removed.
    external: bool = False  # Portainer holds its file. Pilake has none, so it knows nothing of its services.
    memory: int
    timeout: float = 300
    content: str = field(default="", repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    replicas: dict[str, int] = field(default_factory=dict)
    jobs: frozenset[str] = frozenset()  # These services are ready once they have exited with 0.
    images: tuple[Image, ...] = ()
    show: dict[str, str] = field(default_factory=dict, repr=False)

    def mask(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def state_folder(workspace: Workspace) -> Path:
    folder = workspace.local_dir / "stacks"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def stack_names(workspace: Workspace) -> list[str]:
    return sorted({path.parent.name for file in FILES for path in workspace.stacks_dir.glob(f"*/{file}")})


def stack_file(workspace: Workspace, name: str) -> Path | None:
    paths = (workspace.stacks_dir / name / file for file in FILES)
    return next((path for path in paths if path.is_file()), None) if re.fullmatch(NAME, name) else None


def load_stack(workspace: Workspace, name: str, project: str, given: Mapping[str, str] | None = None) -> Stack:
    """`given` holds variables that replace the workspace's settings."""
    path = stack_file(workspace, name)
    if path is None and name == "airbyte":
        return Stack(name=name, container=AIRBYTE_CONTAINER, memory=workspace.settings.airbyte_memory)
    if path is None:
        raise ConfigError(
            f"There is no stack '{name}'. The stacks are: {', '.join(stack_names(workspace)) or 'none'}.",
            "A stack is stacks/NAME/docker-compose.yml, named with lower-case letters, digits, - and _.",
        )
    where = path.relative_to(workspace.root).as_posix()
    try:
        return _read(workspace, path, project, given or {})
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{where}:{line}: {error.problem}.") from None
    except KeyError as error:
        raise ConfigError(f"{where} needs the setting {error.args[0]}.", "Set it in .env.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{where}: {error}.") from None
    except (TypeError, AttributeError, RecursionError):
        raise ConfigError(f"{where} is not laid out as a Compose file.", "Try `docker compose config` on it.") from None


def _read(workspace: Workspace, path: Path, project: str, given: Mapping[str, str]) -> Stack:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("the file is larger than 1 MiB")
    raw = path.read_bytes()  # YAML gets bytes, so that it reads a byte order mark.
    document = yaml.safe_load(raw) or {}
    options = document.get("x-pilake") or {}
    if unknown := set(options) - {"secrets", "timeout", "show"}:
        raise ValueError(f"x-pilake takes secrets, timeout and show, but not {min(unknown)}")
    services = {name: spec for name, spec in (document.get("services") or {}).items() if not spec.get("profiles")}
    if not services:
        raise ValueError("it has no services")
    built = {name: spec.get("image") or f"{project}-{name}" for name, spec in services.items() if "build" in spec}
    content = _portable(raw, built)

    source = yaml.serialize(_nodes(raw))  # This drops the comments, whose variables must not count.
    named = {name: given.get(name) or workspace.setting(name) for name in sorted(names_in(source + content))}
    values = {name: text for name, text in named.items() if text}
    generated = [options["secrets"]] if isinstance(options.get("secrets"), str) else options.get("secrets") or []
    for name in generated:
        values.setdefault(name, workspace.setting(name) or generated_secret(state_folder(workspace), name))
    interpolate(source, values)  # This fails on a missing variable before anything starts.

    def value(item: object) -> str:
        return interpolate(str(item), values)

    _refuse_local_files(document, services, values)
    replicas = {
        name: int(value(_at(spec, "deploy", "replicas", default=spec.get("scale", 1))))
        for name, spec in services.items()
    }
    images = {image.name: image for image in (_image(spec, built.get(n), path, values) for n, spec in services.items())}
    hidden = [v for name, v in values.items() if name in generated or SECRET_NAME.search(name)]
    return Stack(
        name=path.parent.name,
        project=project,
        memory=sum(parse_size(value(_limit(name, spec))) * replicas[name] for name, spec in services.items()),
        timeout=parse_seconds(value(options.get("timeout", "5m"))),
        content=content,
        variables=values,
        secrets=tuple(sorted(hidden, key=len, reverse=True)),
        replicas=replicas,
        jobs=_jobs(services),
        images=tuple(images.values()),
        show={str(label): value(text) for label, text in (options.get("show") or {}).items()},
    )


def _at(tree: Any, *keys: str, default: Any = None) -> Any:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return default if tree is None else tree


def _limit(name: str, spec: dict[str, Any]) -> Any:
    limit = spec.get("mem_limit") or _at(spec, "deploy", "resources", "limits", "memory")
    if not limit:
        raise ValueError(f"service '{name}' needs a mem_limit, such as 512m, for the worker's memory budget")
    return limit


def _jobs(services: dict[str, Any]) -> frozenset[str]:
    jobs = {name for name, spec in services.items() if spec.get("restart") in ("no", False)}
    jobs -= {name for name, spec in services.items() if "healthcheck" in spec}
    for spec in services.values():
        for name in spec.get("depends_on") or []:
            if _at(spec, "depends_on", name, "condition") == "service_completed_successfully":
                jobs.add(name)
    return frozenset(jobs)


def _image(spec: dict[str, Any], built: str | None, path: Path, values: Mapping[str, str]) -> Image:
    if built is None:
        if "image" not in spec:
            raise ValueError("each service needs an image or a build")
        return Image(name=interpolate(str(spec["image"]), values))
    build = spec["build"] if isinstance(spec["build"], dict) else {"context": spec["build"]}
    if unknown := set(build) - {"context", "dockerfile", "target", "args"}:
        raise ValueError(f"Pilake cannot build with '{min(unknown)}': build the image yourself, and name it in image")
    args = build.get("args") or {}
    pairs = args.items() if isinstance(args, dict) else (argument.partition("=")[::2] for argument in args)
    return Image(
        name=interpolate(built, values),
        context=(path.parent / interpolate(build.get("context", "."), values)).resolve(),
        dockerfile=build.get("dockerfile", "Dockerfile"),
        target=build.get("target"),
        args={name: interpolate(str(text), values) for name, text in pairs if text not in (None, "")},
    )


def _refuse_local_files(document: dict[str, Any], services: dict[str, Any], values: Mapping[str, str]) -> None:
    """Portainer gets the file's text alone, and would mount an empty folder in place of a relative path."""
    found = ["include"] if "include" in document else []
    for kind in ("configs", "secrets"):
        found += [f"{kind}.{name}.file" for name, item in (document.get(kind) or {}).items() if _at(item, "file")]
    for name, spec in services.items():
        found += [f"{name}'s {key}" for key in ("env_file", "extends") if key in spec]
        for volume in spec.get("volumes") or []:
            source = interpolate(volume if isinstance(volume, str) else volume.get("source", ""), values)
            if source.startswith((".", "~")):
                found.append(f"{name}'s mount of {source.partition(':')[0]}")
    if found:
        raise ValueError(
            f"{found[0]} needs something beside the file, and a stack is sent as one file. "
            "Copy files into the image with a Dockerfile, and keep data in a named volume"
        )


def _portable(raw: bytes, built: dict[str, str]) -> str:
    """The file with ready images in place of builds, and on the worker's network unless it has its own.

    It is edited as nodes, because loading it would turn `22:22` into a number and `no` into false.
    """
    root = _nodes(raw)
    top = _entries(root)
    for name, service in _entries(top["services"]).items():
        if name in built:
            _entries(service)  # This writes out its merges, which may bring a `build` or an `image` of their own.
            service.value = [pair for pair in service.value if pair[0].value not in ("build", "image")]
            service.value += _nodes(yaml.safe_dump({"image": built[name]})).value
    if "networks" not in top:
        root.value += _nodes(SHARED_NETWORK).value
    return yaml.serialize(root, allow_unicode=True, width=1 << 20)


def _nodes(text: str | bytes) -> Any:
    return yaml.compose(text, yaml.SafeLoader)


def _entries(mapping: yaml.MappingNode) -> dict[str, Any]:
    """A mapping's nodes by key, after writing out its `<<` merges."""
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)
    mapping.value = list({key.value: (key, node) for key, node in mapping.value}.values())
    return {key.value: node for key, node in mapping.value}
