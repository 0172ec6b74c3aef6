"""`copy`, `export` and `import` of one thread each read their whole source before they write anything."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..client.concurrency import Work
from ..client.endpoint import EMBEDDED
from ..errors import ConfigurationError, DamagedThreadError
from ..format.export import Header
from ..inspection.catalog import Catalog
from ..inspection.findings import UNREADABLE, findings_of
from ..moving import exporting
from ..progress import Progress
from ..threads import Listing, Thread, copy_thread, read_for_copy, require_fillable
from .options import Location, Mode
from .reports import Tally, confirm, default_user, described, located, report, spelled, tally, tally_of, whose
from .session import Invocation, name_of, opened
from .terminal import explaining_files, progress_bar


class _Source(NamedTuple):
    name: str
    header: Header
    counts: Tally
    store_in: Callable[[Thread, Progress], Work[None]]
    require_fits: Callable[[Listing], Work[None]]


def copy(location: Location, thread_id: str, changes: Location, new_id: str | None, mode: Mode) -> None:
    """Copy a thread to its own location, as altered by the fields that `changes` sets."""
    with opened() as session:
        origin = session.catalog(location)
        destination = session.catalog(_destination(location, origin, changes), may_create=True)
        listing = _whole(session, origin, thread_id)
        header = exporting.header_of(listing.thread)
        existing = session.find(destination, new_id or header.thread_id)
        if existing and _is_same(listing, origin, existing, destination):
            raise ConfigurationError("That would copy the thread onto itself. Give a new id, or --to.")
        # A copy that stopped at a damaged item would leave its target unreadable, with no way to finish.
        with progress_bar("Reading") as progress:
            findings = session.run(findings_of(listing, time.time(), progress))
        if damage := [finding.detail for finding in findings if finding.kind in UNREADABLE]:
            raise DamagedThreadError(
                f"Nothing was copied. {damage[0]} `foundry-saver verify` shows the damage."
            )
        name = described(header.thread_id, origin, isolated=header.user_isolation)
        source = _Source(
            name.removesuffix(f" in {name_of(destination)}"),
            header,
            tally(listing.entries),
            lambda target, progress: copy_thread(listing.thread, target, progress),
            lambda existing: require_fillable(
                existing.thread, listing.entries, partial(read_for_copy, listing.thread)
            ),
        )
        _store(session, source, destination, new_id, existing, mode)


def export(location: Location, thread_id: str, path: Path, mode: Mode) -> None:
    """Write one thread to a file."""
    with opened() as session, explaining_files(path):
        catalog = session.catalog(location)
        listing = _whole(session, catalog, thread_id)
        if path.exists():
            if not path.is_file():
                raise ConfigurationError(f"{path} is not a regular file. Name a file to write.")
            confirm(f"Replace {path}?", mode.yes)
        with progress_bar("Exporting") as progress:
            counts = tally_of(session.run(exporting.export(listing, path, progress)))
    header = exporting.header_of(listing.thread)
    name = described(header.thread_id, catalog, isolated=header.user_isolation)
    sentence = f"Exported {spelled(counts)} of {name} to {path}."
    report(mode, sentence, thread_id=header.thread_id, file=str(path), exported=counts)


def import_(location: Location, path: Path, new_id: str | None, mode: Mode) -> None:
    """Store the thread that a file holds."""
    with opened() as session, explaining_files(path), exporting.opened(path, exporting.ThreadFile) as file:
        source = _Source(
            f"{file.header.thread_id!r} in {path}",
            file.header,
            tally_of(file.kinds),
            file.store_in,
            file.require_fits,
        )
        destination = session.catalog(location, may_create=True)
        existing = session.find(destination, new_id or file.header.thread_id)
        _store(session, source, destination, new_id, existing, mode)


def _whole(session: Invocation, catalog: Catalog, thread_id: str) -> Listing:
    listing = session.listing(catalog, thread_id)
    listing.require_finished()
    if not listing.checkpoints:
        raise ConfigurationError("Nothing was copied: the thread has no checkpoints.")
    return listing


def _destination(source: Location, origin: Catalog, changes: Location) -> Location:
    """Return the source's location, with these changes."""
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
    session: Invocation,
    source: _Source,
    destination: Catalog,
    new_id: str | None,
    existing: Listing | None,
    mode: Mode,
) -> None:
    header, caller = source.header, destination.caller
    new_id = new_id or header.thread_id
    if existing:
        session.run(source.require_fits(existing))
        target = existing.thread
    else:
        target = destination.new_thread(new_id, header.user_isolation, header.item_ttl_seconds)
    isolated = target.settings.user_isolation
    owner = (whose(caller) or default_user(destination)) if isolated else "shared by all users"
    what = f"{spelled(source.counts)} of {source.name} to {located(repr(new_id), destination, owner)}"
    held = tally(existing.entries if existing else [])
    if is_merge := any(held.values()):
        what += f", merging with the {spelled(held)} there"
    if not mode.dry_run:
        confirm(f"Copy {what}?", mode.yes or not is_merge)
        with progress_bar("Copying") as progress:
            session.run(source.store_in(target, progress))
    report(
        mode,
        f"{'Would copy' if mode.dry_run else 'Copied'} {what}.",
        thread_id=header.thread_id,
        dry_run=mode.dry_run,
        new_thread_id=new_id,
        owner={"user_id": caller.user_id, "call_id": caller.call_id} if isolated else None,
        copied=source.counts,
        already_there=held,
    )
