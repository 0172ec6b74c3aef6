"""Which checkpoints a host may resume from, besides the latest.

A host pins a conversation to the last checkpoint of a turn that finished or paused, and a turn that fails
does not move the pin. The pin is kept where the saver cannot see it, so every candidate counts.
"""

from collections import defaultdict

from ..errors import DamagedThreadError
from ..format import channels, names, tasks
from ..format.entries import Entry
from ..format.errors import SealedError
from ..format.records import CheckpointRecord
from .fetching import fetch_listed
from .listing import Listing
from .thread import Thread


async def possible_pins(listing: Listing) -> list[Entry]:
    """With the checkpoints from which their subgraphs would go on."""
    if not (roots := listing.namespaces.get("")):
        return []
    writes = defaultdict(list)
    for write in listing.writes:
        if not write.is_rollup_notice:
            writes[write.ref].append(write)
    pins = []
    for entry in roots:
        if await _ends_a_turn(listing.thread, entry, writes[entry.ref]):
            pins.append(entry)
            break
    if pins == roots[:1]:
        return []
    # A turn can also stop with work left and no write to say so, as at `interrupt_before`.
    pins += [entry for entry in roots if entry.checkpoint_id == roots[0].run_began_at]
    lasting = [entries for ns, entries in listing.namespaces.items() if ns and names.outlasts_its_call(ns)]
    earlier = (
        next((entry for entry in entries if entry.checkpoint_id < pin.checkpoint_id), None)
        for pin in pins
        for entries in lasting
    )
    return [*pins, *filter(None, earlier)]


async def _ends_a_turn(thread: Thread, entry: Entry, writes: list[Entry]) -> bool:
    if tasks.paused_cleanly(writes):
        return True
    if entry.is_final is not None:
        return entry.is_final
    try:
        record = await fetch_listed(thread, entry, CheckpointRecord)
        return record is not None and channels.is_final(thread.serializer.load_checkpoint(record.checkpoint))
    except SealedError:
        return not writes  # no task has run on it
    except DamagedThreadError:
        return False
