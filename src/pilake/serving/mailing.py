"""Makes a report and mails it."""

from datetime import datetime
from zoneinfo import ZoneInfo

from pilake.errors import ConfigError
from pilake.lake.catalog import Lake
from pilake.notices import send_mail
from pilake.pipeline.model import Pipeline
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.serving import ANALYTICS
from pilake.serving.mail import compose
from pilake.serving.publish import publish_on_start, stack_login
from pilake.serving.sections import Section, dashboard_sections, query_sections, superset_sections
from pilake.serving.superset_api import Superset
from pilake.workspace import Workspace


def send_report(workspace: Workspace, plan: Plan, name: str, run: str, *, wait: bool = False) -> list[str]:
    """Gives the recipients. `run` holds the analytics stack, if the report needs it."""
    pipeline = _declaring(plan, "reports", name)
    report, lake = pipeline.reports[name], Lake(workspace)
    server = workspace.connection(report.smtp)
    if report.dashboard is not None:
        dashboard = _declaring(plan, "dashboards", report.dashboard).dashboards[report.dashboard]
        title, sections = dashboard.title, dashboard_sections(lake, plan, dashboard)
    elif report.sql is not None:
        title, sections = name, query_sections(lake, plan, [(name, report.sql, False)])
    else:
        title, sections = _from_superset(workspace, str(report.superset), run, wait)
    title = report.subject or title
    send_mail(server, report.to, title, compose(title, sections, datetime.now(ZoneInfo(pipeline.timezone))))
    return report.to


def _declaring(plan: Plan, block: str, name: str) -> Pipeline:
    owners = {own: file.name for file in plan.files.values() for own in getattr(file.pipeline, block)}
    if name not in owners:
        advice = suggestion(name, owners, f"Declare it under `{block}`, and run `pilake check`.")
        raise ConfigError(f"There is no {block[:-1]} {name}.", advice)
    return plan.pipeline(owners[name])


def _from_superset(workspace: Workspace, dashboard: str, run: str, wait: bool) -> tuple[str, list[Section]]:
    from pilake.stacks.manager import Stacks

    stacks = Stacks(workspace, publish_on_start)
    entered = False
    try:
        with stacks.using([ANALYTICS], run, "mail", wait=wait):
            entered = True
            return superset_sections(Superset(stack_login(stacks.machine, ANALYTICS)), dashboard)
    finally:
        if entered:  # A report that still waits for memory keeps its place in the queue.
            stacks.release(run, [ANALYTICS])
