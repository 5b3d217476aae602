"""The `pilake` command. Modules import heavy libraries inside their commands, so that it starts quickly."""

import atexit
import gc
import importlib
import logging
import os
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from pilake import __version__
from pilake.cli import commands
from pilake.cli.master_memory import within_master_memory
from pilake.cli.which_lake import say_which_lake
from pilake.errors import PilakeError
from pilake.startup import start_lightly

_FIRST = ("workspace", "run", "add", "query", "tables")


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(names, key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST)):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{name}").app)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"pilake {__version__}")
        raise typer.Exit


def _options(
    context: typer.Context,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show what sources and Spark log.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A lakehouse for a Raspberry Pi and a PC.

    Exit status: 0 done, 1 the work failed, 2 wrong usage or configuration.
    """
    log = logging.getLogger("pilake")
    log.handlers = [logging.StreamHandler() if verbose else logging.NullHandler()]
    log.setLevel(logging.INFO)
    say_which_lake(context.invoked_subcommand)


def main() -> None:
    start_lightly()
    atexit.register(gc.freeze)  # skips the last collection, a tenth of a short command
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that jobs and stacks are stopped
    try:
        with within_master_memory():
            build_app()(prog_name="pilake")
    except PilakeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        from pilake.project.unexpected import full_disk

        if not (full := full_disk(error)):
            raise
        print(f"Error: {full}", file=sys.stderr)
        sys.exit(full.exit_code)
