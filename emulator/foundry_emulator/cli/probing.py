"""Runs the `probe` command, and shows or saves its answers."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path

import typer
from azure.core.pipeline.transport import AioHttpTransport
from rich import box
from rich.console import Console
from rich.table import Table

from ..errors import EmulatorError
from ..probe import questions
from ..probe.answers import Answer
from ..probe.responses import ScratchResponse
from ..probe.scratch import ScratchStore, project_storage_url, stores_url
from ..profile import PROFILES
from .terminal import explaining_mistakes, printable

TIMEOUT_SECONDS = 30
INTERRUPTED = 130


def probe(endpoint: str | None, save: Path | None, call_id: str | None) -> None:
    logging.getLogger("azure.identity").setLevel(logging.ERROR)  # It logs each failure that it also raises.
    with explaining_mistakes():
        url = stores_url(_hosted_endpoint() if endpoint is None else endpoint)
        try:
            answers, requests = asyncio.run(_ask(url, call_id))
        except asyncio.CancelledError:
            raise typer.Exit(INTERRUPTED) from None
        hosted = PROFILES["hosted"].model_dump()
        asked = [setting for setting, answer in answers.items() if answer.asked]
        differing = [setting for setting in asked if answers[setting].value != hosted[setting]]
        Console().print(_table(answers, hosted))
        agreeing = len(asked) - len(differing)
        typer.echo(f"{agreeing} of {len(asked)} answers agree with the hosted profile ({requests} requests).")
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


async def _ask(url: str, call_id: str | None) -> tuple[dict[str, Answer], int]:
    from azure.identity.aio import DefaultAzureCredential  # It is slow to import.

    try:
        credential = DefaultAzureCredential()
    except ValueError as error:
        raise EmulatorError(f"Azure's credential settings cannot be used: {error}") from None
    async with credential:
        transport = AioHttpTransport(connection_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS)
        store = ScratchStore(url, credential, transport)
        response = ScratchResponse(project_storage_url(url), store.client, call_id)
        asking = asyncio.create_task(questions.probe(store, response))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: asking.get_loop().call_soon_threadsafe(asking.cancel))
        typer.echo(f"Probing {printable(url)} in the store {store.name}", err=True)
        try:
            return await asking, store.client.requests
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for name in sorted(store.left_behind):
                typer.echo(f"Warning: the store {name} could not be deleted.", err=True)
            if response.left_behind:
                typer.echo(f"Warning: the response {response.id} could not be deleted.", err=True)


def _table(answers: Mapping[str, Answer], hosted: Mapping[str, object]) -> Table:
    table = Table("Setting", "Hosted profile", "This project", "", box=box.SIMPLE_HEAD)
    for setting, answer in answers.items():
        if answer.value is None:
            found, verdict = answer.note, "[yellow]no answer" if answer.asked else "not asked"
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
