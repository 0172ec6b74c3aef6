"""`foundry-saver prune`, `delete` and `copy`. Each works out what it would do before it asks."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Annotated

import typer

from ..client.caller import Caller
from ..errors import ConfigurationError, DamagedThreadError
from ..format.entries import Entry
from ..format.errors import SealedError
from ..inspection.catalog import Catalog
from ..inspection.contents import cause, for_each, read_record
from ..saver import DEFAULT_PREFIX
from ..threads import copying, deleting, pruning
from ..threads.listing import Listing
from .session import EMBEDDED, AsJson, CallId, Endpoint, Prefix, ThreadId, User, header, name_of, opened, text
from .terminal import count, plain, progress_bar, say
from .values import print_json

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
_destination = partial(typer.Option, show_default=False, rich_help_panel="Where to copy to")


def prune(
    thread_id: ThreadId,
    endpoint: Endpoint = None,
    prefix: Prefix = DEFAULT_PREFIX,
    user: User = None,
    call_id: CallId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a thread's history, and keep what it needs to go on."""
    with opened() as session:
        catalog = session.catalog(endpoint, prefix, Caller(call_id, user))
        listing = session.listing(catalog, thread_id)
        try:
            with progress_bar("Following delta chains"):
                unneeded = session.run(pruning.prunable(listing))
        except SealedError as error:
            raise SealedError(
                f"Nothing was deleted. {error} No tags tell which ancestors a DeltaChannel needs. "
                "Call prune() on a saver that has the thread's serde."
            ) from None
        removed = _tally(unneeded)
        kept = {kind: number - removed[kind] for kind, number in _tally(listing.entries).items()}
        what = f"{_spelled(removed)} of {_described(listing, catalog)}, keeping {_spelled(kept)}"
        if unneeded and not dry_run:
            _confirm(f"Delete {what}?", yes)
            with progress_bar("Pruning") as progress:
                session.run(deleting.remove(listing.thread, unneeded, progress))
    done = f"{'Would delete' if dry_run else 'Deleted'} {what}."
    nothing = f"Nothing to prune: the thread needs its {_spelled(kept)}."
    _report(listing, done if unneeded else nothing, as_json, dry_run=dry_run, deleted=removed, kept=kept)


def delete(
    thread_id: ThreadId,
    endpoint: Endpoint = None,
    prefix: Prefix = DEFAULT_PREFIX,
    user: User = None,
    call_id: CallId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a thread: one user's if its store has user isolation, and otherwise the whole store."""
    with opened() as session:
        catalog = session.catalog(endpoint, prefix, Caller(call_id, user))
        listing = session.listing(catalog, thread_id)
        removed = _tally(listing.entries)
        shared = "" if listing.thread.stores.settings.user_isolation else ", which all users share"
        what = f"{_described(listing, catalog)}{shared}, with {_spelled(removed)}"
        if not dry_run:
            _confirm(f"Delete {what}?", yes)
            with progress_bar("Deleting") as progress:
                session.run(deleting.delete_thread(listing.thread, progress))
    done = f"{'Would delete' if dry_run else 'Deleted'} {what}."
    _report(listing, done, as_json, dry_run=dry_run, deleted=removed)


def copy(
    thread_id: ThreadId,
    new_id: Annotated[
        str | None,
        typer.Argument(metavar="NEW_THREAD", help="The copy's id. By default the same.", callback=text),
    ] = None,
    endpoint: Endpoint = None,
    prefix: Prefix = DEFAULT_PREFIX,
    user: User = None,
    call_id: CallId = None,
    to: Annotated[
        str | None, _destination(metavar="URL", help=f"Another project, or `{EMBEDDED}`.", callback=text)
    ] = None,
    to_prefix: Annotated[
        str | None, _destination(metavar="TEXT", help="Another store_name_prefix.", callback=text)
    ] = None,
    to_user: Annotated[str | None, _destination(metavar="ID", help="Another user.", callback=header)] = None,
    to_call_id: Annotated[
        str | None, _destination(metavar="ID", help="Another call id.", callback=header)
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy a thread to another id, endpoint, prefix or user. Checkpoint IDs are kept."""
    with opened() as session:
        origin = session.catalog(endpoint, prefix, Caller(call_id, user))
        if to_user or to_call_id:
            caller = Caller(to_call_id, to_user)
        else:
            caller = Caller() if to == EMBEDDED and not origin.endpoint.database else origin.caller
        destination = session.catalog(to or endpoint, to_prefix or prefix, caller)
        source = session.listing(origin, thread_id)
        source.require_finished()
        if not source.checkpoints:
            raise ConfigurationError("Nothing was copied: the thread has no checkpoints.")
        new_id = new_id or source.thread.address.thread_id
        existing = session.find(destination, new_id)
        if existing:
            _require_other(source, origin, existing, destination)

        # A copy that stopped at a damaged item would leave its target unreadable, with no way to finish.
        async def read(entry: Entry) -> None:
            await read_record(source.thread, entry)

        try:
            with progress_bar("Reading") as progress:
                session.run(for_each([*source.checkpoints, *source.writes], read, progress))
        except DamagedThreadError as error:
            raise DamagedThreadError(
                f"Nothing was copied. {cause(error)} `foundry-saver verify` shows the damage."
            ) from None

        copied, held = _tally(source.entries), _tally(existing.entries if existing else [])
        isolated = (existing or source).thread.stores.settings.user_isolation
        to_name = _name(new_id, destination, isolated=isolated)
        from_name = _described(source, origin).removesuffix(f" in {name_of(destination)}")
        what = f"{_spelled(copied)} of {from_name} to {to_name}"
        if is_merge := any(held.values()):
            what += f", merging with the {_spelled(held)} there"
        if not dry_run:
            _confirm(f"Copy {what}?", yes or not is_merge)
            target = (
                existing.thread
                if existing
                else destination.new_thread(new_id, isolated, source.thread.stores.settings.item_ttl_seconds)
            )
            with progress_bar("Copying") as progress:
                session.run(copying.copy_thread(source.thread, target, progress))
    done = f"{'Would copy' if dry_run else 'Copied'} {what}."
    _report(source, done, as_json, dry_run=dry_run, new_thread_id=new_id, copied=copied, already_there=held)


def _require_other(source: Listing, origin: Catalog, target: Listing, destination: Catalog) -> None:
    same_store = origin.endpoint.url == destination.endpoint.url and (
        source.thread.store_name == target.thread.store_name
    )
    if same_store and (
        origin.caller == destination.caller or not source.thread.stores.settings.user_isolation
    ):
        raise ConfigurationError("That would copy the thread onto itself. Give a new id, or --to.")
    for marker in target.markers:
        if marker.unfinished != "copy":
            marker.require_finished()


def _confirm(question: str, yes: bool) -> None:
    if not yes and not typer.confirm(plain(question).plain, err=True):
        typer.echo("Nothing was changed.", err=True)
        raise typer.Exit(1)


def _report(listing: Listing, sentence: str, as_json: bool, **fields: object) -> None:
    if as_json:
        print_json({"thread_id": listing.thread.address.thread_id, **fields})
    else:
        say(sentence)


def _tally(entries: Iterable[Entry]) -> dict[str, int]:
    kinds = Counter(entry.kind for entry in entries if not entry.unfinished)
    return {f"{kind}s": kinds[kind] for kind in ("checkpoint", "write", "part")}


def _spelled(tally: dict[str, int]) -> str:
    *first, last = [count(number, kinds[:-1]) for kinds, number in tally.items() if number] or ["no items"]
    return f"{', '.join(first)} and {last}" if first else last


def _described(listing: Listing, catalog: Catalog) -> str:
    thread = listing.thread
    return _name(thread.address.thread_id, catalog, isolated=thread.stores.settings.user_isolation)


def _name(thread_id: str, catalog: Catalog, *, isolated: bool) -> str:
    details = [f"user {catalog.caller.user_id}"] if isolated and catalog.caller.user_id else []
    details += [f"prefix {catalog.prefix}"] if catalog.prefix != DEFAULT_PREFIX else []
    aside = f" ({', '.join(details)})" if details else ""
    return f"{thread_id!r}{aside} in {name_of(catalog)}"
