"""The commands write to the terminal through these functions."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rich.progress
import typer
from rich.console import Console
from rich.text import Text

from foundry_emulator import EmulatorError, printable

from ..errors import ConfigurationError, SaverError
from ..inspection.text import plain
from ..progress import Progress

INDENT = "  "


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn a user's mistake, or a store's failure, into one line and exit status 2."""
    logging.getLogger().addHandler(logging.NullHandler())  # Libraries would log the same failure at length.
    try:
        yield
    except (SaverError, EmulatorError) as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def explaining_files(path: Path) -> Iterator[None]:
    """Turn a failure to read or write a file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"Cannot use {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise ConfigurationError(f"Cannot use {path}: it needs more memory than this process has.") from None


def say(*lines: Text | str) -> None:
    """Print lines without cutting or wrapping them, so that an ID can be copied."""
    console = Console(highlight=False, soft_wrap=True)
    if lines:
        console.print(Text("\n").join(plain(line) if isinstance(line, str) else line for line in lines))


def columns(rows: Sequence[Sequence[Text]], *, right: Collection[int] = ()) -> list[Text]:
    """Align the rows. The columns numbered in `right` hold numbers."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line = Text()
        for number, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell.cell_len)
            line.append_text(Text.assemble(*((padding, cell) if number in right else (cell, padding)), "  "))
        line.rstrip()
        lines.append(line)
    return lines


def count_memories(number: int) -> str:
    """Write a number of memories in words."""
    return f"{number:,} {'memory' if number == 1 else 'memories'}"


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
