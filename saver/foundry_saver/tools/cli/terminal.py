"""The commands write to the terminal through these functions."""

import json
import logging
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import rich.progress
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from foundry_emulator import EmulatorError, printable

from ...errors import SaverError
from ...progress import Progress
from ..inspection.text import plain
from ..inspection.values import jsonable

INDENT = "  "


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake, or a store's failure, into one line and exit status 2."""
    logging.getLogger().addHandler(logging.NullHandler())  # Libraries would log the same failure at length.
    try:
        yield
    except (SaverError, EmulatorError) as error:
        warn(f"Error: {error}")
        raise typer.Exit(2) from None
    except OSError as error:  # Such as a full disk. Status 1 would mean that damage was found.
        with suppress(OSError):
            sys.stdout.close()  # Otherwise Python tries to write the rest again as it exits.
        if not isinstance(error, BrokenPipeError):
            warn(f"Error: {error}")
        raise typer.Exit(2) from None


def say(*lines: Text | str) -> None:
    """Print lines without cutting or wrapping them, so that an ID can be copied."""
    console = Console(highlight=False, soft_wrap=True)
    with console.capture() as captured:
        for line in lines:
            console.print(plain(line) if isinstance(line, str) else line)
    typer.echo(captured.get(), nl=False, color=True)


def print_json(report: object) -> None:
    """Print one JSON object. It is ASCII, so no stored text can steer a terminal."""
    typer.echo(json.dumps(jsonable(report), indent=2))


def warn(line: str) -> None:
    """Print a line on standard error."""
    with suppress(OSError):  # The exit status still tells.
        typer.echo(printable(line), err=True)


def confirm(question: str) -> None:
    """Ask, and exit with 1 if the answer is no."""
    if not typer.confirm(printable(question), err=True):
        warn("Nothing was changed.")
        raise typer.Exit(1)


def columns(rows: Sequence[Sequence[Text]], *, right: Collection[int] = ()) -> list[Text]:
    """Return one whole line for each row, however wide. The columns numbered in `right` hold numbers."""
    table = Table.grid(padding=(0, 2))
    for number in range(len(rows[0])):
        table.add_column(justify="right" if number in right else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    lines = []
    for segments in Console(width=1 << 30).render_lines(table, pad=False):
        lines.append(Text.assemble(*((segment.text, segment.style or "") for segment in segments)))
        lines[-1].rstrip()
    return lines


def local_time(unix_seconds: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Write a time in this machine's time zone."""
    return time.strftime(form, time.localtime(unix_seconds))


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Show a bar on standard error, if that is a terminal, until the work is done."""
    console = Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task(description, total=None)
        yield Progress(lambda total: bars.reset(bar, total=total), lambda: bars.advance(bar))
