"""Explains why a listing starts with another checkpoint than the latest."""

from dataclasses import dataclass
from typing import Any, Literal

from foundry_emulator import ViewRequest

from ...format.entries import Entry, Filter, Kind
from ...threads import Listing
from .discovery import StoredThread

Cause = Literal["tie", "late arrival", "backfill", "late arrival or backfill", "rewrite", "scrambled"]


@dataclass(frozen=True)
class ListingOrder:
    """This compares a namespace's latest checkpoint with the one that the store lists first."""

    latest: Entry
    first: Entry
    behind: int  # This many checkpoints have greater IDs than the first.
    cause: Cause | None  # None when the two are the same.
    explanation: str
    requests: list[Any]  # These entries of the journal wrote the two, or overtook either.


async def orders_of(request: ViewRequest, stored: StoredThread, listing: Listing) -> list[ListingOrder]:
    """Compare the two for the graph itself, and then for each running subgraph in which they differ."""
    root = listing.latest.get("")
    first_listed = {entry.ns: entry for entry in reversed(listing.checkpoints)}
    return [
        await _order(request, stored, listing.namespaces[ns], first_listed[ns])
        for ns, latest in sorted(listing.latest.items())
        if latest is root
        or (latest.ref != first_listed[ns].ref and (not root or latest.checkpoint_id > root.checkpoint_id))
    ]


async def unlisted_checkpoints(request: ViewRequest, stored: StoredThread) -> list[Entry]:
    """Return the checkpoints that are stored, but that no saver can find while listings lag."""
    items = await request.unlisted(stored.name, stored.user)
    return Filter(Kind.CHECKPOINT).select(Entry.of(vars(item)) for item in items)


async def _order(
    request: ViewRequest, stored: StoredThread, by_id: list[Entry], first: Entry
) -> ListingOrder:
    latest, behind = by_id[0], sum(entry.checkpoint_id > first.checkpoint_id for entry in by_id)
    items = await request.items(stored.name, stored.user, [latest.key, first.key])
    if latest.ref == first.ref or len(items) < 2:
        return ListingOrder(latest, first, behind, None, "", [])
    newer, older = items[latest.key], items[first.key]
    of_newer, of_older = request.writes(stored.name, [newer, older])
    stored_last = older.arrival > newer.arrival

    cause: Cause
    if older.created_at < newer.created_at:
        cause, why = "scrambled", "it was stored under a profile whose order has nothing to do with time"
    elif stored_last and any(entry.key == newer.key for entry in of_older.overtaken_by):
        cause = "late arrival"
        faults = ", ".join(dict.fromkeys(effect for entry in of_older.requests for effect in entry.faults))
        why = f"its write, sent before the latest's, met a fault ({faults}) and was stored after it"
    elif older.created_at == newer.created_at:
        cause = "tie"
        why = "both were created in the same second, and the store does not break ties by ID"
    elif older.version > 1 and request.profile.replace_moves:
        cause, why = "rewrite", "it was written again, which in this profile renews its creation time"
    elif not stored_last:
        cause, why = "backfill", "the latest was stored after it, but with an earlier creation time"
    elif of_older.requests:
        cause = "backfill"
        why = "it was sent only after the latest had been stored, and so is dated later"
    else:
        cause = "late arrival or backfill"
        why = "it was stored after the latest, and so is dated later"
    requests = [*of_older.requests, *of_newer.requests, *of_older.overtaken_by]
    explanation = f"The listing starts with an older checkpoint because {why}."
    return ListingOrder(latest, first, behind, cause, explanation, requests)
