"""`foundry-saver renew` keeps threads from expiring. It deletes nothing, so it asks no question."""

import typer

from foundry_emulator import count

from ..client.connection import Json
from ..errors import ConfigurationError, DamagedThreadError
from ..inspection.contents import cause
from ..progress import UNWATCHED, Progress
from ..threads import NEVER_EXPIRES, Listing, needs_of, newest, renew_thread
from .bulk import Selection, failures, in_known_format
from .options import Choice, Location
from .reports import described, located, print_json, whose
from .session import opened, require_database
from .terminal import progress_bar, say


def renew(location: Location, thread_id: str, as_json: bool) -> None:
    """Renew one thread."""
    with opened() as session:
        catalog = session.catalog(location)
        listing = session.listing(catalog, thread_id)
        thread_id, settings = listing.thread.address.thread_id, listing.thread.settings
        name = described(thread_id, catalog, isolated=settings.user_isolation)
        with progress_bar("Renewing") as progress:
            if (ttl := session.run(_renew(listing, progress))) is None:
                raise ConfigurationError(f"The thread {name} has no checkpoint left to renew.")
    if as_json:
        print_json({"thread_id": thread_id, "item_ttl_seconds": ttl})
    elif ttl == NEVER_EXPIRES:
        say(f"The thread {name} never expires.")
    else:
        days, rest = divmod(ttl, 86_400)
        say(f"Renewed {name} for {count(ttl, 'second') if rest else count(days, 'day')}.")


def renew_all(location: Location, choice: Choice, as_json: bool) -> None:
    """Renew the chosen threads. Exit with 1 if one of them may not have been renewed."""

    async def renew_one(listing: Listing, store: Json) -> int | None:
        return await _renew(await in_known_format(listing), UNWATCHED)

    with opened() as session:
        require_database(catalog := session.catalog(location))
        selection = Selection(session, catalog, choice)
        outcomes = selection.run("Renewing", selection.stores(), renew_one)
    done = [each for each in outcomes if each.result]
    if as_json:
        threads = [{"thread_id": each.thread_id, "item_ttl_seconds": each.result} for each in done]
        print_json({"threads": threads, **selection.left_out(outcomes)})
    else:
        what = located(count(len(done), "thread"), catalog, whose(catalog.caller))
        say(f"Renewed {what}.", *selection.remarks(outcomes))
    raise typer.Exit(bool(failures(outcomes) or selection.undecided))


async def _renew(listing: Listing, progress: Progress) -> int | None:
    """Return the thread's TTL in seconds, or None if it has no checkpoint."""
    if not await renew_thread(listing.thread, progress):
        return None
    # A renewal only logs that it could not follow a checkpoint's history, and the commands show no log.
    for error in (await needs_of(listing, newest(listing))).unknown.values():
        if isinstance(error, DamagedThreadError):
            raise DamagedThreadError(
                f"Only part of the thread was renewed. {cause(error)} `foundry-saver verify` tells more."
            )
    return listing.thread.settings.item_ttl_seconds
