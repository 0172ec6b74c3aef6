"""The commands' arguments and help. Each imports its work when it runs, so that `--help` answers at once."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    AsJson,
    CallId,
    DryRun,
    Endpoint,
    Mode,
    Place,
    Prefix,
    ThreadId,
    User,
    Yes,
    argument,
    named,
    seconds,
)

OneThread = Annotated[str | None, argument("THREAD", "A thread's id or hash. Leave it out with --all.")]
All = Annotated[
    bool,
    typer.Option(
        "--all",
        help="Every thread under the prefix that the caller can see, which never includes another user's "
        "items. With --user or --call-id, threads that all users share are left alone, and "
        "`delete` without --idle erases the user's memories too.",
    ),
]
Idle = Annotated[
    int | None,
    typer.Option(
        metavar="DURATION",
        parser=seconds,
        help="With --all, only threads that no run has written to for this long by this machine's clock, "
        "such as 30d. The units are s, min, h, d and w.",
    ),
]
NewThread = Annotated[str | None, argument("NEW_THREAD", "The id to store it under. By default, its own.")]
_destination = partial(named, panel="Where to copy to")


def check(
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A project's or an agent's address. By default FOUNDRY_PROJECT_ENDPOINT if "
            "FOUNDRY_HOSTING_ENVIRONMENT is set, and otherwise an emulator in this process.",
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
            help="A profile for the emulator in this process. Repeatable. By default each built-in one.",
        ),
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
    as_json: Annotated[bool, typer.Option("--json", help="Print a report for CI, not a table.")] = False,
) -> None:
    """Run the saver's scenarios. Exit status: 0 passed, 1 a scenario failed, 2 could not run."""
    from .check import check

    check(endpoint, saver, profile, only, call_id, as_json)


def simulate(
    seed: Annotated[int, typer.Option(min=0, help="The first run's seed. Each further run adds 1.")] = 0,
    runs: Annotated[
        int, typer.Option(min=1, help="How many runs. A single one that fails prints its events.")
    ] = 20,
) -> None:
    """Hunt for bugs in the saver with seeded faults and crashes. Exit status 1 when one is found."""
    from .simulate import simulate

    simulate(seed, runs)


def threads(
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """List threads, the most recently active first."""
    from .threads import threads

    threads(Place(endpoint, prefix, user, call_id), as_json)


def history(
    thread_id: ThreadId,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the newest N checkpoints that match.")
    ] = None,
    before: Annotated[
        str | None,
        named(
            "CHECKPOINT",
            "Only checkpoints with a lower ID than this one. Give a whole ID, or enough of its start or end.",
            panel="Options",
        ),
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            metavar="NAME=VALUE",
            help="Only checkpoints whose metadata has this value, as text or as JSON: source=input, step=3. "
            "Repeatable, and a JSON object gives several at once.",
        ),
    ] = None,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """Draw a thread's checkpoints as a tree, oldest first, with its forks and subgraphs."""
    from .history import history

    history(Place(endpoint, prefix, user, call_id), thread_id, limit, before, filters or [], as_json)


def show(
    thread_id: ThreadId,
    checkpoint: Annotated[
        str | None,
        argument(
            "CHECKPOINT", "An ID from any namespace, or enough of its start or end. By default the latest."
        ),
    ] = None,
    ns: Annotated[
        str | None, typer.Option(metavar="NAMESPACE", help="Look in the subgraph with this checkpoint_ns.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Print only what the checkpoint changed from its parent.")
    ] = False,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """Print one checkpoint's state and pending writes."""
    from .show import show

    show(Place(endpoint, prefix, user, call_id), thread_id, checkpoint, ns, diff, as_json)


def verify(
    thread_id: ThreadId,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """Look for damage in a thread. Exit status: 0 healthy, 1 damaged, 2 could not tell."""
    from .verify import verify

    verify(Place(endpoint, prefix, user, call_id), thread_id, as_json)


def prune(
    thread_id: OneThread = None,
    every: All = False,
    idle: Idle = None,
    keep_last: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            help="Keep the newest N checkpoints of each namespace, besides whatever they, a paused task or "
            "a host's next turn may need.",
        ),
    ] = 1,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete the history of one thread or of many, and keep what each needs to go on."""
    _require_one_choice(thread_id, every, idle)
    from .removing import prune

    prune(Place(endpoint, prefix, user, call_id), thread_id, idle, keep_last, Mode(dry_run, yes, as_json))


def delete(
    thread_id: OneThread = None,
    every: All = False,
    idle: Idle = None,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete one thread or many: one user's items where a store has user isolation, and else the store."""
    _require_one_choice(thread_id, every, idle)
    from .removing import delete

    delete(Place(endpoint, prefix, user, call_id), thread_id, idle, Mode(dry_run, yes, as_json))


def copy(
    thread_id: ThreadId,
    new_id: NewThread = None,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    to: Annotated[
        str | None, _destination("URL", "Another project, or `embedded`. By default the source's.")
    ] = None,
    to_prefix: Annotated[
        str | None, _destination("TEXT", "Another store_name_prefix. By default the source's.")
    ] = None,
    to_user: Annotated[
        str | None,
        _destination(
            "ID",
            "Whose the copy becomes. By default --user, except that a thread pulled into the embedded "
            "database goes to the user that a saver with no arguments reads as.",
            is_header=True,
        ),
    ] = None,
    to_call_id: Annotated[
        str | None,
        _destination(
            "ID",
            "The hosted request to write the copy for. By default --call-id, at the same endpoint and "
            "without --to-user.",
            is_header=True,
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy a thread to another id, endpoint, prefix or user. Checkpoint IDs are kept."""
    from .copying import copy

    origin, changes = Place(endpoint, prefix, user, call_id), Place(to, to_prefix, to_user, to_call_id)
    copy(origin, thread_id, changes, new_id, Mode(dry_run, yes, as_json))


def export(
    thread_id: ThreadId,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The file to write. Only its owner may read it.")
    ],
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace FILE without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a whole thread to one JSON Lines file."""
    from .copying import export

    export(Place(endpoint, prefix, user, call_id), thread_id, file, Mode(False, yes, as_json))


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `export` wrote.")],
    new_id: NewThread = None,
    endpoint: Endpoint = None,
    prefix: Prefix = None,
    user: User = None,
    call_id: CallId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Store the thread in an exported file. A file that was cut or edited is refused first."""
    from .copying import import_

    import_(Place(endpoint, prefix, user, call_id), file, new_id, Mode(dry_run, yes, as_json))


def _require_one_choice(thread_id: str | None, every: bool, idle: int | None) -> None:
    if every == (thread_id is not None):
        raise typer.BadParameter("Give either a THREAD or --all.")
    if idle is not None and not every:
        raise typer.BadParameter("--idle narrows --all, and cannot be used with a THREAD.")
