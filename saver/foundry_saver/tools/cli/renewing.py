"""`renew` keeps threads from expiring. It deletes nothing, so it asks no question."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import typer

from foundry_emulator import duration

from ...errors import ConfigurationError
from ...progress import Progress
from .options import AsJson, Choice, Location, Target
from .reports import described, json_of, remarks
from .session import opened
from .terminal import print_json, say

if TYPE_CHECKING:
    from ...threads import Listing


def renew(*, target: Target, choice: Choice, location: Location, as_json: AsJson = False) -> None:
    """Keep one thread or many from expiring, such as those that wait for a person's answer.

    Example: foundry-saver renew --all --user bob --status paused
    """
    choice.require_one_of(*target)
    from ...threads import NEVER_EXPIRES, renew_thread

    async def renew_one(listing: Listing, progress: Progress) -> int | None:
        is_renewed = await renew_thread(listing.thread, progress)
        return listing.thread.settings.item_ttl_seconds if is_renewed else None

    with opened(location) as session:
        session.require_database()
        selection = session.select(target.thread_id, choice)
        outcomes = session.run("Renewing", partial(selection.run, renew_one))
    what = described(selection, outcomes)
    if selection.only and not outcomes:
        raise ConfigurationError(f"The thread {what} has expired, or has no checkpoint left to renew.")
    if as_json:
        threads = [{"thread_id": own.thread_id, "item_ttl_seconds": own.result} for own in outcomes]
        print_json(json_of(selection, threads))
    else:
        ttls = [outcome.result for outcome in outcomes if outcome.result != NEVER_EXPIRES]
        if ttls:
            say(f"Renewed {what} for {duration(min(ttls), round_down=True)}.")
        else:
            say(f"Nothing expires of {what}." if outcomes else f"Renewed {what}.")
        say(*remarks(selection))
    raise typer.Exit(bool(selection.failed or selection.undecided))
