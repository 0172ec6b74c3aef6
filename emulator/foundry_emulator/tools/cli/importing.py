"""The `import` command copies the SDK's files, and reports what it took and what it left out."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from ...errors import EmulatorError
from ...paths import embedded_database
from .terminal import explaining_mistakes, printable


def import_files(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="The folder with the JSON files, or the one that holds state_stores."
            " By default AGENTSERVER_STATE_ROOT, or else ~/.agentserver."
        ),
    ] = None,
    database: Annotated[
        Path | None,
        typer.Option(
            help="SQLite file, created if missing. It may be in use."
            " By default, that of a saver without an endpoint."
        ),
    ] = None,
) -> None:
    """Copy the stores that Azure's SDK keeps in local JSON files into the emulator's database.

    Exits 0 when everything was read, 1 when something was left out, and 2 when it could not run.

    Example: foundry-emulator import ~/.agentserver --database state.db
    """
    from ..importing import sdk_files

    source = folder or sdk_files.sdk_folder()
    target = database or embedded_database()
    with explaining_mistakes():
        paths = sdk_files.files_in(source) if folder or source.exists() else []
        if not paths:
            typer.echo(printable(f"Nothing to import: {source} holds no JSON files."))
            return
        count = asyncio.run(_import_all(paths, target))
    typer.echo(printable(f"Read {count['files']:,} of {len(paths):,} files from {source} into {target}."))
    typer.echo(
        f"Items: {count['taken']:,} imported, {count['known']:,} imported before or newer here,"
        f" {count['expired']:,} expired."
    )
    raise typer.Exit(1 if count["left out"] else 0)


async def _import_all(paths: Sequence[Path], target: Path) -> Counter[str]:
    from ...storage.database import Database
    from ..importing import sdk_files
    from ..importing.merge import merge

    count: Counter[str] = Counter()
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    database = Database(target)
    try:
        for path in track(
            paths, "Importing", console=console, transient=True, disable=not console.is_terminal
        ):
            try:
                file = sdk_files.read(path, time.time())
                taken = await database.run(merge(file, database))
            except EmulatorError as error:
                problems = [str(error)]
            else:
                problems = file.unreadable
                count.update(files=1, taken=taken, known=len(file.items) - taken, expired=file.expired)
                for excess in file.beyond_limits():
                    console.print(printable(f"Kept, but over a hosted limit: {excess}"))
            for problem in problems:
                count["left out"] += 1
                console.print(printable(f"Left out: {path}: {problem}"))
    finally:
        await database.run(database.close())
    return count
