"""`foundry-saver check` runs the scenarios, and reports on them in a table or as JSON."""

import asyncio
import gc
import inspect
import json
import logging
import multiprocessing
import os
import pkgutil
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any, get_args

import typer
from langgraph.checkpoint.base import BaseCheckpointSaver
from rich.console import Console
from rich.table import Column, Table

from foundry_emulator import PROFILES, Profile

from ..checks.harness import AnySaver
from ..checks.runner import Outcome, Status, on_emulator, on_store
from ..checks.scenarios import SCENARIOS
from ..client.caller import Caller, calling_as
from ..client.endpoint import Endpoint
from ..errors import ConfigurationError, StoreUnavailableError
from ..inspection.contents import cause
from ..inspection.text import plain
from .terminal import explaining_mistakes, progress_bar

Results = dict[str, dict[str, Outcome]]  # These are by scenario, and then by where it ran.

INTERRUPTED = 130
MAX_WORKERS = 8  # Each imports LangGraph, which takes longer than more of them would save.
STYLES: dict[Status, str] = {
    "passed": "green",
    "failed": "bold red",
    "skipped": "dim",
    "inconclusive": "yellow",
}


def check(
    endpoint: str | None,
    saver: str,
    profile: list[str] | None,
    only: list[str] | None,
    call_id: str | None,
    as_json: bool,
) -> None:
    """Run the chosen scenarios, print the report, and exit with 1 if any of them failed."""
    # Whatever the saver under test prints must stay out of the report.
    with explaining_mistakes(), redirect_stdout(sys.stderr), calling_as(Caller(call_id)):
        names = list(dict.fromkeys(only or SCENARIOS))
        if unknown := [name for name in names if name not in SCENARIOS]:
            raise ConfigurationError(
                f"No scenario is named {unknown[0]!r}. They are: {', '.join(SCENARIOS)}."
            )
        if call_id and not (call_id.isascii() and call_id.isprintable()):
            raise ConfigurationError("--call-id is sent as a header, so it must be printable ASCII.")
        saver_type = _load(saver)
        chosen = Endpoint.choose(endpoint=endpoint)
        endpoint = None if chosen.database else chosen.address
        if endpoint is None:
            places = list(dict.fromkeys(profile or PROFILES))
            outcomes = _on_emulators(names, places, saver, call_id)
        elif profile:
            raise ConfigurationError("--profile sets up an emulator, and cannot be used with an endpoint.")
        else:
            places, outcomes = ["result"], _on_endpoint(names, endpoint, saver_type, call_id)
        try:
            results = asyncio.run(_collect(outcomes, len(names) * len(places)))
        except asyncio.CancelledError:
            raise typer.Exit(INTERRUPTED) from None

    summary = [_worst(name, by_place) for name, by_place in results.items()]
    if as_json:
        typer.echo(json.dumps({"scenarios": summary}, indent=2))
    else:
        _print(results, places, summary, endpoint or "the emulator")
    raise typer.Exit(any(each["status"] == "failed" for each in summary))


@cache
def _load(name: str) -> Callable[..., AnySaver]:
    sys.path.append("")  # A user's own saver is likely to be in the current folder.
    try:
        saver_type: Callable[..., AnySaver] = pkgutil.resolve_name(name)
        inspect.signature(saver_type).bind(
            credential=None, endpoint=None, store_name_prefix="", item_ttl_seconds=1
        )
    except Exception as error:
        raise ConfigurationError(
            f"--saver {name} does not name a class with FoundryCheckpointSaver's constructor: {error}"
        ) from None
    if not (isinstance(saver_type, type) and issubclass(saver_type, BaseCheckpointSaver)):
        raise ConfigurationError(f"--saver {name} is not a LangGraph saver class.")
    return saver_type


async def _on_emulators(
    names: list[str], profiles: list[str], saver: str, call_id: str | None
) -> AsyncIterator[tuple[str, Outcome]]:
    """Every scenario has an emulator of its own, so they can run side by side on all the cores."""
    try:
        inspect.signature(_load(saver)).bind_partial(transport=None)
    except TypeError:
        raise ConfigurationError(
            "This saver takes no transport, so it needs a server. Run: "
            "foundry-emulator run -- foundry-saver check ..."
        ) from None
    for profile in profiles:
        Profile.load(profile)  # A wrong one is reported before any process starts.
    cores = min(os.cpu_count() or 1, MAX_WORKERS)
    workers = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker)
    try:
        with _ignoring_ctrl_c():  # Workers inherit this, so one that is still importing prints no traceback.
            jobs = [
                (profile, workers.submit(_in_worker, name, profile, saver, call_id))
                for name in names
                for profile in profiles
            ]
        for profile, job in jobs:
            yield profile, await asyncio.wrap_future(job)
    finally:
        workers.shutdown(cancel_futures=True)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C may end it at once, as it has nothing to clean up.
    logging.basicConfig(handlers=[logging.NullHandler()])  # The scenarios cause failures on purpose.
    gc.freeze()  # The collector would otherwise spend a twentieth of the time on imported modules.


def _in_worker(name: str, profile: str, saver: str, call_id: str | None) -> Outcome:
    with redirect_stdout(sys.stderr), calling_as(Caller(call_id)):
        return asyncio.run(on_emulator(name, profile, _load(saver)))


async def _on_endpoint(
    names: list[str], endpoint: str, saver_type: Callable[..., AnySaver], call_id: str | None
) -> AsyncIterator[tuple[str, Outcome]]:
    from azure.identity.aio import DefaultAzureCredential

    # A saver built on the Azure SDK ignores its endpoint unless hosted, and asks the SDK who is calling.
    os.environ["FOUNDRY_HOSTING_ENVIRONMENT"] = os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT") or "1"
    if sdk := sys.modules.get("azure.ai.agentserver.core"):
        sdk.set_request_context(sdk.FoundryAgentRequestContext(call_id=call_id))
    try:
        credential = DefaultAzureCredential()
    except ValueError as error:
        raise ConfigurationError(f"Azure's credential settings cannot be used: {error}") from None
    async with credential:
        try:
            async for outcome in on_store(
                names, {"credential": credential, "endpoint": endpoint}, saver_type
            ):
                yield "result", outcome
        except StoreUnavailableError as error:
            raise StoreUnavailableError(
                f"{cause(error)} Is {endpoint} right, and reachable from here?"
            ) from None


def _cancel_on_signals() -> None:
    """Ctrl-C, or a CI system's polite kill, cancels the current task once, so that it can clean up."""
    task = asyncio.current_task()
    assert task

    def cancel() -> None:
        if not task.cancelling():
            typer.echo("Interrupted. Cleaning up.", file=sys.stderr)
            task.cancel()

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C ends the process at once.
        if not task.done():
            task.get_loop().call_soon_threadsafe(cancel)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)


async def _collect(outcomes: AsyncIterator[tuple[str, Outcome]], total: int) -> Results:
    _cancel_on_signals()
    results: Results = {}
    with progress_bar("Checking") as progress:
        progress.begin(total)
        async for place, outcome in outcomes:
            results.setdefault(outcome.name, {})[place] = outcome
            progress.advance()
    return results


def _worst(name: str, by_place: dict[str, Outcome]) -> dict[str, Any]:
    place = min(by_place, key=lambda place: get_args(Status).index(by_place[place].status))
    outcome = by_place[place]
    detail = f"{place}: {outcome.detail}" if outcome.detail and len(by_place) > 1 else outcome.detail
    return {"name": name, "status": outcome.status, "detail": detail or inspect.getdoc(SCENARIOS[name])}


def _print(results: Results, places: list[str], summary: list[dict[str, Any]], store: str) -> None:
    console = Console(highlight=False)
    table = Table(
        "scenario",
        *(Column(plain(place)) for place in places),
        *([""] if len(places) == 1 else []),
        box=None,
        pad_edge=False,
    )
    for each in summary:
        statuses = [
            plain(outcome.status, STYLES[outcome.status]) for outcome in results[each["name"]].values()
        ]
        table.add_row(each["name"], *statuses, *([plain(each["detail"])] if len(places) == 1 else []))
    console.print(table)
    for each in summary:
        notes = next(
            outcome.notes for outcome in results[each["name"]].values() if outcome.status == each["status"]
        )
        if notes or (each["status"] != "passed" and len(places) > 1):
            console.print(plain(""), plain(f"{each['name']}: {each['detail']}", "bold"), sep="\n")
            for note in notes:
                console.print(plain(f"  {note}"))
    counts = Counter(each["status"] for each in summary)
    shown = (status for status in STYLES if counts[status] or status in ("passed", "failed"))
    totals = ", ".join(f"{counts[status]} {status}" for status in shown)
    console.print(plain(""), plain(f"{totals}, on {store}"), sep="\n", soft_wrap=True)
