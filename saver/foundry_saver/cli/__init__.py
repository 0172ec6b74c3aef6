"""This package is the `foundry-saver` command."""

import typer

from . import commands
from .options import with_shared_flags

app = typer.Typer(
    help="Check a LangGraph saver on Foundry State Store, and look after threads and memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(commands.check)
app.command()(commands.simulate)
for panel, group in {
    "Look": (commands.threads, commands.history, commands.show, commands.verify, commands.memories),
    "Keep or remove": (commands.renew, commands.prune, commands.delete),
    "Move": (commands.copy, commands.export, commands.import_),
}.items():
    for command in group:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(with_shared_flags(command))
