"""The `foundry-saver` command."""

import typer

from .check import check

app = typer.Typer(
    help="Check a LangGraph saver on Foundry State Store, and look into its threads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(check)
app.callback()(lambda: None)
