"""Prints users' text and mistakes safely to a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ..errors import EmulatorError

# Python counts these as unprintable. Emoji and Persian need the two joiners, French and Japanese the spaces.
_HARMLESS = "\u200c\u200d\u00a0\u202f\u3000"


def printable(text: str) -> str:
    """Escape control characters and direction overrides, so that the text cannot steer a terminal."""
    return "".join(char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in text)


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake into one line and exit status 2."""
    try:
        yield
    except EmulatorError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
