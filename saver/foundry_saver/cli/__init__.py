"""This package is the `foundry-saver` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from . import commands
from .check import check
from .options import with_shared_flags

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


app.command()(check)
for panel, group in {
    "Look": (commands.threads, commands.history, commands.show, commands.verify, commands.memories),
    "Keep or remove": (commands.renew, commands.prune, commands.delete),
    "Move": (commands.copy, commands.export, commands.import_),
}.items():
    for command in group:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(with_shared_flags(command))
