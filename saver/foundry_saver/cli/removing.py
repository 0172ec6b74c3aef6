"""`foundry-saver prune` and `delete` work out what they would delete before they ask."""

from functools import partial

from ..format.entries import Entry
from ..format.errors import SealedError
from ..threads import Listing, delete_thread, prunable, prune_thread
from .bulk import in_known_format
from .options import Choice, Location, Mode
from .removing_all import Removal, remove_all
from .reports import confirm, described, report, spelled, tally
from .session import opened
from .terminal import progress_bar


def prune(location: Location, thread_id: str | None, choice: Choice, keep_last: int, mode: Mode) -> None:
    """Prune one thread or, with no id, all that are chosen."""
    removal = Removal(
        partial(_prunable, keep_last=keep_last), partial(prune_thread, keep_last=keep_last), whole=False
    )
    if thread_id is None:
        remove_all(location, choice, removal, mode)
        return
    with opened() as session:
        catalog = session.catalog(location)
        listing = session.listing(catalog, thread_id)
        thread, thread_id = listing.thread, listing.thread.address.thread_id
        with progress_bar("Following delta chains"):
            unneeded = session.run(removal.select(listing))
        removed = tally(unneeded)
        kept = {kind: number - removed[kind] for kind, number in tally(listing.entries).items()}
        name = described(thread_id, catalog, isolated=thread.settings.user_isolation)
        what = f"{spelled(removed)} of {name}, keeping {spelled(kept)}"
        if unneeded and not mode.dry_run:
            confirm(f"Delete {what}?", mode.yes)
            with progress_bar("Pruning") as progress:
                session.run(removal.apply(thread, progress))
    done = f"{'Would delete' if mode.dry_run else 'Deleted'} {what}."
    sentence = done if unneeded else f"Nothing to prune: the thread needs its {spelled(kept)}."
    report(mode, sentence, thread_id=thread_id, dry_run=mode.dry_run, deleted=removed, kept=kept)


def delete(location: Location, thread_id: str | None, choice: Choice, mode: Mode) -> None:
    """Delete one thread or, with no id, all that are chosen."""
    if thread_id is None:
        remove_all(location, choice, Removal(_everything, delete_thread, whole=True), mode)
        return
    with opened() as session:
        catalog = session.catalog(location)
        listing = session.listing(catalog, thread_id, any_format=True)
        thread, thread_id = listing.thread, listing.thread.address.thread_id
        removed, isolated = tally(listing.entries), thread.settings.user_isolation
        shared = "" if isolated else ", which all users share"
        what = f"{described(thread_id, catalog, isolated=isolated)}{shared}, with {spelled(removed)}"
        if not mode.dry_run:
            confirm(f"Delete {what}?", mode.yes)
            with progress_bar("Deleting") as progress:
                session.run(delete_thread(thread, progress))
    sentence = f"{'Would delete' if mode.dry_run else 'Deleted'} {what}."
    report(mode, sentence, thread_id=thread_id, dry_run=mode.dry_run, deleted=removed)


async def _prunable(listing: Listing, keep_last: int) -> list[Entry]:
    try:
        return await prunable(await in_known_format(listing), keep_last=keep_last)
    except SealedError as error:
        raise SealedError(
            f"Nothing was deleted. {error} No tags tell which ancestors a DeltaChannel needs. "
            "Call prune() on a saver that has the thread's serde."
        ) from None


async def _everything(listing: Listing) -> list[Entry]:
    return listing.entries
