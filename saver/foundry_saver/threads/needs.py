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
from ..format.entries import ROLLUP_KINDS, SEGMENT_KINDS, CheckpointRef, Entry, Kind
from ..format.errors import MissingHistoryError, SealedError
from ..format.items import Item
from ..format.records import CheckpointRecord
from .ancestors import Chain
from .delta import DeltaReader
from .items import fetch_listed
from .listing import Listing
from .thread import Thread

FORKS = ("update", "fork")  # A replay of a checkpoint from these sources goes back to its parent.


@dataclass
class Needs:
    """What some checkpoints need, themselves included."""

    starts: dict[CheckpointRef, Entry] = field(default_factory=dict)  # A run may begin from these.
    checkpoints: set[CheckpointRef] = field(default_factory=set)  # Each is needed with its writes.
    carriers: dict[CheckpointRef, Entry] = field(default_factory=dict)  # The segments of these are needed.
    rollups: set[CheckpointRef] = field(default_factory=set)
    cut_off: dict[CheckpointRef, CheckpointRecord] = field(default_factory=dict)  # See `markers`.
    unknown: dict[CheckpointRef, Exception] = field(default_factory=dict)  # These could not be followed.

    def includes(self, entry: Entry) -> bool:
        """Tell whether an item is needed."""
        if entry.kind in SEGMENT_KINDS:
            return any(carrier.names_segment(entry) for carrier in self.carriers.values())
        return entry.ref in self.checkpoints or (entry.kind in ROLLUP_KINDS and entry.ref in self.rollups)

    def markers(self, listing: Listing) -> dict[str, Item]:
        """Return the markers to store before any ancestor goes, by the keys of their checkpoints.

        The published saver knows neither carried histories nor rollups, and would take a checkpoint whose
        parent is gone for the first. A marker makes it fail there instead.
        """
        marked = {write.ref for write in listing.writes if write.is_gap_marker}
        return {
            record.key: markers.gap(record.checkpoint_ns, record.checkpoint_id)
            for ref, record in self.cut_off.items()
            if ref not in marked and (ref[0], record.parent_checkpoint_id) not in self.checkpoints
        }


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
            earlier += [after] if after else []  # It shows that none is missing between.
    await _add(listing, needs, [*starts, *earlier], starts)
    calls = sorted((ns for ns in listing.latest if not names.outlasts_its_call(ns)), key=_depth)
    for _, level in groupby(calls, _depth):
        callers = _Callers(listing, needs)
        live = [
            entry
            for ns in level
            if callers.may_resume(listing.latest[ns])
            for entry in listing.namespaces[ns][:keep_last]
        ]
        await _add(listing, needs, live, live)
    return needs


async def require_histories(listing: Listing, needs: Needs) -> None:
    """Raise `DamagedThreadError` if the latest checkpoint of a namespace has lost part of its history."""
    for latest in newest(listing):
        error = needs.unknown.get(latest.ref)
        if isinstance(error, DamagedThreadError):
            raise error
        sealed = {
            entry.checkpoint_id for entry in listing.of_kind(Kind.SEGMENT) if latest.names_segment(entry)
        }
        if len(sealed) < latest.segment_count:  # A listing can miss a segment that was stored meanwhile.
            record = await fetch_listed(listing.thread, latest, CheckpointRecord)
            if record:
                await DeltaReader(listing.thread, confirm=True).whole_history(latest, record)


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


def last_pin(listing: Listing) -> list[Entry]:
    """Return the pin of a turn that has finished. A host may yet fail to store the next one."""
    roots = listing.namespaces.get("", [])
    return [entry for entry in roots if entry.checkpoint_id == roots[0].run_was_pinned_at]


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
        writes = self._writes.get((caller_ns, task_id))
        if writes:
            has_returned = all(write.slot[1] >= 0 for write in writes)
            return writes[0].ref in (self._needs.starts if has_returned else self._needs.checkpoints)
        # With no write to name its checkpoint, it may be a call of any that is older.
        callers = self._staying[caller_ns if caller_ns in self._listing.latest else ""]
        return "" not in self._listing.latest or any(is_after(latest, caller) for caller in callers)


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
    await gather(_add_histories(listing, needs, ns, entries) for ns, entries in by_ns.items())


async def _add_histories(listing: Listing, needs: Needs, ns: str, whole: dict[str, Entry]) -> None:
    reader = DeltaReader(listing.thread, listing.in_namespace(ns) if listing.has_writes else None)
    for entry in whole.values():
        needs.carriers[entry.ref] = entry
        try:
            is_known = await _add_history(listing, reader, needs, entry, has_parent=entry.parent_id in whole)
        except (DamagedThreadError, SealedError) as error:
            needs.unknown[entry.ref] = error
            is_known = isinstance(error, MissingHistoryError)  # What is lost is no reason to keep the rest.
        if not is_known:  # Nothing less than the whole namespace is sure to be enough.
            needs.checkpoints.update(other.ref for other in listing.in_namespace(ns))
            needs.carriers.update((other.ref, other) for other in listing.namespaces.get(ns, []))


async def _add_history(
    listing: Listing, reader: DeltaReader, needs: Needs, entry: Entry, *, has_parent: bool
) -> bool:
    """Return False if the checkpoint has vanished, as its successor's needs are then unknown."""
    # What a checkpoint needs of its parent's past, the parent needs too.
    has_rollup = any(rollup.ref == entry.ref for rollup in listing.of_kind(Kind.ROLLUP))
    if (has_parent and not has_rollup) or (entry.needs_no_ancestor and entry.tasks_needed is None):
        return True
    record = await fetch_listed(listing.thread, entry, CheckpointRecord)
    if record is None:
        return False
    channels = await reader.uncarried_channels(entry, record)
    chain = await reader.chain(record, channels) if channels else Chain()
    needs.checkpoints.update((entry.ns, checkpoint_id) for checkpoint_id in chain.links)
    needs.rollups.update((entry.ns, checkpoint_id) for checkpoint_id in chain.rollups)
    needs.carriers.update(
        (other.ref, other)
        for other in listing.namespaces.get(entry.ns, [])
        if other.checkpoint_id in chain.links
    )
    for end in filter(
        None, [record if record.history else None, chain.rolled_up_at, *chain.carriers.values()]
    ):
        if end.parent_checkpoint_id:
            needs.cut_off[entry.ns, end.checkpoint_id] = end
    return True


async def _ends_a_turn(listing: Listing, entry: Entry) -> bool:
    writes = listing.visible_writes[entry.ref]
    if tasks.paused_cleanly(writes):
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
