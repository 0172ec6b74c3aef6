"""Keeps a thread's `DeltaChannel`s whole in the target.

Such a channel is rebuilt from ancestors, and most savers take a missing ancestor for the thread's start.
So where ancestors were pruned, what the source still knows of them is stored as one stand-in for the missing
parent. In the end, both savers must give the same history at the end of each branch.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, DeltaChannelHistory

from ...errors import ConfigurationError, DamagedThreadError
from ...format.entries import CheckpointRef
from .savers import SavedThread
from .snapshot import STAND_IN, Snapshot
from .translation import are_same

logger = logging.getLogger("foundry_saver")

STAND_IN_TASK_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"

Histories = dict[str, DeltaChannelHistory]


class DeltaChannels:
    """The delta channels of a source's thread, and their histories where its ancestors end."""

    def __init__(self, source: SavedThread, snapshot: Snapshot) -> None:
        self.pruned: dict[CheckpointRef, Histories] = {}  # The key is the missing parent.
        self._source, self._shapes = source, snapshot.shapes
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        for (ns, _), shape in self._shapes.items():
            self._names[ns] |= shape.channels.delta

    async def read_pruned(self) -> None:
        """Read the history that each stand-in must hold, or raise `DamagedThreadError`."""
        for ref, shape in self._shapes.items():
            if shape.parent and shape.parent not in self._shapes:
                histories = await self._histories(ref)
                if histories:
                    self.pruned.setdefault(shape.parent, {}).update(histories)
                    self._names[ref[0]].update(histories)

    async def require_same_in(self, target: SavedThread) -> None:
        """Raise `ConfigurationError` if the target would rebuild another state than the source does."""
        parents = {shape.parent for shape in self._shapes.values()}
        for ref in sorted(self._shapes.keys() - parents):
            channels = self._names[ref[0]] & self._shapes[ref].channels.unstored
            own, arrived = await self._source.histories(ref, channels), await target.histories(ref, channels)
            for channel in sorted(channels):
                self._require_same(ref, channel, own[channel], arrived[channel])

    async def _histories(self, ref: CheckpointRef) -> Histories:
        unstored = self._shapes[ref].channels.unstored
        known = unstored & self._names[ref[0]]
        histories = await self._source.histories(ref, known)
        # LangGraph 1.2.11 does not always name its delta channels, so any other may be one.
        for channel in sorted(unstored - known):
            with suppress(DamagedThreadError):
                histories |= await self._source.histories(ref, [channel])
        return {channel: found for channel, found in histories.items() if found["writes"] or "seed" in found}

    def _require_same(
        self, ref: CheckpointRef, channel: str, own: DeltaChannelHistory, arrived: DeltaChannelHistory
    ) -> None:
        if are_same(_values(own), _values(arrived)):
            return
        if len(arrived["writes"]) <= len(own["writes"]):
            raise ConfigurationError(
                f"The target does not rebuild the DeltaChannel {channel!r} as the source does. Either "
                "its serde reads the values differently, or it replays parallel writes in another order, as "
                "savers did before langgraph-checkpoint 4.3. Once that is mended, delete the thread there if "
                "it exists, and transfer it again."
            )
        # The history that our checkpoint carries leaves out what another branch later adds to an ancestor.
        if ref == max(other for other in self._shapes if other[0] == ref[0]):
            raise ConfigurationError(
                f"In the target, the latest state of the DeltaChannel {channel!r} would gain writes that "
                "another branch added to a checkpoint that they share. Prune the thread, which drops "
                "that branch, and transfer it again."
            )
        logger.warning(
            "In the target's thread %r, the old checkpoint %r also shows what another branch wrote to the "
            "DeltaChannel %r, as it would if the graph had run on one of LangGraph's own savers.",
            self._source.thread_id,
            ref[1],
            channel,
        )


def stand_in(child: CheckpointTuple, histories: Mapping[str, DeltaChannelHistory]) -> CheckpointTuple:
    """Make a checkpoint to replace `child`'s parent. It holds these histories and no other state."""
    assert child.parent_config
    seeds = {channel: history["seed"] for channel, history in histories.items() if "seed" in history}
    checkpoint = child.checkpoint.copy()
    checkpoint["id"] = child.parent_config["configurable"]["checkpoint_id"]
    checkpoint["channel_values"], checkpoint["channel_versions"] = seeds, dict.fromkeys(seeds, 1)
    checkpoint["versions_seen"], checkpoint["updated_channels"] = {}, None
    step = child.metadata.get("step", 0) - 1
    metadata: dict[str, Any] = {"source": "update", "step": step, "parents": {}, STAND_IN: True}
    writes = [(STAND_IN_TASK_ID, *write[1:]) for history in histories.values() for write in history["writes"]]
    return CheckpointTuple(child.parent_config, checkpoint, cast(CheckpointMetadata, metadata), None, writes)


def _values(history: DeltaChannelHistory) -> list[Any]:
    return [history.get("seed"), *(value for _, _, value in history["writes"])]
