"""A marker is an item that holds no state, and tells readers or rivals what they could not see."""

from . import names, tags
from .entries import Kind, WriteSet
from .items import Item, lay_out
from .records import Blob, WriteRecord


def unfinished(ns: str, operation: str) -> Item:
    """Mark an operation as begun. This lists as a checkpoint, so that readers meet it at no extra cost."""
    item_tags = tags.of_item(Kind.CHECKPOINT, ns, names.UNFINISHED) | tags.unfinished(operation)
    return Item(names.checkpoint_key(ns, names.UNFINISHED), {"unfinished": operation}, item_tags)


def tombstone(ns: str, checkpoint_id: str, run_digest: str) -> Item:
    """Stand for a checkpoint that is being deleted, so that a second try still finds its run's writes."""
    item_tags = tags.of_item(Kind.TOMBSTONE, ns, checkpoint_id) | tags.run(run_digest)
    return Item(names.tombstone_key(ns, checkpoint_id), {}, item_tags)


def claim(slot: WriteRecord, claimant: WriteSet) -> Item:
    """Fill a write's empty slot, so that a rival cannot create it."""
    item_tags = tags.of_record(slot) | tags.claimed_by(claimant)
    item_tags["kind"] = Kind.CLAIM.value
    return Item(slot.key, {}, item_tags)


def gap(ns: str, checkpoint_id: str) -> Item:
    """Stop the published saver, which would take a checkpoint whose ancestors are gone for the first.

    The marker is a write that no serializer can load. We hide it, as half of a set that is never completed.
    """
    value = Blob("pruned by foundry-statestore, which is needed to read this thread", b"")
    write = WriteRecord(
        checkpoint_ns=ns,
        checkpoint_id=checkpoint_id,
        index=0,
        value=value,
        task_id=names.ROLLUP,
        channel=names.ROLLUP,
    )
    never_complete = WriteSet(write.digest, size=2, last_index=1)
    return lay_out(write, tags.write_set(never_complete))[0]
