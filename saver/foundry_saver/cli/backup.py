"""`export --all` writes one user's threads and memories to a folder. It can be run again after a kill.

A thread or a memory that fails does not stop the others.
"""

from pathlib import Path
from typing import NamedTuple

import typer

from foundry_emulator import count

from ..client.connection import Json
from ..format.backup import MEMORIES_FILE, Manifest, thread_file
from ..inspection.catalog import Catalog
from ..moving import backup, exporting
from ..progress import UNWATCHED
from ..threads import Listing
from .bulk import Selection, failures, in_known_format
from .options import Choice, Location, Mode
from .reports import Tally, confirm, located, print_json, tally_of, total, whose
from .session import Invocation, opened, require_database
from .terminal import count_memories, explaining_files, progress_bar, say

_SHARED_MEMORIES = "Left out: the memories, which all users share. `foundry-saver memories` lists them."


class _ExportedMemories(NamedTuple):
    number: int = 0
    problems: tuple[str, ...] = ()
    has_file: bool = False
    are_shared: bool = False


def export_all(location: Location, choice: Choice, folder: Path, mode: Mode) -> None:
    """Write a backup. Exit with 1 if something that belongs in it is missing."""

    async def export(listing: Listing, store: Json) -> Tally | None:
        (await in_known_format(listing)).require_finished()
        if not listing.checkpoints:
            return None
        path = folder / thread_file(listing.thread.address.thread_id)
        return tally_of(await exporting.export(listing, path, UNWATCHED))

    with opened() as session, explaining_files(folder):
        require_database(catalog := session.catalog(location))
        selection, manifest = Selection(session, catalog, choice), Manifest(location.user, catalog.prefix)
        earlier, stores = backup.earlier_backup(folder, manifest), selection.stores()
        if not earlier:
            backup.write_manifest(folder, manifest)
        elif earlier.finished:
            confirm(f"Replace the backup in {folder}?", mode.yes)
        outcomes = selection.run("Exporting threads", stores, export)
        memories = _ExportedMemories() if choice.flags else _export_memories(session, catalog, folder)
        failed = failures(outcomes)
        manifest = manifest._replace(
            finished=True,
            # A thread that failed keeps its earlier export, which may be the last good copy of it.
            threads=[each.thread_id for each in outcomes if (folder / thread_file(each.thread_id)).exists()],
            memories=memories.has_file,
            missing=[*(f"{each['thread_id']!r}: {each['error']}" for each in failed), *memories.problems],
        )
        backup.write_manifest(folder, manifest)
    done = [each.thread_id for each in outcomes if each.result]
    if mode.as_json:
        print_json(
            {
                "folder": str(folder),
                "exported": total(each.result for each in outcomes),
                "threads": [{"thread_id": each, "file": thread_file(each)} for each in done],
                **selection.left_out(outcomes),
                "memories": memories.number,
                "failed_memories": list(memories.problems),
                "shared_memories_left": memories.are_shared,
            }
        )
    else:
        what = f"{count(len(done), 'thread')} and {count_memories(memories.number)}"
        say(f"Exported {located(what, catalog, whose(location.caller))} to {folder}.")
        say(
            *memories.problems,
            *selection.remarks(outcomes),
            *([_SHARED_MEMORIES] if memories.are_shared else []),
        )
    raise typer.Exit(bool(manifest.missing or selection.undecided))


def _export_memories(session: Invocation, catalog: Catalog, folder: Path) -> _ExportedMemories:
    if (memories := session.run(catalog.memories())) is None:
        return _ExportedMemories()
    if whose(catalog.caller) and not memories.collection.user_isolation:
        return _ExportedMemories(are_shared=True)  # They would give one user the memories of all others.
    with progress_bar("Exporting memories") as progress:
        number, problems = session.run(exporting.export_memories(memories, folder / MEMORIES_FILE, progress))
    return _ExportedMemories(number, tuple(problems), has_file=True)
