"""A table's stacks, its scraper's folder and its connector's manifest must exist."""

from typing import TYPE_CHECKING

from pilake.pipeline.problems import suggestion
from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.pipeline.sources.scraper import ScraperSource
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan


def check(plan: "Plan", workspace: Workspace) -> None:
    known = {"airbyte", *(path.parent.name for path in workspace.stacks_dir.glob("*/*compose.y*ml"))}
    for step in plan.steps.values():
        for name in sorted(set(step.stacks) - known):
            advice = suggestion(name, sorted(known), "Add that file.")
            place = ["stacks"] if name in step.spec.stacks else []
            step.complain(f"{step.table} needs stacks/{name}/docker-compose.yml, which is missing. {advice}", *place)
        manifest = step.spec.code_files()[0] if isinstance(step.spec, AirbyteSource) and step.spec.manifest else None
        if manifest and not (workspace.root / manifest).is_file():
            step.complain(f"There is no file {manifest}. Paths are relative to the workspace.", "manifest")
        if isinstance(step.spec, ScraperSource) and step.spec.build:
            folder = step.spec.build.replace("\\", "/")
            if not (workspace.root / folder / "Dockerfile").is_file():
                step.complain(f"There is no {folder}/Dockerfile. Start from a copy of scrapers/template.", "build")
