"""`export` writes a thread to a file, or a user's threads and memories to a folder."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from ...errors import ConfigurationError
from ...progress import Progress
from .options import All, AsJson, Choice, Location, text
from .reports import Tally, count_memories, described, failures, json_of, remarks, spelled, tally_of, total
from .session import Session, opened
from .terminal import confirm, print_json, say

if TYPE_CHECKING:
    from ...threads import Listing
    from ..inspection.catalog import Catalog


class _Memories(NamedTuple):
    exported: int = 0
    problems: tuple[str, ...] = ()
    has_file: bool = False
    are_shared: bool = False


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
    """Write a thread to a JSON Lines file, or all of a user's threads and memories to a folder.

    Example: foundry-saver export --all backups/bob --user bob
    """
    if len(arguments) != (1 if every else 2) or not all(arguments):
        raise typer.BadParameter("Give either THREAD FILE or --all FOLDER. Neither may be empty.")
    choice.require_one_of(None if every else text(arguments[0]), every)
    from ..moving.exporting import explaining_files

    path = Path(arguments[-1])
    with opened(location) as session, explaining_files(path):
        if every:
            _to_folder(session, choice, path, yes, as_json)
        else:
            _to_file(session, arguments[0], path, yes, as_json)


def _to_file(session: Session, thread_id: str, path: Path, yes: bool, as_json: bool) -> None:
    selection = session.select(thread_id, Choice())
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"{path} is not a regular file. Name a file to write.")
    if path.exists() and not yes:
        confirm(f"Replace {path}?")
    outcomes = session.run("Exporting", partial(selection.run, partial(_write_thread, path)))
    if not outcomes:
        raise ConfigurationError("Nothing was copied: the thread has no checkpoints.")
    [outcome] = outcomes
    if as_json:
        print_json({"thread_id": outcome.thread_id, "file": str(path), "exported": outcome.result})
    else:
        say(f"Exported {spelled(outcome.result)} of {described(selection, outcomes)} to {path}.")


def _to_folder(session: Session, choice: Choice, folder: Path, yes: bool, as_json: bool) -> None:
    """A thread or a memory that fails does not stop the others, and the command can be run again."""
    from ...format.backup import MEMORIES_FILE, Manifest, thread_file
    from ..moving import backup

    stray: list[str] = []

    async def write_thread(listing: Listing, progress: Progress) -> Tally | None:
        thread_id = listing.thread.address.thread_id
        tally = await _write_thread(folder / thread_file(thread_id), listing, progress)
        if listing.writes and not listing.checkpoints:
            stray.append(thread_id)
        return tally

    session.require_database()
    catalog = session.catalog
    manifest = Manifest(catalog.caller.user_id, catalog.prefix)
    earlier = backup.earlier_backup(folder, manifest)
    selection = session.select(None, choice)
    if not earlier:
        backup.write_manifest(folder, manifest)
    elif earlier.finished and not yes:
        confirm(f"Replace the backup in {folder}?")
    outcomes = session.run("Exporting threads", partial(selection.run, write_thread))
    memories = _Memories()
    if not choice.flags:
        memories = session.run(
            "Exporting memories", partial(_write_memories, folder / MEMORIES_FILE, catalog)
        )
    done = [outcome.thread_id for outcome in outcomes]
    # A thread that failed keeps its earlier export, which may be the last good copy of it.
    kept = [thread_id for thread_id in selection.failed if (folder / thread_file(thread_id)).exists()]
    missing = [*failures(selection.failed), *memories.problems]
    manifest = manifest._replace(
        finished=True, threads=sorted(done + kept), memories=memories.has_file, missing=missing
    )
    backup.write_manifest(folder, manifest)
    if as_json:
        report = json_of(
            selection,
            [{"thread_id": thread_id, "file": thread_file(thread_id)} for thread_id in done],
            folder=str(folder),
            exported=total([outcome.result for outcome in outcomes]),
            memories=memories.exported,
            failed_memories=memories.problems,
            without_checkpoints=sorted(stray),
            shared_memories_left=memories.are_shared,
        )
        print_json(report)
    else:
        say(f"Exported {described(selection, outcomes, count_memories(memories.exported))} to {folder}.")
        say(*memories.problems, *remarks(selection))
        for thread_id in sorted(stray):
            say(f"Left out: {thread_id!r}, which has writes and no checkpoint to resume from.")
        if memories.are_shared:
            say("Left out: the memories, which all users share. `foundry-saver memories` lists them.")
    raise typer.Exit(bool(missing or selection.undecided))


async def _write_thread(path: Path, listing: Listing, progress: Progress) -> Tally | None:
    from ..moving.exporting import export

    listing.require_finished()
    return tally_of(await export(listing, path, progress)) if listing.checkpoints else None


async def _write_memories(path: Path, catalog: Catalog, progress: Progress) -> _Memories:
    from ..moving.exporting import export_memories

    memories = await catalog.memories()
    if memories is None:
        return _Memories()
    if catalog.has_user and not memories.collection.user_isolation:
        return _Memories(are_shared=True)  # They would give one user the memories of all others.
    exported, problems = await export_memories(memories, path, progress)
    return _Memories(exported, tuple(problems), has_file=True)
