"""Each command is declared here, and imports its work when it runs, so that `--help` answers at once."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .options import All, AsJson, Choice, Location, Mode, ThreadId, argument, named, text

OneThread = Annotated[str | None, argument("THREAD", "A thread's id or hash. Leave it out with --all.")]
NewThread = Annotated[str | None, argument("NEW_THREAD", "The id to store it under. By default, its own.")]
_destination = partial(named, panel="Where to copy to")


def threads(*, choice: Choice, location: Location, as_json: AsJson = False) -> None:
    """List threads, the most recently active first."""
    from .threads import threads

    threads(location, choice, as_json)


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
    *,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Draw a thread's checkpoints as a tree, oldest first, with its forks and subgraphs."""
    from .history import history

    history(location, thread_id, limit, before, filters or [], as_json)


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
    *,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Print one checkpoint's state and pending writes."""
    from .show import show

    show(location, thread_id, checkpoint, ns, diff, as_json)


def verify(
    thread_id: OneThread = None,
    every: All = False,
    *,
    choice: Choice,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Look for damage in one thread or in many. Exit status: 0 healthy, 1 damaged, 2 could not tell."""
    _require_one_choice(thread_id, every, choice)
    from .verify import verify, verify_all

    if thread_id:
        verify(location, thread_id, as_json)
    else:
        verify_all(location, choice, as_json)


def memories(
    labels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LABEL]...", help="A namespace, or the start of one.", show_default=False),
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Only this memory, shown whole.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete those memories.")] = False,
    *,
    location: Location,
    mode: Mode,
) -> None:
    """List a user's memories, show one, or delete a namespace."""
    if not labels and (delete or key is not None):
        raise typer.BadParameter("--key and --delete need a namespace, with one LABEL for each of its parts.")
    from .memories import delete_memories, show_memories

    if delete:
        delete_memories(location, labels or [], key, mode)
    else:
        show_memories(location, labels or [], key, mode.as_json)


def renew(
    thread_id: OneThread = None,
    every: All = False,
    *,
    choice: Choice,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Keep one thread or many from expiring, such as those that wait for a person's answer."""
    _require_one_choice(thread_id, every, choice)
    from .renewing import renew, renew_all

    if thread_id:
        renew(location, thread_id, as_json)
    else:
        renew_all(location, choice, as_json)


def prune(
    thread_id: OneThread = None,
    every: All = False,
    keep_last: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="Keep the newest N checkpoints of each namespace, and what they need."
        ),
    ] = 1,
    *,
    choice: Choice,
    location: Location,
    mode: Mode,
) -> None:
    """Delete the history of one thread or of many, and keep what each needs to go on."""
    _require_one_choice(thread_id, every, choice)
    from .removing import prune

    prune(location, thread_id, choice, keep_last, mode)


def delete(
    thread_id: OneThread = None, every: All = False, *, choice: Choice, location: Location, mode: Mode
) -> None:
    """Delete one thread or many, or erase a user."""
    _require_one_choice(thread_id, every, choice)
    from .removing import delete

    delete(location, thread_id, choice, mode)


def copy(
    thread_id: ThreadId,
    new_id: NewThread = None,
    to: Annotated[str | None, _destination("URL", "Another project, or `embedded`.")] = None,
    to_database: Annotated[str | None, _destination("FILE", "Another emulator's SQLite file.")] = None,
    to_prefix: Annotated[str | None, _destination("TEXT", "Another store_name_prefix.")] = None,
    to_user: Annotated[
        str | None,
        _destination(
            "ID",
            "Whose the copy becomes. By default --user, or the default user for a project's thread that is "
            "copied to a file.",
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
    *,
    location: Location,
    mode: Mode,
) -> None:
    """Copy a thread to another id, endpoint, prefix or user. Checkpoint IDs are kept."""
    if to and to_database:
        raise typer.BadParameter("Give either --to or --to-database.")
    from .copying import copy

    copy(location, thread_id, Location(to, to_database, to_prefix, to_user, to_call_id), new_id, mode)


def export(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="THREAD FILE | FOLDER",
            help="A thread and the file to write or, with --all, a folder. Only their owner may read them.",
        ),
    ],
    every: All = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace an earlier export unasked.")] = False,
    *,
    choice: Choice,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Write a thread to a JSON Lines file, or all of a user's threads and memories to a folder."""
    if len(arguments) != (1 if every else 2) or not all(arguments):
        raise typer.BadParameter("Give either THREAD FILE or --all FOLDER. Neither may be empty.")
    _require_one_choice(None if every else text(arguments[0]), every, choice)
    from .backup import export_all
    from .copying import export

    if every:
        export_all(location, choice, Path(arguments[0]), Mode(False, yes, as_json))
    else:
        export(location, arguments[0], Path(arguments[1]), Mode(False, yes, as_json))


def import_(
    path: Annotated[Path, typer.Argument(metavar="FILE | FOLDER", help="What `export` wrote.")],
    new_id: NewThread = None,
    *,
    location: Location,
    mode: Mode,
) -> None:
    """Store what `export` wrote. Nothing is stored from a file that was cut or edited."""
    from .copying import import_
    from .restoring import import_all

    if not path.is_dir():
        import_(location, path, new_id, mode)
    elif new_id:
        raise typer.BadParameter("A folder's threads keep their ids, so give no NEW_THREAD.")
    else:
        import_all(location, path, mode)


def _require_one_choice(thread_id: str | None, every: bool, choice: Choice) -> None:
    if every == (thread_id is not None):
        raise typer.BadParameter("Give either a THREAD or --all.")
    if choice.flags and not every:
        raise typer.BadParameter(f"{choice.flags[0]} narrows --all, and cannot be used with a THREAD.")
