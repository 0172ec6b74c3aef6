"""The `probe` command asks a project's storage the open questions, and shows or saves its answers."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...errors import EmulatorError
from .terminal import explaining_mistakes, printable

if TYPE_CHECKING:
    from ..probe.answers import Answer
    from ..probe.report import Report

TIMEOUT_SECONDS = 30
INTERRUPTED = 130
STYLES = {"agrees": "green", "differs": "red", "no answer": "yellow", "not asked": ""}


class _Finding(NamedTuple):
    """A row of the report. Its texts are the probe's own and never the server's, so none needs redacting."""

    setting: str
    hosted_profile: object
    found: object
    note: str
    verdict: str


def probe(
    endpoint: Annotated[
        str | None,
        typer.Option(
            help="A project's or an agent's URL."
            " By default FOUNDRY_PROJECT_ENDPOINT, if FOUNDRY_HOSTING_ENVIRONMENT is set."
        ),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the answers to this TOML file, for --profile.")
    ] = None,
    call_id: Annotated[
        str | None, typer.Option(help="A request's x-agent-foundry-call-id, if Responses storage wants one.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a report to share. It holds no token, user or address.")
    ] = False,
) -> None:
    """Ask a project's storage the open questions, and compare with the hosted profile.

    Exits 0 when every answer agrees, 1 when one differs or is missing, 2 when it could not run,
    and 130 when interrupted.

    Example: foundry-emulator probe --endpoint PROJECT_URL --save mine.toml
    """
    from ...service.endpoints import stores_url
    from ..probe.report import Report

    logging.getLogger("azure.identity").setLevel(logging.ERROR)  # It logs each failure that it also raises.
    with explaining_mistakes():
        url = stores_url(_hosted_endpoint() if endpoint is None else endpoint)
        report = Report.about(url.removesuffix("/state_stores").removesuffix("/storage"))
        typer.echo(printable(report.first_line()), err=as_json)
        try:
            answers = asyncio.run(_ask(url, report, call_id))
        except asyncio.CancelledError:
            raise typer.Exit(INTERRUPTED) from None
        findings = [_finding(setting, answer) for setting, answer in answers.items()]
        asked = [finding for finding in findings if finding.verdict != "not asked"]
        agreeing = [finding for finding in asked if finding.verdict == "agrees"]
        if as_json:
            rows = [finding._asdict() for finding in findings]
            typer.echo(json.dumps({**report.facts(), "answers": rows}, indent=2))
        else:
            Console().print(_table(findings))
            typer.echo(f"{len(agreeing)} of {len(asked)} answers agree with the hosted profile.")
        if save:
            _save(answers, save)
    raise typer.Exit(0 if agreeing == asked else 1)


def _hosted_endpoint() -> str:
    endpoint = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
    if not (endpoint and os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT")):
        raise EmulatorError(
            "Nothing to probe. Give --endpoint, or set both FOUNDRY_HOSTING_ENVIRONMENT and"
            " FOUNDRY_PROJECT_ENDPOINT, as a hosted agent and `foundry-emulator run` do."
        )
    return endpoint


async def _ask(url: str, report: "Report", call_id: str | None) -> dict[str, "Answer"]:
    from azure.core.pipeline.transport import AioHttpTransport
    from azure.identity.aio import DefaultAzureCredential

    from ...service.endpoints import project_storage_url
    from ..probe import questions
    from ..probe.responses import ScratchResponse
    from ..probe.scratch import ScratchStore

    try:
        credential = DefaultAzureCredential()
    except ValueError as error:
        raise EmulatorError(f"Azure's credential settings cannot be used: {error}") from None
    async with credential:
        transport = AioHttpTransport(connection_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS)
        store = ScratchStore(url, credential, transport)
        response = ScratchResponse(project_storage_url(url), store.client, call_id)
        asking = asyncio.create_task(questions.probe(store, response, report, call_id))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: asking.get_loop().call_soon_threadsafe(asking.cancel))
        typer.echo(f"Probing in the store {store.name}", err=True)
        try:
            return await asking
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for name in sorted(store.left_behind):
                typer.echo(f"Warning: the store {name} could not be deleted.", err=True)
            if response.left_behind:
                typer.echo(f"Warning: the response {response.id} could not be deleted.", err=True)


def _finding(setting: str, answer: "Answer") -> _Finding:
    from ...profile import PROFILES

    expected = getattr(PROFILES["hosted"], setting)
    if not answer.asked:
        verdict = "not asked"
    elif answer.value is None:
        verdict = "no answer"
    else:
        verdict = "agrees" if answer.value == expected else "differs"
    return _Finding(setting, expected, answer.value, answer.note, verdict)


def _table(findings: Iterable[_Finding]) -> Table:
    table = Table("Setting", "Hosted profile", "Found", "", box=box.SIMPLE_HEAD)
    for finding in findings:
        found = finding.note if finding.found is None else f"{finding.found} {finding.note}".lower()
        verdict = Text(finding.verdict, STYLES[finding.verdict])
        table.add_row(finding.setting, str(finding.hosted_profile).lower(), found, verdict)
    return table


def _save(answers: Mapping[str, "Answer"], path: Path) -> None:
    lines = ["# From `foundry-emulator probe`. A setting without an answer keeps the hosted profile's value."]
    for setting, answer in answers.items():
        if answer.value is None:
            line = f"# {setting}: no answer"
        else:
            line = f"{setting} = {json.dumps(answer.value)}"
        lines.append(f"{line}  # {answer.note}" if answer.note else line)
    try:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise EmulatorError(f"{path} cannot be written: {error.strerror}.") from None
    typer.echo(f"Saved. Use it with --profile {printable(str(path))}", err=True)
