"""What a checkpoint needs. Pruning, renewal, `verify` and the refusal of a run all ask here.

A run from a checkpoint reads its writes, the history of its delta channels, the subgraph calls that are
paused on it, and the state before it of each subgraph that keeps one. A checkpoint that has all of these
is whole. One that stays only because another needs it can be read, but may refuse a run.
No graph is at hand, so all of this is told from what is stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import channels, markers, names, tasks
from ..format.entries import CheckpointRef, Entry
from ..format.errors import SealedError
from ..format.items import Item
from ..format.records import CheckpointRecord
from .delta import rollups
from .delta.ancestry import Ancestry
from .items import fetch_listed
from .listing import Listing
from .thread import Thread

FORKS = ("update", "fork")  # A replay of a checkpoint from these sources goes back to its parent.


@dataclass
class Needs:
    """What some checkpoints need, themselves included."""

    starts: dict[CheckpointRef, Entry] = field(default_factory=dict)  # A run may begin from these.
    checkpoints: set[CheckpointRef] = field(default_factory=set)  # Each is needed with all its items.
    rollups: set[CheckpointRef] = field(default_factory=set)  # Only the rollups of these are needed.
    markers: dict[CheckpointRef, Item] = field(default_factory=dict)  # Store these before any ancestor goes.
    unknown: dict[CheckpointRef, Exception] = field(default_factory=dict)  # These could not be followed.

    def includes(self, entry: Entry) -> bool:
        """Tell whether an item is needed."""
        return entry.ref in self.checkpoints or (entry.kind in rollups.KINDS and entry.ref in self.rollups)


async def needs_of(listing: Listing, starts: Iterable[Entry], keep_last: int = 1) -> Needs:
    """Find what runs from these checkpoints need. Of a subgraph call, the last `keep_last` are included."""
    needs = Needs()
    starts = list(starts)
    earlier = []
    roots = (start for start in starts if not start.ns)
    for bound in {bound for root in roots for bound in replay_bounds(root, stores_on_exit=True)}:
        for entries in lasting_subgraphs(listing):
            before, after = around(entries, bound)
            earlier += [before] if before else []
            needs.checkpoints.update([after.ref] if after else [])  # It shows that none is missing between.
    await _add(listing, needs, [*starts, *earlier], starts)
    calls = sorted((ns for ns in listing.latest if not names.outlasts_its_call(ns)), key=_depth)
    for _, level in groupby(calls, _depth):
        callers = _Callers(listing, needs)
        live = [
            each
            for ns in level
            if callers.may_resume(listing.latest[ns])
            for each in listing.namespaces[ns][:keep_last]
        ]
        await _add(listing, needs, live, live)
    return needs


def newest(listing: Listing, count: int = 1) -> list[Entry]:
    """Return the newest checkpoints of the root, and of each subgraph that keeps its state."""
    lasting = [listing.namespaces.get("", []), *lasting_subgraphs(listing)]
    return [entry for entries in lasting for entry in entries[:count]]


def lasting_subgraphs(listing: Listing) -> list[list[Entry]]:
    """Return the checkpoints of each subgraph that keeps its state from call to call, newest first."""
    return [entries for ns, entries in listing.namespaces.items() if ns and names.outlasts_its_call(ns)]


def replay_bounds(root: Entry, *, stores_on_exit: bool) -> list[str]:
    """Return the IDs before which a replay of this checkpoint may look for the state of its subgraphs."""
    # With `durability="exit"`, LangGraph takes the checkpoint for the fork that it has not stored yet.
    goes_back = root.source in FORKS or (stores_on_exit and not root.is_final)
    return [root.checkpoint_id, *filter(None, [root.parent_id if goes_back else None])]


def around(entries: Sequence[Entry], bound: str) -> tuple[Entry | None, Entry | None]:
    """Among checkpoints that are newest first, find the last one before an ID and the one after that."""
    count = sum(entry.checkpoint_id >= bound for entry in entries)
    return entries[count] if count < len(entries) else None, entries[count - 1] if count else None


async def possible_pins(listing: Listing) -> list[Entry]:
    """Return the root checkpoints that a host may resume from, besides the latest.

    A host pins a conversation to the last checkpoint of a turn that finished or paused, and a turn that fails
    does not move the pin. The pin is kept where the saver cannot see it, so every candidate counts.
    """
    roots, pins = listing.namespaces.get("", []), []
    # A pause on the latest may not be the end of its turn, since a parallel task can still fail.
    is_paused = bool(roots) and tasks.paused_cleanly(listing.visible_writes[roots[0].ref])
    for entry in roots[1:] if is_paused else roots:
        if await _ends_a_turn(listing, entry):
            pins.append(entry)
            break
    if pins == roots[:1]:
        return []
    # A turn can also stop with work left and no write to say so, as at `interrupt_before`.
    return pins + [entry for entry in roots if entry.checkpoint_id == roots[0].run_began_at]


async def ancestry_of(listing: Listing, checkpoint: Entry, *, look_up: bool = True) -> Ancestry | None:
    """Return the ancestry of a checkpoint's namespace, or None if the checkpoint has vanished."""
    if (record := await fetch_listed(listing.thread, checkpoint, CheckpointRecord)) is None:
        return None
    entries = listing.in_namespace(checkpoint.ns)
    return Ancestry(listing.thread, record.checkpoint_ns, entries, confirm=True, look_up=look_up)


async def delta_marks(listing: Listing, record: CheckpointRecord) -> set[str]:
    """Return the fingerprints of a checkpoint's delta channels."""
    entries = listing.in_namespace(names.fit(record.checkpoint_ns))
    return await Ancestry(listing.thread, record.checkpoint_ns, entries).delta_fingerprints(
        record.checkpoint_id
    )


async def parent_of(thread: Thread, entry: Entry) -> str | None:
    """Return a checkpoint's parent's ID, which the published saver does not tag. None means it is gone."""
    if entry.parent_id is not None:
        return entry.parent_id
    record = await fetch_listed(thread, entry, CheckpointRecord)
    return record.parent_checkpoint_id if record else None


class _Callers:
    """Tells which subgraph calls belong to a checkpoint that stays."""

    def __init__(self, listing: Listing, needs: Needs) -> None:
        self._listing, self._needs = listing, needs
        self._staying: defaultdict[str, list[Entry]] = defaultdict(list)
        self._writes: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in listing.checkpoints:
            if entry.ref in needs.checkpoints:
                self._staying[entry.ns].append(entry)
            for write in listing.visible_writes[entry.ref]:
                self._writes[write.ns, write.slot[0]].append(write)

    def may_resume(self, latest: Entry) -> bool:
        """Tell whether a run may go on in a call, given that call's latest checkpoint."""
        caller_ns, task_id = names.caller_of(latest.ns)
        if writes := self._writes.get((caller_ns, task_id)):
            has_returned = all(write.slot[1] >= 0 for write in writes)
            return writes[0].ref in (self._needs.starts if has_returned else self._needs.checkpoints)
        # With no write to name its checkpoint, it may be a call of any that is older.
        callers = self._staying[caller_ns if caller_ns in self._listing.latest else ""]
        return "" not in self._listing.latest or any(is_after(latest, each) for each in callers)


def is_after(entry: Entry, checkpoint: Entry) -> bool:
    """Tell whether an item came after a checkpoint, by either the replicas' clocks or the store's."""
    return entry.checkpoint_id > checkpoint.checkpoint_id or entry.created_at > checkpoint.created_at


def _depth(ns: str) -> int:
    return ns.count("|")


async def _add(listing: Listing, needs: Needs, whole: Iterable[Entry], starts: Iterable[Entry]) -> None:
    """Add some checkpoints, each with the history of its delta channels."""
    by_ns: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in whole:
        by_ns[entry.ns][entry.checkpoint_id] = entry
        needs.checkpoints.add(entry.ref)
    needs.starts.update((entry.ref, entry) for entry in starts)
    await gather(_add_chains(listing, needs, ns, own) for ns, own in by_ns.items())


async def _add_chains(listing: Listing, needs: Needs, ns: str, whole: dict[str, Entry]) -> None:
    if all(entry.parent_id == "" for entry in whole.values()):
        return
    ancestry = None
    for own_id in sorted(whole, reverse=True):
        try:
            ancestry = ancestry or await ancestry_of(listing, whole[own_id])
            if ancestry and await _add_chain(ancestry, needs, whole[own_id], whole):
                continue
        except DamagedThreadError as error:
            needs.unknown[ns, own_id] = error
            continue
        except SealedError as error:
            needs.unknown[ns, own_id] = error
        needs.checkpoints.update(entry.ref for entry in listing.in_namespace(ns))
        return


async def _add_chain(ancestry: Ancestry, needs: Needs, entry: Entry, whole: dict[str, Entry]) -> bool:
    """Return False if nothing less than the whole namespace is sure to be enough."""
    # What a checkpoint needs of its parent's past, the parent needs too.
    if entry.parent_id == "" or (
        entry.parent_id in whole and entry.checkpoint_id not in ancestry.rollups.listed
    ):
        return True
    if (chain := await ancestry.whole_chain(entry.checkpoint_id)) is None:
        return False  # It has vanished, and the needs of whichever takes its place are unknown.
    listed = ancestry.rollups.listed
    if any(listed[each].updated_at < entry.fresh_since for each in chain.rollups & listed.keys()):
        return False  # A saver that knows no rollups renewed it, so they may be about to expire.
    needs.checkpoints.update((entry.ns, link) for link in chain.links)
    # A listing that lagged may be all that is wrong with a broken chain.
    needs.rollups.update((entry.ns, each) for each in (listed if chain.broken else chain.rollups))
    if (rolled_up_at := chain.rolled_up_at) and ancestry.entries[rolled_up_at].parent_id not in whole:
        needs.markers[entry.ns, rolled_up_at] = markers.rolled_up(ancestry.ns, rolled_up_at)
    return True


async def _ends_a_turn(listing: Listing, entry: Entry) -> bool:
    if tasks.paused_cleanly(writes := listing.visible_writes[entry.ref]):
        return True
    if entry.is_final is not None:
        return entry.is_final
    try:
        record = await fetch_listed(listing.thread, entry, CheckpointRecord)
        return record is not None and channels.is_final(
            listing.thread.serializer.load_checkpoint(record.checkpoint)
        )
    except SealedError:
        return not writes  # No task has run on it.
    except DamagedThreadError:
        return False
