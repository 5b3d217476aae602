"""`pilake master user`: who may log in to Airflow."""

import secrets
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pilake.errors import ConfigError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.cluster.settings import MasterSettings

app = typer.Typer(no_args_is_help=True, help="Add, remove and list the people who may log in to Airflow.")


class Role(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"


def _settings() -> "MasterSettings":
    from pilake.cluster.settings import MasterSettings

    workspace = Workspace.find()
    if workspace.settings.laptop:
        raise ConfigError("Logins are managed in the master's own workspace, and this is a laptop's.", "Run it there.")
    return MasterSettings(workspace.root)


@app.command()
def add(
    name: str,
    role: Annotated[Role, typer.Option(help="A viewer reads. An operator also runs DAGs and edits connections.")],
    password_stdin: Annotated[bool, typer.Option("--password-stdin", help="Read the password from a pipe.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Give an existing user a new password and role.")] = False,
) -> None:
    """Make a login. It works at once. The password is asked for, or made and shown once."""
    from pilake.cluster.users import Users, checked_name

    settings = _settings()
    users = Users(settings.shared)
    if checked_name(name) in users.all() and not replace:
        raise ConfigError(f"There is a user '{name}' already.", "Add --replace to give them a new password and role.")
    chosen = sys.stdin.readline().rstrip("\r\n") if password_stdin else _ask_password()
    password = secrets.token_hex(10) if chosen is None else chosen
    users.add(name, role.value, password)
    typer.echo(f"{name} can log in at {settings.url('UI')}, as {role.value}.")
    if chosen is None:
        typer.echo(f"The password, which is shown only now: {password}")


def _ask_password() -> str | None:
    if not sys.stdin.isatty():
        return None
    question = "Password (none: make one)"
    return typer.prompt(question, "", hide_input=True, confirmation_prompt=True, show_default=False) or None


@app.command()
def remove(name: str) -> None:
    """End a login, and its sessions."""
    from pilake.cluster.users import CONFIGURED, Users, checked_name, configured_roles

    settings = _settings()
    if checked_name(name) in configured_roles(settings.values):
        raise ConfigError(
            f"{name} is listed in {CONFIGURED}.", "Take them out of it in .env, and run `pilake master up`."
        )
    Users(settings.shared).remove(name)
    typer.echo(f"{name} is logged out, and can no longer log in.")


@app.command("ls")
def list_users() -> None:
    """Show each user's role."""
    from pilake.cli.output import print_table
    from pilake.cluster.users import Users, configured_roles

    settings = _settings()
    added = {name: user.role for name, user in Users(settings.shared).all().items()}
    print_table(("user", "role"), (configured_roles(settings.values) | added).items())
