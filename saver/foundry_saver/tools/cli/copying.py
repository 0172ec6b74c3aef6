"""`copy` and `import` read their whole source before they write anything."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from foundry_emulator import count

from ...errors import ConfigurationError, DamagedThreadError
from ...progress import Progress
from .options import Location, Mode, ThreadId, argument, named
from .reports import Tally, count_memories, failures, failures_as_json, located, spelled, tally, tally_of
from .session import Session, opened
from .terminal import confirm, print_json, say

if TYPE_CHECKING:
    from ...client.concurrency import Work
    from ...format.export import Header
    from ...threads import Listing, Thread
    from ..inspection.catalog import Catalog
    from ..moving.restoring import Restored

NewThread = Annotated[str | None, argument("NEW_THREAD", "The id to store it under. By default, its own.")]
_target = partial(named, panel="Where to copy to")


class _Source(NamedTuple):
    name: str
    header: Header
    counts: Tally
    store_in: Callable[[Thread, Progress], Work[None]]
    require_fits: Callable[[Listing], Work[None]]


def copy(
    thread_id: ThreadId,
    new_id: NewThread = None,
    to: Annotated[str | None, _target("URL", "Another agent's address, or `embedded`.")] = None,
    to_database: Annotated[str | None, _target("FILE", "Another emulator's SQLite file.")] = None,
    to_prefix: Annotated[str | None, _target("TEXT", "Another store_name_prefix.")] = None,
    to_user: Annotated[
        str | None,
        _target(
            "ID",
            "Whose the copy becomes. By default --user, or the default user for a hosted thread that is "
            "copied to a file.",
            is_header=True,
        ),
    ] = None,
    to_call_id: Annotated[
        str | None,
        _target(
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
    """Copy a thread to another id, endpoint, prefix or user. Checkpoint IDs are kept.

    Example: foundry-saver copy chat-7 --user bob --to-database debug.db
    """
    if to and to_database:
        raise typer.BadParameter("Give either --to or --to-database.")
    from ...threads import copy_thread, read_for_copy, require_fillable
    from ..inspection.findings import UNREADABLE, findings_of
    from ..moving.exporting import header_of

    with opened(location) as session:
        origin, changes = session.catalog, Location(to, to_database, to_prefix, to_user, to_call_id)
        destination = session.open(_destination(location, origin, changes), may_create=True)
        listing = session.find(thread_id)
        listing.require_finished()
        if not listing.checkpoints:
            raise ConfigurationError("Nothing was copied: the thread has no checkpoints.")
        header = header_of(listing.thread)
        existing = session.reach(destination.listing(new_id or header.thread_id), destination)
        if existing and _is_same(listing, origin, existing, destination):
            raise ConfigurationError("That would copy the thread onto itself. Give a new id, or --to.")
        # A copy that stopped at a damaged item would leave its target unreadable, with no way to finish.
        for finding in session.run("Reading", partial(findings_of, listing, now=time.time())):
            if finding.kind in UNREADABLE:
                raise DamagedThreadError(
                    f"Nothing was copied. {finding.detail} `foundry-saver verify` shows the damage."
                )
        source = _Source(
            located(repr(header.thread_id), origin, is_shared=not header.user_isolation),
            header,
            tally(listing.entries),
            partial(copy_thread, listing.thread),
            lambda existing: require_fillable(
                existing.thread, listing.entries, partial(read_for_copy, listing.thread)
            ),
        )
        _store(session, source, destination, new_id or header.thread_id, existing, mode)


def import_(
    path: Annotated[Path, typer.Argument(metavar="FILE | FOLDER", help="What `export` wrote.")],
    new_id: NewThread = None,
    *,
    location: Location,
    mode: Mode,
) -> None:
    """Store what `export` wrote. Nothing is stored from a file that was cut or edited.

    Example: foundry-saver import thread.jsonl bug-17 --endpoint embedded
    """
    if path.is_dir() and new_id:
        raise typer.BadParameter("A folder's threads keep their ids, so give no NEW_THREAD.")
    from ..moving import exporting

    with opened(location, may_create=True) as session, exporting.explaining_files(path):
        if path.is_dir():
            _restore(session, path, mode)
            return
        with exporting.opened(path, exporting.ThreadFile) as file:
            name, new_id = f"{file.header.thread_id!r} in {path}", new_id or file.header.thread_id
            source = _Source(name, file.header, tally_of(file.kinds), file.store_in, file.require_fits)
            existing = session.reach(session.catalog.listing(new_id))
            _store(session, source, session.catalog, new_id, existing, mode)


def _destination(source: Location, origin: Catalog, changes: Location) -> Location:
    """Return the source's location, with these changes."""
    from ...client.endpoint import EMBEDDED

    location = changes._replace(prefix=changes.prefix or source.prefix)
    if not (changes.endpoint or changes.database):
        location = location._replace(endpoint=source.endpoint, database=source.database)
    if changes.user:
        return location
    if changes.call_id:
        return location._replace(user=source.user)
    if (changes.endpoint == EMBEDDED or changes.database) and not origin.endpoint.database:
        return location  # A local copy is for debugging, with a saver that names no user.
    if changes.endpoint in (None, source.endpoint, EMBEDDED, origin.endpoint.address):
        return location._replace(user=source.user, call_id=source.call_id)
    if source.call_id and not source.user:
        raise ConfigurationError(
            "A call id stands for a user only where it was issued. "
            "Say whose the copy becomes, with --to-user or --to-call-id."
        )
    return location._replace(user=source.user)


def _is_same(source: Listing, origin: Catalog, target: Listing, destination: Catalog) -> bool:
    """Two callers may be one user, which shows in their being given the same items."""
    here, there = origin.endpoint, destination.endpoint
    if here.url != there.url or source.thread.store_name != target.thread.store_name:
        return False
    if here.database and there.database and not here.database.samefile(there.database):
        return False
    by_key = {entry.key: entry for entry in source.entries}
    return any(by_key.get(entry.key) == entry for entry in target.entries)


def _store(
    session: Session, source: _Source, destination: Catalog, new_id: str, existing: Listing | None, mode: Mode
) -> None:
    header, caller = source.header, destination.caller
    if existing:
        session.run("Comparing", lambda _: source.require_fits(existing))
        target = existing.thread
    else:
        target = destination.new_thread(new_id, header.user_isolation, header.item_ttl_seconds)
    is_shared = not target.settings.user_isolation
    place = located(repr(new_id), destination, is_shared=is_shared)
    what = f"{spelled(source.counts)} of {source.name} to {place}"
    held = tally(existing.entries if existing else [])
    if any(held.values()):
        what += f", merging with the {spelled(held)} there"
        if mode.asks:
            confirm(f"Copy {what}?")
    if not mode.dry_run:
        session.run("Copying", partial(source.store_in, target))
    if mode.as_json:
        report = {
            "thread_id": header.thread_id,
            "dry_run": mode.dry_run,
            "new_thread_id": new_id,
            "owner": None if is_shared else {"user_id": caller.user_id, "call_id": caller.call_id},
            "copied": source.counts,
            "already_there": held,
        }
        print_json(report)
    else:
        say(f"{'Would copy' if mode.dry_run else 'Copied'} {what}.")


def _restore(session: Session, folder: Path, mode: Mode) -> None:
    """Restore a backup. Exit with 1 if any of it could not be restored, or was never exported."""
    from ...format.backup import MANIFEST
    from ..moving.backup import read_manifest
    from ..moving.restoring import restore

    catalog, manifest = session.catalog, read_manifest(folder)
    if manifest is None:
        raise ConfigurationError(f"{folder} has no {MANIFEST}, so `export --all` did not write it.")
    if not manifest.finished:
        raise ConfigurationError(f"The export to {folder} did not finish. Run it again.")
    session.reach(catalog.memories())  # A wrong address should fail once, and not for each thread.
    restored = session.run("Restoring", partial(restore, catalog, folder, manifest, apply=mode.goes_ahead))
    if mode.asks:
        surprises = []  # A flag may have been forgotten.
        if manifest.user_id not in (None, catalog.caller.user_id):
            surprises.append(f"This is the backup of user {manifest.user_id}.")
        if manifest.prefix != catalog.prefix:
            surprises.append(f"The backup was made under the prefix {manifest.prefix}.")
        if surprises or restored.merged or restored.memories.replaced:
            confirm(" ".join([*surprises, f"Restore {_summary(restored, folder, catalog)}?"]))
        restored = session.run("Restoring", partial(restore, catalog, folder, manifest, apply=True))
    if mode.as_json:
        report = {
            "dry_run": mode.dry_run,
            "threads": [{"thread_id": thread_id} for thread_id in restored.threads],
            "failed": failures_as_json(restored.failed),
            "memories": restored.memories.stored,
            "failed_memories": restored.memories.problems,
            "missing": manifest.missing,
        }
        print_json(report)
    else:
        say(f"{'Would restore' if mode.dry_run else 'Restored'} {_summary(restored, folder, catalog)}.")
        say(*failures(restored.failed), *restored.memories.problems)
        say(*(f"This was not exported. {problem}" for problem in manifest.missing))
    raise typer.Exit(bool(restored.failed or restored.memories.problems or manifest.missing))


def _summary(restored: Restored, folder: Path, catalog: Catalog) -> str:
    threads, memories = count(len(restored.threads), "thread"), count_memories(restored.memories.stored)
    summary = located(f"{threads} and {memories} from {folder}", catalog)
    if restored.merged:
        summary += f", merging with {count(restored.merged, 'thread')}"
    if restored.memories.replaced:
        summary += f", replacing {count_memories(restored.memories.replaced)}"
    return summary
