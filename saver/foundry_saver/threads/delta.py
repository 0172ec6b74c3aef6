"""A `DeltaChannel`'s history: its nearest stored value, and every write since. Whole, or an error."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from langgraph.checkpoint.base import DeltaChannelHistory

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind
from .ancestry import Ancestry, Chain
from .listing import scan
from .reading import pending_writes, read_writes
from .thread import Thread

LAG_TRIES = 8  # some five seconds in all

_VERIFY = "Try again; if it lasts, `foundry-saver verify` shows what is left of the thread."
_NOT_LATEST = "This checkpoint is not the latest, which may well be whole. To read history, give a limit."


async def delta_history(
    thread: Thread, ns: str, checkpoint_id: str | None, channels: Sequence[str]
) -> Mapping[str, DeltaChannelHistory]:
    histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    if not channels:
        return histories
    chain, listed = await _whole_chain(thread, ns, checkpoint_id, channels)
    wanted = {
        ancestor_id: [entry for entry in listed[ancestor_id] if entry.may_write_to(unseeded)]
        for ancestor_id, unseeded in reversed(chain.links.items())
    }
    fetched = await gather(read_writes(thread, entries) for entries in wanted.values())
    for ancestor_id, writes in zip(wanted, fetched, strict=True):
        if not all(writes):
            raise _broken(channels, "a write that it needs has just expired or been deleted")
        relevant = (write for write in writes if write and write.channel in chain.links[ancestor_id])
        for write in pending_writes(thread, relevant):
            histories[write[1]]["writes"].append(write)
    for channel, seed in chain.seeds.items():
        histories[channel]["seed"] = seed
    return histories


async def _whole_chain(
    thread: Thread, ns: str, checkpoint_id: str | None, channels: Sequence[str]
) -> tuple[Chain, Mapping[str, list[Entry]]]:
    for failures in range(LAG_TRIES):
        # Writes before checkpoints, for the reason given in reading.py.
        writes = visible_by_checkpoint(await scan(thread, Filter(Kind.WRITE, names.fit(ns))))
        ancestry = Ancestry(thread, ns, await scan(thread, Filter(Kind.CHECKPOINT, names.fit(ns))))
        target_id = checkpoint_id or max(ancestry.entries, default="")
        chain = await ancestry.chain(target_id, channels)
        if chain is None:
            if thread.activity.on(ns, target_id).found:
                raise _broken(channels, "the checkpoint that was just read has expired or been deleted")
            return Chain(), writes
        if chain.broken:
            cause = "an earlier checkpoint has expired or been deleted"
            raise _broken(chain.broken, cause, _VERIFY if target_id == max(ancestry.entries) else _NOT_LATEST)
        if not lacks_tasks(ancestry, [target_id, *chain.links], writes):
            return chain, writes
        await thread.client.pause(failures, target_id)  # the listing may only be behind
    raise _broken(channels, "a write that it needs is gone, or is not listed yet")


def visible_by_checkpoint(writes: Iterable[Entry]) -> Mapping[str, list[Entry]]:
    grouped = defaultdict(list)
    for entry in writes:
        grouped[entry.checkpoint_id].append(entry)
    return defaultdict(list, {checkpoint_id: tasks.visible(own) for checkpoint_id, own in grouped.items()})


def lacks_tasks(ancestry: Ancestry, path: Sequence[str], writes: Mapping[str, list[Entry]]) -> bool:
    """Whether some parent on `path` shows fewer tasks than its child was built from."""
    return any(
        len({entry.slot[0] for entry in writes[parent_id] if entry.slot[1] >= 0})
        < (ancestry.entries[child_id].tasks_needed or 0)
        for child_id, parent_id in pairwise(path)
    )


def _broken(channels: Iterable[str], cause: str, advice: str = _VERIFY) -> DamagedThreadError:
    named = ", ".join(map(repr, sorted(channels)))
    return DamagedThreadError(f"The DeltaChannel {named} cannot be rebuilt: {cause}. {advice}")
