"""Our own saver takes a transfer as it takes a copy: many items at once, while reads of the thread raise."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...client.concurrency import off_loop
from ...configs import require_id
from ...format import channels, names, tags, tasks
from ...format.channels import Channels
from ...format.records import RECORD_TYPES, CheckpointRecord, Record
from ...format.serializer import Serializer
from ...format.tags import Tags
from ...progress import UNWATCHED
from ...threads import Thread, fill, renew_thread
from .snapshot import STAND_IN, Arrival, parent_of
from .spool import Span, Spool
from .translation import task_paths


class _Spooled(NamedTuple):
    kind: str
    tags: Tags
    span: Span


async def fill_with(target: Thread, arrivals: Iterable[Arrival], *, is_new: bool) -> None:
    """Store the arrivals. All are serialized first, so a value that the serde refuses changes nothing."""
    writes: list[_Spooled] = []
    # A repeat makes a stand-in only along with its child, so no child may be stored before it.
    stand_ins: list[_Spooled] = []
    checkpoints: list[_Spooled] = []
    latest_ids: dict[str, str] = {}

    def spooled(record: Record, own: Tags) -> _Spooled:
        return _Spooled(record.kind, own, spool.add(record.to_bytes()))

    def serialize() -> None:
        for arrival in arrivals:
            ns, checkpoint_id = arrival.ref
            latest_id = latest_ids.setdefault(ns, "")
            latest_ids[ns] = max(latest_id, checkpoint_id)
            writes.extend(spooled(*write) for write in _writes(target.serializer, arrival))
            if arrival.is_new:
                stage = stand_ins if STAND_IN in arrival.saved.metadata else checkpoints
                stage.append(spooled(*_checkpoint(target.serializer, arrival, latest_id)))

    async def load(item: _Spooled) -> tuple[Record, Tags]:
        return RECORD_TYPES[item.kind].from_bytes(spool.get(item.span)), item.tags

    with Spool() as spool:
        await off_loop(serialize)
        namespaces = {names.fit(ns) for ns in latest_ids}
        await fill(target, namespaces, [writes, stand_ins, checkpoints], load, UNWATCHED, is_compared=True)
    if checkpoints and not is_new:  # Otherwise they would expire with the older items that they need.
        await renew_thread(target)


def _checkpoint(serializer: Serializer, arrival: Arrival, previous_id: str) -> tuple[Record, Tags]:
    ns, checkpoint_id = arrival.ref
    checkpoint, metadata = arrival.saved.checkpoint, arrival.saved.metadata
    record = CheckpointRecord(
        checkpoint_ns=ns,
        checkpoint_id=require_id(checkpoint_id),
        parent_checkpoint_id=parent_of(arrival.saved) or "",
        checkpoint=serializer.dump(checkpoint),
        metadata=serializer.dump(metadata),
    )
    own = tags.of_metadata(metadata)
    if Channels.of(checkpoint, metadata).need_no_history(metadata.get("source")):
        own |= tags.history(())
    if not ns:
        own |= tags.pin(None, is_final=channels.is_final(checkpoint))
    elif names.outlasts_its_call(ns) and record.parent_checkpoint_id < previous_id < checkpoint_id:
        own |= tags.stored_after(previous_id)
    return record, own


def _writes(serializer: Serializer, arrival: Arrival) -> Iterator[tuple[Record, Tags]]:
    ns, checkpoint_id = arrival.ref
    paths = task_paths(arrival.saved)
    for task_id, writes in arrival.tasks.items():
        records = tasks.records_of(writes, serializer, ns, checkpoint_id, task_id, paths[task_id])
        results = [record for record in records if record.index >= 0]
        of_results = tags.write_set(tasks.set_of(results)) if results else {}
        for record in records:
            yield record, of_results if record.index >= 0 else {}
