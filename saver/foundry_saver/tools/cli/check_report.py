"""Prints what `foundry-saver check` found. A scenario's verdict is its worst under any profile."""

import inspect
import json
from collections import Counter, defaultdict
from pathlib import PurePath
from typing import get_args

import typer
from rich.console import Console
from rich.table import Table

from ...testing.checks.plan import Plan
from ...testing.checks.runner import Outcome, Status
from ...testing.checks.savers import packages_of
from ...testing.checks.scenarios import SCENARIOS
from ..inspection.text import plain

STYLES: dict[Status, str] = {
    "passed": "green",
    "failed": "bold red",
    "skipped": "dim",
    "inconclusive": "yellow",
}


def print_json(plan: Plan, outcomes: list[Outcome]) -> None:
    """Print a report that can be published."""
    scenarios = []
    for name, by_profile in _by_scenario(outcomes).items():
        verdict = _verdict(by_profile)
        detail = plan.report.redact(verdict.detail, plan.call_id)
        scenarios.append({"name": name, "status": verdict.status, "detail": detail})
    document = {
        **plan.report.facts(packages_of(plan.saver_type)),
        "saver": plan.saver_name,
        "profiles": [PurePath(profile).name for profile in plan.profiles],
        "scenarios": scenarios,
    }
    typer.echo(json.dumps(document, indent=2))


def print_table(outcomes: list[Outcome]) -> None:
    """Print a column for each profile, then the details that did not fit, then the totals."""
    profiles = list(dict.fromkeys(outcome.profile for outcome in outcomes))
    has_room_for_details = len(profiles) == 1
    table = Table("scenario", box=None, pad_edge=False)
    for profile in profiles:
        table.add_column(plain(profile or "result"))
    verdicts = []
    for name, by_profile in _by_scenario(outcomes).items():
        verdict = _verdict(by_profile)
        verdicts.append(verdict)
        cells = [plain(outcome.status, STYLES[outcome.status]) for outcome in by_profile]
        if has_room_for_details:
            cells.append(plain(verdict.detail))
        table.add_row(name, *cells)

    console = Console(highlight=False)
    console.print(table)
    for verdict in verdicts:
        needs_explaining = verdict.status != "passed" and not has_room_for_details
        if verdict.notes or needs_explaining:
            console.print()
            console.print(plain(f"{verdict.name}: {verdict.detail}", "bold"))
            for note in verdict.notes:
                console.print(plain(f"  {note}"))

    counts = Counter(verdict.status for verdict in verdicts)
    shown = [status for status in STYLES if counts[status] or status in ("passed", "failed")]
    console.print()
    console.print(", ".join(f"{counts[status]} {status}" for status in shown))


def _by_scenario(outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    grouped = defaultdict(list)
    for outcome in outcomes:
        grouped[outcome.name].append(outcome)
    return grouped


def _verdict(by_profile: list[Outcome]) -> Outcome:
    """Return the worst outcome. Its detail is the claim if that held, and otherwise the reason."""
    worst = min(by_profile, key=lambda outcome: get_args(Status).index(outcome.status))
    if worst.status == "passed":
        return worst._replace(detail=inspect.getdoc(SCENARIOS[worst.name]) or "")
    if len(by_profile) > 1:
        return worst._replace(detail=f"{PurePath(worst.profile).name}: {worst.detail}")
    return worst
