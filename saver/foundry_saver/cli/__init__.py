"""The `foundry-saver` command."""

import typer

from . import commands

app = typer.Typer(
    help="Check a LangGraph saver on Foundry State Store, and look after its threads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(commands.check)
app.command()(commands.simulate)
for looking in (commands.threads, commands.history, commands.show, commands.verify):
    app.command(rich_help_panel="Look at threads")(looking)
for removal in (commands.prune, commands.delete):
    app.command(rich_help_panel="Remove threads")(removal)
for name, moving in (("copy", commands.copy), ("export", commands.export), ("import", commands.import_)):
    app.command(name, rich_help_panel="Move threads")(moving)
