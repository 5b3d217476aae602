"""The LGPD registry, a person's requests, and the record of processing."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pilake.cli.output import print_table, require_yes
from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.lake.catalog import Lake
    from pilake.privacy.erasure import Findings

app = typer.Typer()
privacy = typer.Typer(no_args_is_help=True, help="The LGPD registry and requests.")
app.add_typer(privacy, name="privacy")

Subject = Annotated[str, typer.Argument(help="A CPF in any spelling, or another identifier. `-` reads it from input.")]
AnyNumber = Annotated[bool, typer.Option("--any-number", help="Subjects are numbers that need not be valid CPFs.")]


@privacy.command("import")
def import_file(
    kind: Literal["purposes", "contracts", "consents"],
    file: Path,
    timezone: Annotated[str, typer.Option(help="The zone of times that name none.")] = "UTC",
    replace: Annotated[bool, typer.Option("--replace", help="Withdraw the purposes or contracts not in it.")] = False,
    any_number: AnyNumber = False,
) -> None:
    """Add a CSV, xlsx, JSON or Parquet file to the registry: all of it, or nothing."""
    from zoneinfo import ZoneInfo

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
    lake = Lake(Workspace.find())
    sheet = Sheet(str(file), kind, read_table(file, text=True), zone)
    if kind == "consents":
        counts = import_consents(lake, sheet, any_number=any_number)
    else:
        counts = import_rules(lake, sheet, whole=replace)
    told = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "added")
    print(f"{kind.capitalize()}: {told}. The registry is at version {Registry(lake).version}.")
    if kind == "consents":  # a cell in the wrong column may be personal, so it is not quoted
        _warn_of_unknown(lake, {name: f"an attribute in row {row}" for name, row in named_attributes(sheet).items()})


@privacy.command("run", context_settings={"allow_extra_args": True})
def run_script(
    context: typer.Context,
    script: Path,
    dataset: Annotated[str, typer.Option(help="The dataset's name in the registry.")],
    purpose: Annotated[str, typer.Option()],
    frame: Annotated[str, typer.Option(help="The variable that holds the dataset.")] = "df",
    subject: Annotated[list[str] | None, typer.Option(help="The column that identifies the person.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the instrumented script, and do not run it.")] = False,
) -> None:
    """Run an existing pandas script behind the gate. Its own arguments follow `--`."""
    from pilake.privacy.script import running as scripts

    workspace = Workspace.find()
    tree, arguments = scripts.prepare(workspace, script, frame, dataset, purpose, subject or [])
    if show:
        print(scripts.show(workspace, tree, arguments))
        return
    guard = scripts.run_script(workspace, script, tree, arguments, context.args)
    tally = guard.tally
    print(
        f"{tally.rows:,} row(s) read, {tally.withheld:,} withheld ({tally.bad_identifier:,} for a masked, invalid or "
        f"missing identifier), {guard.record.values_withheld:,} value(s) withheld.",
        file=sys.stderr,
    )


@privacy.command()
def revoke(
    subject: Subject,
    purpose: Annotated[str | None, typer.Option(help="Left out: every purpose.")] = None,
    attributes: Annotated[str, typer.Option(help="Names joined by |. Left out: all.")] = "*",
    any_number: AnyNumber = False,
) -> None:
    """End a person's consent. Tables follow at their next run."""
    from pilake.lake.catalog import Lake
    from pilake.pipeline.purposes import purpose_name
    from pilake.privacy import imports
    from pilake.privacy.records import Record
    from pilake.privacy.registry import Registry

    workspace = Workspace.find()
    lake, person = Lake(workspace), _person(workspace, subject, any_number)
    try:
        names = imports.attribute_list(attributes)
    except ValueError as error:
        raise ConfigError(f"--attributes {error}.") from None
    purpose = purpose and purpose_name(purpose)
    held = imports.revoke(lake, person["subject"], purpose, names)
    Record("revoke", purpose, registry_version=Registry(lake).version).save(lake.store, "done")
    if held:
        print(f"Consent is revoked for: {', '.join(held)}. Each table follows at its next run.")
    else:
        print("This person had no such consent on record. The revocation is kept, should an older one be imported.")
    if names != "*":
        _warn_of_unknown(lake, {name: f"`{name}`" for name in names.split("|")})


@privacy.command()
def export(subject: Subject, any_number: AnyNumber = False) -> None:
    """Print all that is held on a person, as JSON."""
    from pilake.privacy.erasure import request_run
    from pilake.privacy.export import export as gather

    workspace = Workspace.find()
    held = gather(request_run(workspace), _person(workspace, subject, any_number))
    print(json.dumps(held, indent=2, ensure_ascii=False, default=_plain))


@privacy.command()
def erase(
    subject: Subject, yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False, any_number: AnyNumber = False
) -> None:
    """Remove a person from the whole lake, old versions included, and keep them from being loaded again."""
    from pilake.privacy import erasure
    from pilake.serving.publish import publish_after_run

    workspace = Workspace.find()
    run, person = erasure.request_run(workspace), _person(workspace, subject, any_number)
    _print_findings((erasure.erase if yes else erasure.survey)(run, person), "erased" if yes else "to erase")
    require_yes(
        yes,
        "Tables built from these would be patched or rebuilt, and would lose every earlier version. "
        "It cannot be undone.",
    )
    publish_after_run(workspace, run.plan)
    print("The person is erased, and will not be loaded again.")


@privacy.command()
def report(
    form: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
    last: Annotated[int | None, typer.Option(min=1, help="Only this many of the newest records.")] = None,
) -> None:
    """Print the record of processing. It holds no personal value."""
    from pilake.lake.store import open_store
    from pilake.privacy.records import read_records

    records = list(read_records(open_store(Workspace.find()), last))
    if form == "json":
        print(json.dumps(records, indent=2, ensure_ascii=False))
        return
    figures = ("registry", "rows read", "rows withheld", "values withheld")
    rows = [
        (
            record["time"][:19].replace("T", " "),
            *(record[name] for name in ("activity", "outcome", "purpose")),
            ", ".join(sorted({basis for dataset in record["datasets"] for basis in dataset["basis"]})),
            ", ".join(record["inputs"]),
            *(record[name] for name in ("registry_version", "rows_read", "rows_withheld", "values_withheld")),
        )
        for record in records
    ]
    print_table(("time (UTC)", "activity", "outcome", "purpose", "basis", "inputs", *figures), rows, right=figures)


def _person(workspace: Workspace, subject: str, any_number: bool) -> dict[str, Any]:
    from pilake.lake.catalog import Lake
    from pilake.privacy.registry import settled_key
    from pilake.privacy.search import person_named

    text = sys.stdin.readline() if subject == "-" else subject
    return person_named(settled_key(Lake(workspace)), text, any_number=any_number)


def _warn_of_unknown(lake: "Lake", attributes: dict[str, str]) -> None:
    """`attributes` says what to call each name. Only a warning, because a script's dataset needs no declaration."""
    if not attributes:
        return
    from pilake.pipeline.plan import load_plan
    from pilake.pipeline.problems import suggestion
    from pilake.privacy.datasets import known_attributes

    known = known_attributes(lake, load_plan(lake.workspace))
    unknown = [name for name in attributes if known and name not in known]
    for name in unknown[:10]:
        advice = suggestion(name, known, f"They are: {', '.join(sorted(known))}.")
        print(
            f"Warning: {attributes[name]} is not a personal column, so no table is affected. {advice}", file=sys.stderr
        )
    if more := len(unknown[10:]):
        print(f"Warning: {more:,} more name(s) match no personal column.", file=sys.stderr)


def _print_findings(found: "Findings", verb: str) -> None:
    from pilake.privacy.erasure import BEYOND_REACH

    rows: list[tuple[str, int | None, str]] = [(name, count, verb) for name, count in found.erased.items()]
    rows += [(name, None, "rebuilt") for name in found.rebuilt]
    rows += [(name, count, f"kept under a legal obligation ({duty})") for name, (count, duty) in found.kept.items()]
    if rows:
        print_table(("table or file", "rows", ""), rows, right=("rows",))
    else:
        print("No table or file holds this person now.")
    print("Kept as proof: the person's consents and this request, under a keyed hash.")
    print("\n  ".join(["Out of reach:", *found.unreached, *BEYOND_REACH]))


def _plain(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
