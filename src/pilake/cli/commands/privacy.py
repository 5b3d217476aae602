"""The LGPD registry, a person's requests, and the record of processing."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pilake.cli.output import print_table, require_yes
from pilake.project import privacy as lgpd
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.project.privacy import Findings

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
    workspace = Workspace.find()
    done = lgpd.import_file(workspace, kind, file, timezone=timezone, replace=replace, any_number=any_number)
    told = ", ".join(f"{count:,} {name}" for name, count in done.counts.items() if count or name == "added")
    print(f"{kind.capitalize()}: {told}. The registry is at version {done.registry_version}.")
    # A cell in the wrong column may be personal, so the warning gives its row and does not quote it.
    _warn_of_unknown(workspace, {name: f"an attribute in row {row}" for name, row in done.attributes.items()})


@privacy.command("run", context_settings={"allow_extra_args": True})
def run_script(
    context: typer.Context,
    script: Path,
    dataset: Annotated[str, typer.Option(help="The dataset's name in the registry.")],
    purpose: Annotated[str, typer.Option(help="Why the script reads personal data.")],
    frame: Annotated[str, typer.Option(help="The variable that holds the dataset.")] = "df",
    subject: Annotated[list[str] | None, typer.Option(help="The column that identifies the person.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the instrumented script, and do not run it.")] = False,
) -> None:
    """Run an existing pandas script behind the gate. Its own arguments follow `--`."""
    from pilake.project.scripts import GatedScript

    gated = GatedScript(Workspace.find(), script, frame=frame, dataset=dataset, purpose=purpose, subject=subject or [])
    if show:
        print(gated.text())
        return
    withheld = gated.run(context.args)
    print(
        f"{withheld.rows_read:,} row(s) read, {withheld.rows:,} withheld ({withheld.rows_without_identifier:,} for a "
        f"masked, invalid or missing identifier), {withheld.values:,} value(s) withheld.",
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
    workspace = Workspace.find()
    held, names = lgpd.revoke(workspace, _identifier(subject), purpose, attributes, any_number=any_number)
    if held:
        print(f"Consent is revoked for: {', '.join(held)}. Each table follows at its next run, or stops and says why.")
    else:
        print("This person had no such consent on record. The revocation is kept, should an older one be imported.")
    _warn_of_unknown(workspace, {name: f"`{name}`" for name in names})


@privacy.command()
def export(subject: Subject, any_number: AnyNumber = False) -> None:
    """Print all that is held on a person, as JSON."""
    held = lgpd.export(Workspace.find(), _identifier(subject), any_number=any_number)
    print(json.dumps(held, indent=2, ensure_ascii=False, default=_plain))


@privacy.command()
def erase(
    subject: Subject, yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False, any_number: AnyNumber = False
) -> None:
    """Remove a person from the whole lake, old versions included, and keep them from being loaded again."""
    found = lgpd.erase(Workspace.find(), _identifier(subject), any_number=any_number, dry_run=not yes)
    _print_findings(found, "erased" if yes else "to erase")
    require_yes(
        yes,
        "Tables built from these would be patched or rebuilt, and would lose every earlier version. "
        "It cannot be undone.",
    )
    print("The person is erased, and will not be loaded again.")


@privacy.command()
def report(
    form: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
    last: Annotated[int | None, typer.Option(min=1, help="Only this many of the newest records.")] = None,
) -> None:
    """Print the record of processing. It holds no personal value."""
    records = lgpd.records(Workspace.find(), last)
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


def _identifier(subject: str) -> str:
    return sys.stdin.readline() if subject == "-" else subject


def _warn_of_unknown(workspace: Workspace, attributes: dict[str, str]) -> None:
    """`attributes` says what to call each name. Only a warning, because a script's dataset needs no declaration."""
    if not attributes:
        return
    from pilake.pipeline.problems import suggestion

    known = lgpd.personal_attributes(workspace)
    unknown = [name for name in attributes if known and name not in known]
    for name in unknown[:10]:
        advice = suggestion(name, known, f"They are: {', '.join(sorted(known))}.")
        print(
            f"Warning: {attributes[name]} is not a personal column, so no table is affected. {advice}", file=sys.stderr
        )
    if more := len(unknown[10:]):
        print(f"Warning: {more:,} more name(s) match no personal column.", file=sys.stderr)


def _print_findings(found: "Findings", verb: str) -> None:
    rows: list[tuple[str, int | None, str]] = [(name, count, verb) for name, count in found.erased.items()]
    defaults = dict.fromkeys(found.with_defaults, " with the default parameters")
    rows += [(name, None, f"rebuilt{defaults.get(name, '')}") for name in found.rebuilt]
    rows += [(name, count, f"kept under a legal obligation ({duty})") for name, (count, duty) in found.kept.items()]
    if rows:
        print_table(("table or file", "rows", ""), rows, right=("rows",))
    else:
        print("No table or file holds this person now.")
    print("Kept as proof: the person's consents and this request, under a keyed hash.")
    print("\n  ".join(["Out of reach:", *lgpd.out_of_reach(found)]))


def _plain(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
