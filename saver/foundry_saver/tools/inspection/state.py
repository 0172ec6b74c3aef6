"""Reads what one checkpoint holds."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT

from ...errors import ConfigurationError, DamagedThreadError, StoreUnavailableError
from ...format import delta, names
from ...format.entries import Entry
from ...format.errors import SealedError
from ...format.langgraph import DELTA_COUNTERS, is_delta_snapshot
from ...format.records import CheckpointRecord, WriteRecord
from ...threads import DeltaReader, Listing, Thread, decoded, fetch_listed, load_listed
from .contents import Contents, require_known_format
from .messages import conversation
from .tasks import TaskOutcome, TaskReader
from .text import cause
from .values import Opaque, iso_time

_VANISHED = "The checkpoint was deleted, or expired, while it was read. Try again."


@dataclass
class DeltaState:
    """The channel's reducer, which only the graph knows, builds its value from a stored one and writes.

    Where those are all LangChain messages, `messages` is what the usual reducer would build.
    """

    has_stored_value: bool = False
    stored_value: Any = None
    writes_since: list[Any] = field(default_factory=list)
    problem: str | None = None
    messages: list[Any] | None = field(init=False)

    def __post_init__(self) -> None:
        self.messages = conversation(self.parts)

    @property
    def parts(self) -> list[Any]:
        """The reducer is given the stored value, if there is one, and then the writes."""
        return [self.stored_value, *self.writes_since] if self.stored_value else self.writes_since


Channels = tuple[dict[str, Any] | Opaque, dict[str, DeltaState]]


@dataclass(frozen=True)
class DecodedWrite:
    """A task stored this value on the checkpoint, for the next step to apply."""

    task_id: str
    task_path: str
    channel: str
    value: Any

    @classmethod
    def of(cls, thread: Thread, write: WriteRecord) -> "DecodedWrite":
        """Decode a stored write."""
        return cls(write.task_id, write.task_path, write.channel, thread.serializer.load(write.value))

    @property
    def is_update(self) -> bool:
        """`update_state` borrows the ID of a node's task, and only the path tells their writes apart."""
        return self.task_path.startswith(f"~{INTERRUPT}")


@dataclass(frozen=True)
class State:
    """All that is shown of one checkpoint. `values` has the channels other than `DeltaChannel`s."""

    checkpoint_id: str
    ns: str
    parent_id: str | None
    stored_at: int
    next: list[str] | None
    metadata: dict[str, Any] | Opaque
    values: dict[str, Any] | Opaque
    delta_channels: dict[str, DeltaState]
    pending_writes: list[DecodedWrite]
    tasks: list[TaskOutcome]

    def as_json(self, thread_id: str) -> dict[str, Any]:
        """Return the fields that `show --json` prints."""
        return {"thread_id": thread_id, **vars(self), "stored_at": iso_time(self.stored_at)}


async def state_of(listing: Listing, wanted: str | None, ns: str | None) -> State:
    """Read the checkpoint whose ID is, starts with or ends with `wanted`, or else the namespace's latest."""
    require_known_format(listing)
    listing.require_finished()
    thread, entry = listing.thread, checkpoint_in(listing, wanted, ns)
    loaded = await load_listed(thread, entry)
    if loaded is None:
        raise StoreUnavailableError(_VANISHED)
    record = loaded.record
    contents, reader = Contents.of(thread, record), TaskReader(listing)
    values, deltas = await _channels(listing, record, contents)
    tasks = await reader.tasks(entry)
    return State(
        checkpoint_id=record.checkpoint_id,
        ns=record.checkpoint_ns,
        parent_id=record.parent_checkpoint_id or None,
        stored_at=entry.created_at,
        next=await reader.next_nodes(entry, contents, tasks),
        metadata=contents.metadata,
        values=values,
        delta_channels=deltas,
        pending_writes=[
            DecodedWrite.of(thread, write) for write in sorted(loaded.writes, key=lambda write: write.order)
        ],
        tasks=tasks,
    )


async def channels_of(listing: Listing, entry: Entry) -> Channels:
    """Read a checkpoint's ordinary channels and its delta channels, without its pending writes."""
    record = await fetch_listed(listing.thread, entry, CheckpointRecord)
    if record is None:
        raise StoreUnavailableError(_VANISHED)
    return await _channels(listing, record, Contents.of(listing.thread, record))


def checkpoint_in(listing: Listing, wanted: str | None, ns: str | None = None) -> Entry:
    """Find a checkpoint as `state_of` does. No match, or several, raise `ConfigurationError`."""
    if not listing.checkpoints:
        raise ConfigurationError("This thread has no checkpoint. `foundry-saver verify` says what is left.")
    where = "" if ns is None else f" in the namespace {ns!r}"
    advice = "`foundry-saver history` lists them."
    if wanted is None:
        latest = listing.latest.get(names.fit(ns or ""))
        if latest:
            return latest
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
        more = "more of the ID" if len({match.checkpoint_id for match in matches}) > 1 else "--ns"
        raise ConfigurationError(f"{wanted!r} matches {len(matches)} checkpoints. Give {more}.")
    return matches[0]


async def _channels(listing: Listing, record: CheckpointRecord, contents: Contents) -> Channels:
    if isinstance(contents.checkpoint, Opaque):
        return contents.checkpoint, {}
    held = contents.checkpoint["channel_values"]
    values = {name: value for name, value in held.items() if not is_delta_snapshot(value)}
    deltas = {name: DeltaState(True, value.value) for name, value in held.items() if name not in values}
    thread, entry = listing.thread, checkpoint_in(listing, record.checkpoint_id, record.checkpoint_ns)
    reader = DeltaReader(thread, listing.in_namespace(entry.ns), confirm=True)
    for channel in await _unstored(reader, entry, record, contents):
        deltas[channel] = await _replayed(thread, reader, record, channel)
    return values, deltas


async def _unstored(
    reader: DeltaReader, entry: Entry, record: CheckpointRecord, contents: Contents
) -> list[str]:
    """Name the delta channels that have been written, and have no value at this checkpoint."""
    named = set(contents.told(DELTA_COUNTERS) or ())
    with suppress(DamagedThreadError, SealedError):  # Then this checkpoint's metadata must tell.
        named |= delta.carried_channels(record) | await reader.uncarried_channels(entry, record)
    unstored = contents.checkpoint["channel_versions"].keys() - contents.checkpoint["channel_values"].keys()
    return sorted(unstored & named)


async def _replayed(
    thread: Thread, reader: DeltaReader, record: CheckpointRecord, channel: str
) -> DeltaState:
    try:
        history = decoded(thread, await reader.history(record, [channel]), channel)
    except (DamagedThreadError, SealedError) as error:
        return DeltaState(problem=cause(error))
    seed: Any = history.get("seed")
    writes = [value for _, _, value in history["writes"]]
    return DeltaState("seed" in history, seed.value if is_delta_snapshot(seed) else seed, writes)
