"""Begins a run, or refuses one that would go wrong without a word.

To LangGraph, whatever is absent never happened. So where something was pruned or has expired, the saver must
raise before any node runs, and before the run's results become the thread's latest state.
"""

import logging
from collections.abc import Mapping, Sequence

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from ..client.concurrency import both, gather
from ..errors import ConfigurationError, DamagedThreadError
from ..format import ids, names
from ..format.channels import Channels
from ..format.entries import Entry, Filter, Kind, newest_first
from . import expiry
from .decoding import as_tuple
from .delta import DeltaReader, decoded
from .listing import Listing, scan
from .loading import Listed, find_latest, load_by_id, load_latest, load_listed
from .needs import FORKS, around, lasting_subgraphs, needs_of, newest, parent_of, replay_bounds
from .run import Loaded, Position, Run, Step, Stored
from .thread import Thread
from .upkeep.renew import renew_beside

logger = logging.getLogger("foundry_saver")

FIRST_STEP = -1  # A run that began with no state gives its first checkpoint this step.
MAX_SKEW_SECONDS = 10
MAX_READS = 3

_GO_ON = "Nothing was stored. Run without a checkpoint_id to go on from the latest"


async def begin(thread: Thread, at: Position, run: Run) -> CheckpointTuple | None:
    """Load the checkpoint from which a run begins, or return None for a new thread."""
    start, latest_id = await _read_start(thread, at)
    if start and await expiry.ends_thread(thread, start):
        start = None
    if start is None and at.checkpoint_id:
        start = await _instead_of_pin(thread, at)
    elif start is None and not at.ns:
        run.follows_expiry = await expiry.clear_remains(thread)
    elif start and at.checkpoint_id and not at.ns:
        await _require_whole(thread, start.entry, at, is_latest=start.record.checkpoint_id >= latest_id)
    await wait_out_skew(thread, latest_id, is_pinned=bool(at.checkpoint_id))
    thread.traffic.awaits_exit |= at.stores_on_exit and not at.ns
    run.is_pinned = bool(at.checkpoint_id)
    run.refuses_answer = start is None and thread.store.described is not None
    found = adopt(thread, run, start, latest_id)
    if start is None:
        run.steps[at.checkpoint_id] = Step(is_empty=True)
    elif not at.ns:
        renew_beside(thread, run.upkeep)
    return found


async def begin_replay(thread: Thread, run: Run, before_id: str) -> CheckpointTuple | None:
    """Load the checkpoint from which a subgraph starts when its parent is replayed, if it had one then."""
    entries = newest_first(await scan(thread, Filter(Kind.CHECKPOINT, names.fit(run.ns))))
    earlier = await _state_before(thread, entries, before_id)
    start = await load_listed(thread, earlier, from_memory=True) if earlier else None
    if earlier and (start is None or await expiry.has_lost_history(thread, start)):
        raise _incomplete(before_id, run.ns)
    latest_id = entries[0].checkpoint_id if entries else ""
    await wait_out_skew(thread, latest_id, is_pinned=True)
    return adopt(thread, run, start, latest_id)


async def begin_update(thread: Thread, at: Position, run: Run, *, is_final: bool) -> str:
    """Read what `update_state` builds on, as a run's first read would, and return the latest ID."""
    if not at.checkpoint_id:
        run.follows_expiry = not at.ns and await expiry.clear_remains(thread)
        return ""
    start, latest_id = await _read_start(thread, at)
    if start is None:
        await _instead_of_pin(thread, at._replace(in_host=False))
        run.steps[at.checkpoint_id] = Step(is_empty=True)
    if start and not at.ns and not is_final and start.record.checkpoint_id < latest_id:
        await require_subgraphs(await Listing.of(thread), start.entry)
    adopt(thread, run, start, latest_id)
    run.follows_expiry |= start is None
    return latest_id


def adopt(thread: Thread, run: Run, start: Loaded | None, latest_id: str) -> CheckpointTuple | None:
    """Make a stored checkpoint the one on which a run goes on, and return it decoded."""
    run.has_begun, run.start = True, start
    run.is_on_latest = latest_id <= (start.record.checkpoint_id if start else "")
    if not run.ns:
        run.upkeep.deletions = thread.traffic.deletions
    if start is None:
        # In a younger store nothing was cleared, and a subgraph may hold the state of a run that failed.
        if not run.ns and expiry.may_have_lost_a_thread(thread):
            run.upkeep.since = thread.now
        return None
    entry, record, writes = start
    found = as_tuple(thread, start, run)
    channels = Channels.of(found.checkpoint, found.metadata)
    run.start_id, run.follows_expiry = record.checkpoint_id, entry.follows_expiry
    run.lineage.append(record.checkpoint_id)
    step = run.step(record.checkpoint_id)
    step.stored = Stored(entry.key, record, channels, entry.source, entry.fresh_since)
    step.add(writes)
    if names.outlasts_its_call(run.ns):
        run.upkeep.starts.setdefault(run.ns, record.checkpoint_id)
    if not run.ns:
        run.upkeep.since = entry.fresh_since
        run.upkeep.subgraphs.update((record.subgraphs or "").splitlines())
    return found


def require_something_to_resume(run: Run, given: object) -> None:
    """Refuse a run that goes on from a pause which is no longer there. `given` is the run's input."""
    is_answer = isinstance(given, Command) and given.resume is not None
    goes_on = given is None or isinstance(given, Command)
    if (is_answer and run.refuses_answer) or (goes_on and run.follows_expiry):
        raise DamagedThreadError(
            "This run answers a pause, or goes on without input, but the thread's earlier checkpoints have "
            "expired or were deleted, if it had any. No node was run. Start it with new input. "
            "`renew` keeps a thread alive while it waits for an answer."
        )


async def require_runnable(listing: Listing) -> bool:
    """Raise what a run from a thread's latest checkpoint would raise as it reads. Nothing is written.

    Returns:
        False if the run would start anew, as the thread has no checkpoint or counts as expired.
    """
    listing.require_finished()
    if "" not in listing.latest or await expiry.has_expired(listing):
        return False
    thread, needs = listing.thread, await needs_of(listing, newest(listing))

    async def read(entry: Entry) -> None:
        loaded = await load_listed(
            thread, entry, Listed(listing.visible_writes[entry.ref], entry), from_memory=True
        )
        if loaded:
            as_tuple(thread, loaded)
            reader = DeltaReader(thread, listing.in_namespace(entry.ns), confirm=True)
            history = await reader.whole_history(entry, loaded.record)
            for channel in history.tail:
                decoded(thread, history, channel)

    await gather(map(read, needs.starts.values()))
    return True


async def _read_start(thread: Thread, at: Position) -> tuple[Loaded | None, str]:
    """Load the checkpoint that a config names, and find the latest ID."""

    async def read() -> tuple[Loaded | None, str]:
        if not at.checkpoint_id:
            start = await load_latest(thread, at.ns, from_memory=True)
            return start, start.record.checkpoint_id if start else ""
        loading = load_by_id(thread, at.ns, at.checkpoint_id, from_memory=True)
        start, latest = await both(loading, find_latest(thread, at.ns))
        return start, latest.checkpoint_id if latest else ""

    if at.ns:  # The only calls under way are its own run's.
        return await read()
    for _ in range(MAX_READS):  # On a busy machine, a call may come later than it was expected.
        is_settled = await thread.traffic.settled()
        calls_before = thread.traffic.calls_begun
        found = await read()
        if not is_settled or thread.traffic.calls_begun == calls_before:
            break
    return found


# The checkpoint is gone.


async def _instead_of_pin(thread: Thread, at: Position) -> Loaded | None:
    """Decide where a run begins whose checkpoint is not there. LangGraph would take it for a new thread.

    That is right if the thread has expired, or has nothing but failed attempts to start anew. A host goes on
    from the latest, as its user cannot choose another checkpoint. Any other run is refused.
    """
    latest = await load_latest(thread, "", from_memory=True)
    if latest is None or await expiry.ends_thread(thread, latest):
        logger.warning("Checkpoint %r is gone with its whole thread, which starts anew.", at.checkpoint_id)
        await expiry.clear_remains(thread)
        return None
    left = newest_first(await scan(thread, Filter(Kind.CHECKPOINT, "")))
    began_anew = any(entry.parent_id == at.checkpoint_id and entry.step == FIRST_STEP for entry in left)
    if began_anew and not any(entry.is_final for entry in left):
        return None
    if at.in_host and not at.ns:
        logger.warning(
            "The host's checkpoint %r is not in this thread, so it goes on from the latest, %r.",
            at.checkpoint_id,
            latest.record.checkpoint_id,
        )
        return latest
    raise DamagedThreadError(
        f"Checkpoint {at.checkpoint_id!r} is not in this thread: it was pruned, deleted or "
        f"has expired. {_GO_ON}, or choose one from `foundry-saver history`."
    )


# The checkpoint is there, but not all that a run from it needs.


async def require_subgraphs(listing: Listing, root: Entry, *, stores_on_exit: bool = False) -> None:
    """Raise unless each subgraph that keeps its state still has what it held before this checkpoint."""
    for entries in lasting_subgraphs(listing):
        for bound in replay_bounds(root, stores_on_exit=stores_on_exit):
            earlier = await _state_before(listing.thread, entries, bound)
            if earlier and not await expiry.has_history(listing.thread, earlier):
                raise _incomplete(root.checkpoint_id, earlier.ns)


async def _require_whole(thread: Thread, root: Entry, at: Position, *, is_latest: bool) -> None:
    mapped: Mapping[str, str] = {ns: checkpoint_id for ns, checkpoint_id in at.checkpoint_map.items() if ns}
    if root.is_final and not mapped:
        return  # Only new input runs from here, and its subgraphs go on from their latest.
    if is_latest and not mapped and root.source not in FORKS:
        return  # Pruning and renewal keep the latest whole.
    await thread.wait_for_jobs()  # A prune that is under way could take what the listing is about to show.
    listing = await Listing.of(thread)
    await require_subgraphs(listing, root, stores_on_exit=at.stores_on_exit)
    by_ref = {entry.ref: entry for entry in listing.checkpoints}
    for ns, checkpoint_id in mapped.items():
        entry = by_ref.get((names.fit(ns), checkpoint_id))
        if entry is None or not await expiry.has_history(thread, entry):
            raise _incomplete(root.checkpoint_id, ns)


async def _state_before(thread: Thread, entries: Sequence[Entry], bound: str) -> Entry | None:
    """Among a subgraph's checkpoints, newest first, find the last before an ID. Raise if that one is gone."""
    before, after = around(entries, bound)
    if after is None:
        return before
    previous_id = after.previous_id or await parent_of(thread, after)
    if previous_id is None:
        raise _incomplete(bound, after.ns)
    is_listed = any(entry.checkpoint_id == previous_id for entry in entries)
    if not is_listed and previous_id > (before.checkpoint_id if before else ""):
        raise _incomplete(bound, after.ns)
    return before


def _incomplete(checkpoint_id: str, ns: str) -> DamagedThreadError:
    return DamagedThreadError(
        f"A run from checkpoint {checkpoint_id!r} needs the state that the subgraph {ns!r} had then, "
        f"which was pruned or has expired. {_GO_ON}."
    )


# This replica's clock is behind another's.


async def wait_out_skew(thread: Thread, latest_id: str, *, is_pinned: bool) -> None:
    """Wait until new IDs are greater than the latest's. Otherwise what is stored would not be the latest."""
    ahead = ids.seconds_ahead(latest_id)
    if 0 < ahead <= MAX_SKEW_SECONDS:
        await thread.client.sleep(ahead + 0.001)
    elif ahead and not is_pinned:  # A host finds a pinned run's results again, by their ID.
        raise ConfigurationError(
            f"The thread's latest checkpoint is {ahead:,.1f} seconds ahead of this machine's clock, so "
            "what is stored now would not become the latest. Nothing was stored. "
            "Synchronize the clocks of all replicas, or wait that long."
        )
