"""How the commands speak."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.text import Text

from foundry_emulator import EmulatorError
from foundry_emulator.cli.terminal import printable

from ..errors import SaverError


def plain(text: object, style: str = "") -> Text:
    """Text that is shown as it is: no markup, and no control characters."""
    return Text(printable(str(text)), style)


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake, or a store's failure, into one line and exit status 2."""
    logging.getLogger().addHandler(logging.NullHandler())  # libraries would log the same failure at length
    try:
        yield
    except (SaverError, EmulatorError) as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
