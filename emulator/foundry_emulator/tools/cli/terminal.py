"""Prints users' text and mistakes safely to a terminal."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from ...errors import EmulatorError

# Controls, line separators, direction overrides and lone surrogates. Joiners and marks are part of writing.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """Escape the characters by which text could steer a terminal or disguise itself, but those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake into one line and exit status 2."""
    try:
        yield
    except EmulatorError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def failing_as_a_shell(command: list[str]) -> Iterator[None]:
    """Exit as a shell does when the block cannot start this command."""
    try:
        yield
    except OSError as error:
        report(f"Error: cannot run {printable(command[0])}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None


def shell_status(return_code: int) -> int:
    """Return the status that a shell gives a process, which is 128 + N if signal N killed it."""
    return 128 - return_code if return_code < 0 else return_code


def report(message: str) -> None:
    """Print to standard error. After a hangup there is none, and a command must still be stopped."""
    with suppress(OSError):
        typer.echo(message, err=True)
