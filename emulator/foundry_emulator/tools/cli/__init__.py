"""Implements the `foundry-emulator` command.

A command's module has its options, its example and its body. It imports the emulator only inside functions,
so that `--help` answers at once.
"""

from importlib.metadata import version
from typing import Annotated

import typer

from . import importing, probing, running, serving

__all__ = ["app"]

app = typer.Typer(
    help="Foundry State Store and Responses storage on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"foundry-emulator {version('foundry-statestore')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


app.command()(serving.serve)
app.command(context_settings={"allow_interspersed_args": False})(running.run)
app.command()(probing.probe)
app.command("import")(importing.import_files)
