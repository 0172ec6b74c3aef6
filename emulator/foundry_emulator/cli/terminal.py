"""How the commands speak."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ..errors import EmulatorError


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters appear as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake into one line and exit status 2."""
    try:
        yield
    except EmulatorError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
