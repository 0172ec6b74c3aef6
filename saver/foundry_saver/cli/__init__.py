"""The `foundry-saver` command."""

import typer

from .check import check
from .history import history
from .maintenance import copy, delete, prune
from .show import show
from .simulate import simulate
from .threads import threads
from .verify import verify

app = typer.Typer(
    help="Check a LangGraph saver on Foundry State Store, and look into its threads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(check)
app.command()(simulate)
for looking in (threads, history, show, verify):
    app.command(rich_help_panel="Look at threads")(looking)
for changing in (prune, delete, copy):
    app.command(rich_help_panel="Change threads")(changing)
