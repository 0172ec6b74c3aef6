"""A `DeltaChannel`'s history is its nearest stored value and every write since. It is read whole, or raises.

A checkpoint names the ancestors that it is likely to need, so that their items are listed side by side.
Parent links decide what is used. If they lead anywhere else, the whole namespace is listed.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory

from ...errors import DamagedThreadError
from ...format.records import Blob
from ...format.rollups import Segments
from ..runs import Position, Step
from ..thread import ROLLUP_JOB, Thread
from . import rollups
from .ancestry import Ancestry, Chain

LAG_TRIES = 8  # These take some five seconds in all.

_VERIFY = "Try again. If the error stays, `foundry-saver verify` shows what is left of the thread."
_NOT_LATEST = "This checkpoint is not the latest, which may well be whole. To read history, give a limit."


async def delta_history(
    thread: Thread, at: Position, channels: Sequence[str], listed: Ancestry | None = None
) -> Mapping[str, DeltaChannelHistory]:
    """Read the histories of some channels. They are empty for a checkpoint that was never there.

    If the caller has already listed the checkpoint, `listed` holds that listing.
    """
    # LangGraph 1.2.11 also asks for a run that found no checkpoint. That run must not get the latest's.
    if not channels or (at.in_run and not at.checkpoint_id):
        return {}
    step = at.given.step if at.given else thread.step(at.ns, at.checkpoint_id)
    was_read = bool(step.found or (at.given.awaits_history if at.given else listed))
    if at.given:
        listed, at.given.ancestry, at.given.awaits_history = at.given.ancestry, None, False
    ancestry, histories = await _read(thread, step, channels, listed, was_read=was_read)
    starts_run = at.in_run and step.began_at == step.checkpoint_id
    is_due = len(step.ancestors) >= thread.settings.tuning.roll_up_at_start
    if starts_run and is_due and histories and step.place not in thread.activity.rollups:
        thread.activity.note_rollup(step.place, is_stored=False)
        job = partial(rollups.store_rollup, ns=at.ns, checkpoint_id=at.checkpoint_id, histories=histories)
        thread.in_background(ROLLUP_JOB, at.ns, job)
    seeds: dict[Blob, Mapping[str, Any]] = {}
    decoded = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    for channel, history in histories.items():
        for writes, seed, _ in reversed(history):
            if seed is not None:
                if seed not in seeds:
                    values = ancestry.take_values(seed)
                    seeds[seed] = values or thread.serializer.load_checkpoint(seed)["channel_values"]
                decoded[channel]["seed"] = seeds[seed][channel]
            decoded[channel]["writes"] += [
                (task, channel, thread.serializer.load(value)) for task, value in writes
            ]
    return decoded


async def require_history(thread: Thread, step: Step, channels: Collection[str]) -> None:
    """Raise `DamagedThreadError` unless these channels can be rebuilt from what is stored now."""
    await _read(thread, step, channels, None, was_read=True)


def likely_ancestors(thread: Thread, parent: Step) -> tuple[str, ...]:
    """Guess what a new checkpoint needs: its parent, and what that needed, back to a rollup."""
    path = (parent.checkpoint_id, *parent.ancestors)[: thread.settings.tuning.max_likely_ancestors]
    for count, ancestor_id in enumerate(path, 1):
        if thread.activity.rollups.get((parent.ns, ancestor_id)):
            return path[:count]
    return path if parent.checkpoint_id else ()


def roll_up_if_due(thread: Thread, step: Step, channels: Collection[str]) -> None:
    """Roll a new checkpoint up in the background, so that a long run does not leave a long chain."""

    async def roll_up(thread: Thread) -> None:
        _, histories = await _read(thread, step, channels, None, was_read=False)
        await rollups.store_rollup(thread, *step.place, histories)

    tuning = thread.settings.tuning
    recent = ((step.ns, each) for each in step.ancestors[: tuning.roll_up_at_start])
    if len(step.ancestors) >= tuning.roll_up_in_run and thread.activity.rollups.keys().isdisjoint(recent):
        thread.activity.note_rollup(step.place, is_stored=False)
        thread.in_background(ROLLUP_JOB, step.ns, roll_up)


async def _read(
    thread: Thread, step: Step, channels: Collection[str], listed: Ancestry | None, *, was_read: bool
) -> tuple[Ancestry, dict[str, Segments]]:
    ancestry = listed or Ancestry(thread, step.ns)
    lags, has_failed = 0, False
    while True:
        target_id, chain = await _find_chain(thread, ancestry, step, channels, guess=not has_failed)
        if chain is None and not was_read:
            return ancestry, {}
        if chain and not chain.broken and ancestry.lacks_tasks([target_id, *chain.links]):
            if (lags := lags + 1) == LAG_TRIES:
                raise _broken(channels, "a write that it needs is gone, or is not listed yet")
            await thread.client.pause(lags - 1, target_id)  # The listing may only be behind.
        elif chain and (histories := await ancestry.histories(chain, channels)) is not None:
            step.ancestors = tuple(chain.links)[: thread.settings.tuning.max_likely_ancestors]
            if not listed and (rollup := ancestry.rollups.listed.get(chain.rolled_up_at or "")):
                thread.activity.note_rollup((step.ns, rollup.checkpoint_id), is_stored=True)
                step.saw(rollup.updated_at)  # The renewal of an older saver leaves rollups out.
            return ancestry, histories
        elif has_failed:
            raise _loss(chain, channels, is_latest=target_id == max(ancestry.entries, default=""))
        else:
            has_failed = True  # A prune may have deleted ancestors behind a rollup that was not listed yet.
        ancestry = Ancestry(thread, step.ns)


async def _find_chain(
    thread: Thread, ancestry: Ancestry, step: Step, channels: Collection[str], *, guess: bool
) -> tuple[str, Chain | None]:
    """List no more than it takes: nothing, or the likely ancestors, or else the whole namespace."""
    target_id, tuning = step.checkpoint_id, thread.settings.tuning
    guesses: list[Sequence[str]] = [[]] if ancestry.has_listed(target_id) else []
    if guess and step.ancestors and step.number >= tuning.short_thread_steps:
        guesses.append([target_id, *step.ancestors[: tuning.max_likely_ancestors]])
    for checkpoint_ids in guesses:
        await ancestry.list_some(checkpoint_ids)
        if (chain := await ancestry.chain(target_id, channels)) and not chain.has_gap:
            return target_id, chain
    await ancestry.list_all()
    target_id = target_id or max(ancestry.entries, default="")
    return target_id, await ancestry.chain(target_id, channels)


def vanished(channels: Iterable[str] = ()) -> DamagedThreadError:
    """Make the error for a checkpoint that was deleted between its read and that of its history."""
    return _broken(channels, "the checkpoint that was just read has expired or been deleted")


def _loss(chain: Chain | None, channels: Iterable[str], *, is_latest: bool) -> DamagedThreadError:
    if chain is None:
        return vanished(channels)
    if chain.broken:
        advice = _VERIFY if is_latest else _NOT_LATEST
        return _broken(chain.broken, "an earlier checkpoint has expired or been deleted", advice)
    return _broken(channels, "a write that it needs has just expired or been deleted")


def _broken(channels: Iterable[str], cause: str, advice: str = _VERIFY) -> DamagedThreadError:
    named = f"The DeltaChannel {', '.join(map(repr, sorted(channels)))}" if channels else "A DeltaChannel"
    return DamagedThreadError(f"{named} cannot be rebuilt: {cause}. {advice}")
