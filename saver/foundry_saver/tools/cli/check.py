"""`foundry-saver check` runs the scenarios, and reports on them in a table or as JSON."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from foundry_emulator import printable

from ...errors import ConfigurationError
from .terminal import explaining_mistakes, progress_bar

if TYPE_CHECKING:
    from ...testing.checks.runner import Outcome

INTERRUPTED = 130


def check(
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A project's or an agent's address. By default FOUNDRY_PROJECT_ENDPOINT if "
            "FOUNDRY_HOSTING_ENVIRONMENT is set, and otherwise an emulator in memory.",
        ),
    ] = None,
    saver: Annotated[
        str,
        typer.Option(metavar="MODULE:CLASS", help="The saver to check, installed or in the current folder."),
    ] = "foundry_saver:FoundryCheckpointSaver",
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME_OR_FILE",
            help="A profile for the emulator in memory. Repeatable. By default each built-in one.",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The seed of the emulator in memory, which orders ties. By default 0.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SCENARIO", help="Run only this scenario. Repeatable. A wrong name lists the right ones."
        ),
    ] = None,
    call_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The call id of the hosted request to act for.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a report to share. It holds no token, user or address.")
    ] = False,
) -> None:
    """Run the saver's scenarios. Exit status: 0 passed, 1 a scenario failed, 2 could not run."""
    from ...testing.checks.plan import Plan
    from .check_report import print_json, print_table

    with explaining_mistakes():
        if call_id and not (call_id.isascii() and call_id.isprintable()):
            raise ConfigurationError("--call-id is sent as a header, so it must be printable ASCII.")
        # Whatever the saver under test prints must stay out of the report.
        with redirect_stdout(sys.stderr):
            plan = Plan(saver, only, endpoint, profile, seed, call_id)
        typer.echo(printable(plan.report.first_line()), err=as_json)
        try:
            with redirect_stdout(sys.stderr):
                outcomes = asyncio.run(_collect(plan.run(), plan.size))
        except asyncio.CancelledError:
            raise typer.Exit(INTERRUPTED) from None

    if as_json:
        print_json(plan, outcomes)
    else:
        print_table(outcomes)
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


async def _collect(outcomes: AsyncIterator["Outcome"], total: int) -> list["Outcome"]:
    _cancel_on_signals()
    collected = []
    with progress_bar("Checking") as progress:
        progress.begin(total)
        async for outcome in outcomes:
            collected.append(outcome)
            progress.advance()
    return collected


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
