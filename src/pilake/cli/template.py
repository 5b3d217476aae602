"""The files of a new workspace: the same ones that make the repository a workspace."""

import json
import shutil
from pathlib import Path

import pilake
from pilake.pipeline.model import SCHEMA_FILE, json_schema

_ALWAYS = (
    "dags/pilake_dags.py",
    "dags/pilake_errors.py",
    "dags/pilake_upkeep.py",
    "plugins",
    "scrapers/template",
    *(f"stacks/{name}" for name in ("ingestion", "spark", "analytics", "dremio")),
    "docker",
    "constraints.txt",
    "docker-compose.master.yml",
    "docker-compose.worker.yml",
)
_EXAMPLES = ("dags", "python_jobs", "spark_jobs", "scrapers", "stacks", "examples")


def template_root() -> Path:
    package = Path(pilake.__file__).parent
    return package / "_template" if (package / "_template").is_dir() else package.parents[1]


def template_files(*, examples: bool) -> list[Path]:
    """Paths relative to the template's root."""
    root = template_root()
    found = {
        path
        for name in (*_ALWAYS, *(_EXAMPLES if examples else ()))
        for path in (root / name, *(root / name).rglob("*"))
    }
    return sorted(path.relative_to(root) for path in found if path.is_file() and "__pycache__" not in path.parts)


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1) + "\n"


def write_workspace(folder: Path, *, examples: bool) -> list[Path]:
    """Write what is missing. Gives the files that were there already, which are left as they are."""
    for name in ("dags/pipelines", "python_jobs", "spark_jobs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    kept = []
    for path in template_files(examples=examples):
        if (folder / path).exists():
            kept.append(path)
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(template_root() / path, folder / path)
    (folder / SCHEMA_FILE).write_text(schema_text(), encoding="utf-8")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".env\n.pilake/\n/lake/\n/out/\n__pycache__/\n")
    return kept
