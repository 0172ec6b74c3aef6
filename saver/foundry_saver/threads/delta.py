"""A `DeltaChannel`'s history: its nearest stored value, and every write since. Whole, or an error.

A checkpoint names the ancestors that it is likely to need, so that their items are listed side by side.
Parent links decide what is used; if they lead anywhere else, the whole namespace is listed.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from langgraph.checkpoint.base import DeltaChannelHistory

from ..errors import DamagedThreadError
from . import rollups
from .ancestry import Chain
from .chains import ChainReader, Found, lacks_tasks
from .thread import Thread

LAG_TRIES = 8  # some five seconds in all
SHORT_THREAD_STEPS = 36  # until which one page is likely to hold a whole namespace
MAX_LIKELY_ANCESTORS = 32
# How many ancestors call for a rollup. A run has them in hand when it begins, and later must read them.
ROLL_UP_AT_START, ROLL_UP_IN_RUN = 12, 24

_VERIFY = "Try again; if it lasts, `foundry-saver verify` shows what is left of the thread."
_NOT_LATEST = "This checkpoint is not the latest, which may well be whole. To read history, give a limit."


async def delta_history(
    thread: Thread, ns: str, checkpoint_id: str | None, channels: Sequence[str]
) -> Mapping[str, DeltaChannelHistory]:
    if not channels:
        return {}
    histories, seeds = await _read(thread, ns, checkpoint_id, channels)
    decoded = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    for channel, history in histories.items():
        for segment in reversed(history):
            if (seed := segment.seed) is not None:
                if seed not in seeds:
                    seeds[seed] = thread.serializer.load_checkpoint(seed)["channel_values"]
                decoded[channel]["seed"] = seeds[seed][channel]
            decoded[channel]["writes"] += [
                (task_id, channel, thread.serializer.load(value)) for task_id, value in segment.writes
            ]
    if checkpoint_id and (notes := thread.activity.on(ns, checkpoint_id)).starts_run:
        notes.starts_run = False
        if len(notes.ancestors) >= ROLL_UP_AT_START:
            rollups.store_later(thread, ns, checkpoint_id, histories)
    return decoded


def likely_ancestors(thread: Thread, ns: str, parent_id: str) -> tuple[str, ...]:
    """Of a new checkpoint: its parent, and what that needed, back to a rollup."""
    path = (parent_id, *thread.activity.on(ns, parent_id).ancestors)[:MAX_LIKELY_ANCESTORS]
    for count, ancestor_id in enumerate(path, 1):
        if thread.activity.on(ns, ancestor_id).rollup == "stored":
            return path[:count]
    return path if parent_id else ()


def roll_up_if_due(thread: Thread, ns: str, checkpoint_id: str, channels: Collection[str]) -> None:
    """After a put, so that a long run does not leave a long chain."""

    async def roll_up(thread: Thread) -> None:
        found = await _read(thread, ns, checkpoint_id, channels)
        await rollups.store_rollup(thread, ns, checkpoint_id, found.histories)

    notes = thread.activity.on(ns, checkpoint_id)
    recent = (thread.activity.on(ns, each) for each in notes.ancestors[:ROLL_UP_AT_START])
    if len(notes.ancestors) >= ROLL_UP_IN_RUN and not any(each.rollup for each in recent):
        notes.rollup = "begun"
        thread.in_background(rollups.JOB, ns, roll_up)


async def _read(thread: Thread, ns: str, checkpoint_id: str | None, channels: Collection[str]) -> Found:
    notes = thread.activity.on(ns, checkpoint_id or "")
    likely = (
        [checkpoint_id, *notes.ancestors[:MAX_LIKELY_ANCESTORS]] if checkpoint_id and notes.ancestors else []
    )
    within = likely if likely and notes.step >= SHORT_THREAD_STEPS else None
    was_read, failures, listed_again = notes.was_read, 0, False
    while True:
        reader = await ChainReader.of(thread, ns, within, channels)
        await reader.prefetch(likely)
        ancestry = reader.ancestry
        target_id = checkpoint_id or max(ancestry.entries, default="")
        chain = await ancestry.chain(target_id, channels)
        if within and (chain is None or chain.has_gap):
            within = None  # the guess fell short
        elif chain is None and not was_read:
            return Found({}, {})
        elif chain and not chain.broken and lacks_tasks(ancestry, [target_id, *chain.links], reader.writes):
            if (failures := failures + 1) == LAG_TRIES:
                raise _broken(channels, "a write that it needs is gone, or is not listed yet")
            await thread.client.pause(failures - 1, target_id)  # the listing may only be behind
        elif chain and (found := await reader.follow(chain)):
            notes.ancestors = tuple(chain.links)[:MAX_LIKELY_ANCESTORS]
            if rollup := ancestry.rollups.listed.get(chain.rolled_up_at or ""):
                thread.activity.on(ns, rollup.checkpoint_id).rollup = "stored"
                thread.activity.freshness.saw(rollup.updated_at)  # an older saver's renewal leaves it out
            return found
        elif listed_again:
            raise _loss(chain, channels, is_latest=target_id == max(ancestry.entries, default=""))
        else:
            # A prune may have stored a rollup, and deleted its ancestors, since they were listed.
            within, listed_again = None, True


def _loss(chain: Chain | None, channels: Iterable[str], *, is_latest: bool) -> DamagedThreadError:
    if chain is None:
        return _broken(channels, "the checkpoint that was just read has expired or been deleted")
    if chain.broken:
        advice = _VERIFY if is_latest else _NOT_LATEST
        return _broken(chain.broken, "an earlier checkpoint has expired or been deleted", advice)
    return _broken(channels, "a write that it needs has just expired or been deleted")


def _broken(channels: Iterable[str], cause: str, advice: str = _VERIFY) -> DamagedThreadError:
    named = ", ".join(map(repr, sorted(channels)))
    return DamagedThreadError(f"The DeltaChannel {named} cannot be rebuilt: {cause}. {advice}")
