"""This package is the `foundry-saver` command.

A command's module has its options, its example and its body. It imports the saver only inside functions,
so that `--help` answers at once.
"""

from importlib.metadata import version
from typing import Annotated

import typer

from .check import check
from .copying import copy, import_
from .exporting import export
from .history import history
from .memories import memories
from .options import as_command
from .removing import delete, prune
from .renewing import renew
from .show import show
from .threads import threads
from .verify import verify

app = typer.Typer(
    help="Check a LangGraph saver on Foundry State Store, and look after threads and memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"foundry-saver {version('foundry-statestore')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


for panel, group in {
    "Test": (check,),
    "Look": (threads, history, show, verify, memories),
    "Keep or remove": (renew, prune, delete),
    "Move": (copy, export, import_),
}.items():
    for function in group:
        app.command(function.__name__.rstrip("_"), rich_help_panel=panel)(as_command(function))
