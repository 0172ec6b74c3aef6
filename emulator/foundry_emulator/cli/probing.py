"""`probe`."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from azure.core.pipeline.transport import AioHttpTransport
from rich import box
from rich.console import Console
from rich.table import Table

from ..errors import EmulatorError
from ..probe import questions
from ..probe.questions import Answer
from ..probe.scratch import ScratchStore, stores_url
from ..profile import PROFILES
from .terminal import explaining_mistakes, printable

TIMEOUT_SECONDS = 30
INTERRUPTED = 130


def probe(
    endpoint: Annotated[
        str | None, typer.Option(help="A project's or an agent's URL. By default, the hosted environment's.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the answers to this profile file.")] = None,
) -> None:
    """Ask a State Store the contract's open questions, and compare with the hosted profile.

    Exits 0 when every answer agrees, 1 when not, and 2 when it could not run.
    """
    logging.getLogger("azure.identity").setLevel(logging.ERROR)  # it logs each failure that it also raises
    with explaining_mistakes():
        url = stores_url(_hosted_endpoint() if endpoint is None else endpoint)
        try:
            answers, requests = asyncio.run(_ask(url))
        except asyncio.CancelledError:
            raise typer.Exit(INTERRUPTED) from None
        hosted = PROFILES["hosted"].model_dump()
        differing = [setting for setting, answer in answers.items() if answer.value != hosted[setting]]
        Console().print(_table(answers, hosted))
        agreeing = len(answers) - len(differing)
        typer.echo(
            f"{agreeing} of {len(answers)} answers agree with the hosted profile ({requests} requests)."
        )
        if save:
            _save(answers, save)
    raise typer.Exit(1 if differing else 0)


def _hosted_endpoint() -> str:
    endpoint = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
    if not (endpoint and os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT")):
        raise EmulatorError(
            "Nothing to probe. Give --endpoint, or set both FOUNDRY_HOSTING_ENVIRONMENT and"
            " FOUNDRY_PROJECT_ENDPOINT, as a hosted agent and `foundry-emulator run` do."
        )
    return endpoint


async def _ask(url: str) -> tuple[dict[str, Answer], int]:
    from azure.identity.aio import DefaultAzureCredential  # slow to import, and no other command needs it

    try:
        credential = DefaultAzureCredential()
    except ValueError as error:
        raise EmulatorError(f"Azure's credential settings cannot be used: {error}") from None
    async with credential:
        transport = AioHttpTransport(connection_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS)
        store = ScratchStore(url, credential, transport)
        asking = asyncio.create_task(questions.probe(store))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: asking.get_loop().call_soon_threadsafe(asking.cancel))
        typer.echo(f"Probing {printable(url)} in the store {store.name}", err=True)
        try:
            return await asking, store.requests
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            if store.left_behind:
                typer.echo(f"Warning: the store {store.name} could not be deleted.", err=True)


def _table(answers: Mapping[str, Answer], hosted: Mapping[str, object]) -> Table:
    table = Table("Setting", "Hosted profile", "This store", "", box=box.SIMPLE_HEAD)
    for setting, answer in answers.items():
        if answer.value is None:
            found, verdict = answer.note, "[yellow]no answer"
        else:
            found = f"{answer.value} {answer.note}".lower()
            verdict = "[green]agrees" if answer.value == hosted[setting] else "[red]differs"
        table.add_row(setting, str(hosted[setting]).lower(), found, verdict)
    return table


def _save(answers: Mapping[str, Answer], path: Path) -> None:
    lines = ["# From `foundry-emulator probe`. A setting without an answer keeps the hosted profile's value."]
    for setting, answer in answers.items():
        line = (
            f"# {setting}: no answer" if answer.value is None else f"{setting} = {json.dumps(answer.value)}"
        )
        lines.append(f"{line}  # {answer.note}" if answer.note else line)
    try:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise EmulatorError(f"{path} cannot be written: {error.strerror}.") from None
    typer.echo(f"Saved. Use it with --profile {printable(str(path))}")
