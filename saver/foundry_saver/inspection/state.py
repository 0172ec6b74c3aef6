"""What one checkpoint holds."""

from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.serde.types import _DeltaSnapshot

from ..errors import ConfigurationError, DamagedThreadError, StoreUnavailableError
from ..format import names
from ..format.entries import Entry
from ..format.errors import SealedError
from ..format.names import fingerprint
from ..format.records import CheckpointRecord
from ..threads import Listing, Thread, delta_history, delta_marks, load_listed
from .contents import Contents, cause
from .inert import Opaque


@dataclass(frozen=True)
class DeltaState:
    """The channel's reducer would make its value from these. Only the graph knows the reducer."""

    has_stored_value: bool = False
    stored_value: Any = None
    writes_since: list[Any] = field(default_factory=list)
    problem: str | None = None


@dataclass(frozen=True)
class Write:
    task_id: str
    task_path: str
    channel: str
    value: Any


@dataclass(frozen=True)
class State:
    checkpoint_id: str
    ns: str
    parent_id: str | None
    stored_at: int
    next: list[str] | None
    metadata: dict[str, Any] | Opaque
    values: dict[str, Any] | Opaque
    delta_channels: dict[str, DeltaState]
    pending_writes: list[Write]


async def state_of(listing: Listing, wanted: str | None, ns: str | None) -> State:
    """`wanted` is an ID, or its start or end. Without it, the namespace's latest checkpoint."""
    listing.require_finished()
    thread, entry = listing.thread, checkpoint_in(listing, wanted, ns)
    if (loaded := await load_listed(thread, entry)) is None:
        raise StoreUnavailableError("The checkpoint vanished while it was read. Try again.")
    record = loaded.record
    contents = Contents.of(thread, record)
    values: dict[str, Any] | Opaque
    if isinstance(contents.checkpoint, Opaque):
        values, deltas = contents.checkpoint, {}
    else:
        held = contents.checkpoint["channel_values"]
        values = {name: value for name, value in held.items() if not isinstance(value, _DeltaSnapshot)}
        deltas = {name: DeltaState(True, value.value) for name, value in held.items() if name not in values}
        for channel in await _unstored(listing, record, contents):
            deltas[channel] = await _replayed(thread, record, channel)
    writes = [
        Write(write.task_id, write.task_path, write.channel, thread.serializer.load(write.value))
        for write in sorted(loaded.writes, key=lambda write: write.order)
    ]
    origin = (record.checkpoint_id, record.checkpoint_ns, record.parent_checkpoint_id or None)
    return State(*origin, entry.created_at, contents.next_nodes, contents.metadata, values, deltas, writes)


def checkpoint_in(listing: Listing, wanted: str | None, ns: str | None = None) -> Entry:
    where = "" if ns is None else f" in the namespace {ns!r}"
    advice = "`foundry-saver history` lists them."
    if wanted is None:
        if head := listing.latest.get(names.fit(ns or "")):
            return head
        raise ConfigurationError(f"This thread has no checkpoint{where or ' outside subgraphs'}. {advice}")
    entries = [
        entry
        for own_ns, own in listing.namespaces.items()
        if ns is None or own_ns == names.fit(ns)
        for entry in own
    ]
    matches = [entry for entry in entries if entry.checkpoint_id == wanted] or [
        entry
        for entry in entries
        if entry.checkpoint_id.startswith(wanted) or entry.checkpoint_id.endswith(wanted)
    ]
    if not matches:
        raise ConfigurationError(f"This thread has no checkpoint {wanted!r}{where}. {advice}")
    if len(matches) > 1:
        more = "more of the ID" if len({each.checkpoint_id for each in matches}) > 1 else "--ns"
        raise ConfigurationError(f"{wanted!r} matches {len(matches)} checkpoints. Give {more}.")
    return matches[0]


async def _unstored(listing: Listing, record: CheckpointRecord, contents: Contents) -> list[str]:
    """The delta channels that have been written, and have no value at this checkpoint."""
    try:
        marks = await delta_marks(listing, record)
    except (DamagedThreadError, SealedError):  # an ancestor cannot be read, so go by this checkpoint alone
        marks = set(map(fingerprint, contents.told("counters_since_delta_snapshot") or ()))
    unstored = contents.checkpoint["channel_versions"].keys() - contents.checkpoint["channel_values"].keys()
    return sorted(channel for channel in unstored if fingerprint(channel) in marks)


async def _replayed(thread: Thread, record: CheckpointRecord, channel: str) -> DeltaState:
    try:
        histories = await delta_history(thread, record.checkpoint_ns, record.checkpoint_id, [channel])
    except (DamagedThreadError, SealedError) as error:
        return DeltaState(problem=cause(error))
    history = histories[channel]
    seed = history.get("seed")
    writes = [value for _, _, value in history["writes"]]
    return DeltaState("seed" in history, seed.value if isinstance(seed, _DeltaSnapshot) else seed, writes)
