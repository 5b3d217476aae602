"""The LGPD registry, a person's requests, and the record of processing."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from zoneinfo import ZoneInfo

from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.privacy.erasure import Findings as Findings  # The alias offers the type to the front ends.


@dataclass(frozen=True)
class Imported:
    counts: dict[str, int]
    registry_version: int | None
    attributes: dict[str, int]  # The attributes that consents name, each with the first row that does.


def import_file(
    workspace: Workspace,
    kind: Literal["purposes", "contracts", "consents"],
    file: Path,
    *,
    timezone: str = "UTC",
    replace: bool = False,
    any_number: bool = False,
) -> Imported:
    from pilake.lake.catalog import Lake
    from pilake.privacy.imports import import_consents, import_rules, named_attributes
    from pilake.privacy.registry import Registry
    from pilake.privacy.sheet import Sheet
    from pilake.sources.file import read_table

    if replace and kind == "consents":
        raise ConfigError("Consents cannot be replaced, as they are your proof.", "Import them with `revoked_at`.")
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise ConfigError(f"'{timezone}' is not a time zone.", "Write one such as America/Sao_Paulo.") from None
    lake = Lake(workspace)
    sheet = Sheet(str(file), kind, read_table(file, text=True), zone)
    if kind == "consents":
        counts, attributes = import_consents(lake, sheet, any_number=any_number), named_attributes(sheet)
    else:
        counts, attributes = import_rules(lake, sheet, whole=replace), {}
    return Imported(counts, Registry(lake).version, attributes)


def personal_attributes(workspace: Workspace) -> set[str]:
    """The names that a consent can usefully list."""
    from pilake.lake.catalog import Lake
    from pilake.pipeline.loading import load_plan
    from pilake.privacy.datasets import known_attributes

    return known_attributes(Lake(workspace), load_plan(workspace))


def revoke(
    workspace: Workspace, subject: str, purpose: str | None, attributes: str, *, any_number: bool = False
) -> tuple[list[str], list[str]]:
    """Gives the purposes for which the person had consent, and the attributes that were named (none for all)."""
    from pilake.lake.catalog import Lake
    from pilake.pipeline.purposes import purpose_name
    from pilake.privacy import imports
    from pilake.privacy.records import Record
    from pilake.privacy.registry import Registry

    lake, person = Lake(workspace), _person(workspace, subject, any_number)
    try:
        names = imports.attribute_list(attributes)
    except ValueError as error:
        raise ConfigError(f"--attributes {error}.") from None
    purpose = purpose and purpose_name(purpose)
    held = imports.revoke(lake, person["subject"], purpose, names)
    Record("revoke", purpose, registry_version=Registry(lake).version).save(lake.store, "done")
    return held, [] if names == "*" else names.split("|")


def export(workspace: Workspace, subject: str, *, any_number: bool = False) -> object:
    """All that is held on a person."""
    from pilake.privacy.erasure import request_run
    from pilake.privacy.export import export as gather

    return gather(request_run(workspace), _person(workspace, subject, any_number))


def erase(workspace: Workspace, subject: str, *, any_number: bool = False, dry_run: bool = True) -> "Findings":
    """Remove a person from the lake, and then from what Superset and Dremio show. A dry run only looks."""
    from pilake.privacy import erasure
    from pilake.project.exporting import copies_of_person
    from pilake.project.serving import publish_or_warn

    run, person = erasure.request_run(workspace), _person(workspace, subject, any_number)
    found = erasure.survey(run, person) if dry_run else erasure.erase(run, person)
    if not dry_run:
        publish_or_warn(workspace, run.plan)
    found.unreached += copies_of_person(run, person, found)
    return found


def out_of_reach(found: "Findings") -> list[str]:
    """Where the person's data may remain after an erasure."""
    from pilake.privacy.erasure import BEYOND_REACH

    return [*found.unreached, *BEYOND_REACH]


def records(workspace: Workspace, last: int | None = None) -> list[dict[str, Any]]:
    """The record of processing, oldest first."""
    from pilake.lake.store import open_store
    from pilake.privacy.records import read_records

    return list(read_records(open_store(workspace), last))


def _person(workspace: Workspace, subject: str, any_number: bool) -> dict[str, Any]:
    from pilake.lake.catalog import Lake
    from pilake.privacy.registry import settled_key
    from pilake.privacy.search import person_named

    return person_named(settled_key(Lake(workspace)), subject, any_number=any_number)
