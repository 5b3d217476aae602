"""A table's stacks and its scraper's folder must exist."""

from typing import TYPE_CHECKING

from pilake.pipeline.problems import suggestion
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
        if isinstance(step.spec, ScraperSource) and step.spec.build:
            folder = step.spec.build.replace("\\", "/")
            if not (workspace.root / folder / "Dockerfile").is_file():
                step.complain(f"There is no {folder}/Dockerfile. Start from a copy of scrapers/template.", "build")
