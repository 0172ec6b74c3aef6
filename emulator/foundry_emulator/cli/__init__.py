"""The `foundry-emulator` command."""

import typer

from .importing import import_files
from .probing import probe
from .serving import run, serve

app = typer.Typer(
    help="Foundry State Store on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(probe)
app.command("import")(import_files)
