"""Finds which checkpoints a thread has, and which of them can be moved.

A `DeltaChannel` is rebuilt from ancestors, and most savers take a missing ancestor for the thread's start.
So where ancestors were pruned, what the source still knows of them is stored as one stand-in for the missing
parent. A checkpoint that the source itself can no longer read is left out: it would look whole and be short.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, DeltaChannelHistory
from langgraph.constants import START

from ...errors import ConfigurationError, DamagedThreadError
from ...format import channels, langgraph
from ...format.entries import CheckpointRef
from .savers import SavedThread

logger = logging.getLogger("foundry_saver")

STAND_IN = "stands_in_for_pruned_history"  # This key is in the metadata of a stand-in.
STAND_IN_TASK_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"


class Shape(NamedTuple):
    """A transfer is planned from this much of each checkpoint, so that it need not hold their values."""

    parent: CheckpointRef | None
    unstored: frozenset[str]  # These channels of the state have been written, but have no value here.
    delta: frozenset[str]
    is_stand_in: bool
    has_transcript: bool


Lineage = dict[CheckpointRef, Shape]


def parent_of(saved: CheckpointTuple) -> str | None:
    """Return the ID of a checkpoint's parent, or None if it has none."""
    return str(saved.parent_config["configurable"]["checkpoint_id"]) if saved.parent_config else None


async def lineage_of(thread: SavedThread) -> Lineage:
    """List a thread once, and return the shape of each of its checkpoints."""
    lineage = {}

    def note(saved: CheckpointTuple) -> None:
        ns, checkpoint = saved.config["configurable"].get("checkpoint_ns", ""), saved.checkpoint
        values, parent_id = checkpoint["channel_values"], parent_of(saved)
        unstored = checkpoint["channel_versions"].keys() - values.keys() - {START}
        lineage[ns, checkpoint["id"]] = Shape(
            (ns, parent_id) if parent_id else None,
            frozenset(channel for channel in unstored if not channels.is_trigger(channel)),
            frozenset(channels.delta_channels(checkpoint, saved.metadata)),
            STAND_IN in saved.metadata,
            any(map(langgraph.is_transcript_ref, values.values())),
        )

    await thread.visit(note)
    return lineage


def with_ancestors(lineage: Lineage, refs: Iterable[CheckpointRef | None]) -> list[CheckpointRef]:
    """Return these checkpoints and their ancestors, as far as the thread has them, with parents first."""
    ordered: dict[CheckpointRef, None] = {}
    for ref in refs:
        path: dict[CheckpointRef, None] = {}
        while ref and ref in lineage and ref not in ordered and ref not in path:
            path[ref], ref = None, lineage[ref].parent
        ordered |= dict.fromkeys(reversed(path))
    return list(ordered)


@dataclass
class TransferPlan:
    """A plan names the checkpoints to move, and the history that each stand-in must hold."""

    checkpoints: Lineage = field(default_factory=dict)  # The oldest comes first.
    stand_ins: dict[CheckpointRef, dict[str, DeltaChannelHistory]] = field(default_factory=dict)
    # These are the delta channels of each namespace.
    delta: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def branch_ends(self) -> dict[CheckpointRef, set[str]]:
        """Map the last checkpoint of each branch to the delta channels that it rebuilds, if it has any."""
        parents = {shape.parent for shape in self.checkpoints.values()}
        needed = {ref: self.delta[ref[0]] & each.unstored for ref, each in self.checkpoints.items()}
        return {ref: rebuilt for ref, rebuilt in needed.items() if rebuilt and ref not in parents}


async def plan_for(source: SavedThread, lineage: Lineage) -> TransferPlan:
    """Choose the checkpoints to move, and read the history that each stand-in must hold.

    Raises:
        ConfigurationError: The thread has a `TranscriptChannel`.
        DamagedThreadError: The source cannot rebuild the latest checkpoint of a namespace.
    """
    if any(shape.has_transcript for shape in lineage.values()):
        raise ConfigurationError("The thread has a TranscriptChannel, whose messages cannot be moved.")
    plan = TransferPlan()
    for (ns, _), shape in lineage.items():
        plan.delta[ns] |= shape.delta
    latest = dict(sorted(lineage))
    for ref in with_ancestors(lineage, sorted(lineage, key=lambda ref: ref[::-1])):
        (ns, checkpoint_id), shape = ref, lineage[ref]
        if shape.parent and shape.parent not in plan.checkpoints:
            try:
                histories = await _histories(source, ref, shape.unstored, plan.delta[ns])
            except DamagedThreadError:
                if checkpoint_id == latest[ns]:
                    raise
                continue
            if histories:
                plan.stand_ins.setdefault(shape.parent, {}).update(histories)
                plan.delta[ns].update(histories)
        plan.checkpoints[ref] = shape
    if left_out := len(lineage) - len(plan.checkpoints):
        logger.warning(
            "In thread %r, %d old checkpoints are not transferred, because the earlier checkpoints that "
            "they are rebuilt from were pruned or have expired.",
            source.thread_id,
            left_out,
        )
    return plan


async def _histories(
    source: SavedThread, ref: CheckpointRef, unstored: frozenset[str], delta: Collection[str]
) -> dict[str, DeltaChannelHistory]:
    known = unstored.intersection(delta)
    histories = dict(await source.histories(ref, known)) if known else {}
    # LangGraph 1.2.11 does not always name its delta channels, so any other may be one.
    for channel in sorted(unstored - known):
        try:
            histories |= await source.histories(ref, [channel])
        except DamagedThreadError:
            continue
    return {channel: each for channel, each in histories.items() if each["writes"] or "seed" in each}


def stand_in(child: CheckpointTuple, histories: Mapping[str, DeltaChannelHistory]) -> CheckpointTuple:
    """Make a checkpoint to replace `child`'s parent. It holds these histories and no other state."""
    assert child.parent_config
    seeds = {channel: each["seed"] for channel, each in histories.items() if "seed" in each}
    checkpoint = child.checkpoint.copy()
    checkpoint["id"] = child.parent_config["configurable"]["checkpoint_id"]
    checkpoint["channel_values"], checkpoint["channel_versions"] = seeds, dict.fromkeys(seeds, 1)
    checkpoint["versions_seen"], checkpoint["updated_channels"] = {}, None
    step = child.metadata.get("step", 0) - 1
    metadata: dict[str, Any] = {"source": "update", "step": step, "parents": {}, STAND_IN: True}
    writes = [(STAND_IN_TASK_ID, *write[1:]) for each in histories.values() for write in each["writes"]]
    return CheckpointTuple(child.parent_config, checkpoint, cast(CheckpointMetadata, metadata), None, writes)
