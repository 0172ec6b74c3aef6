"""Answers `get_tuple`."""

from langgraph.checkpoint.base import CheckpointTuple

from ..format import names
from . import expiry, read_ahead, walk
from .decoding import as_tuple, note_read
from .loading import load_by_id, load_latest
from .run import Loaded, Position, Run
from .start import begin, begin_replay
from .thread import Thread


async def get(thread: Thread, at: Position) -> CheckpointTuple | None:
    """Load the checkpoint that is named, or else the latest."""
    if at.run and not at.run.has_begun:
        return await begin(thread, at, at.run)
    if at.run and at.run.start and at.run.lineage == [at.run.start_id]:
        return await _get_again(thread, at, at.run, at.run.start)
    if not at.in_run:
        await thread.traffic.settled()
    return await _get(thread, at)


async def replay_start(thread: Thread, run: Run, before_id: str) -> list[CheckpointTuple]:
    """Answer the `list` by which a subgraph finds its state when its parent is replayed. It has one batch."""
    found = None if run.has_begun else await begin_replay(thread, run, before_id)
    return [found] if found else []


async def _get_again(thread: Thread, at: Position, run: Run, start: Loaded) -> CheckpointTuple | None:
    """Before its first step, a run compares its start with the latest, or walks back from it."""
    if at.checkpoint_id == run.start_id:
        walk.expect_parent(thread, start)  # A wrapper may drop the run from the parent's config.
        return as_tuple(thread, start, run)
    if not at.checkpoint_id and run.is_on_latest:
        return as_tuple(thread, start, run)
    if at.checkpoint_id and at.checkpoint_id == start.record.parent_checkpoint_id:
        return await walk.stand_in_for_run(thread, run, start)
    return await _get(thread, at)


async def _get(thread: Thread, at: Position) -> CheckpointTuple | None:
    child = walk.coming_from(thread, at.ns, at.checkpoint_id) if at.checkpoint_id else None
    if at.checkpoint_id:
        loaded = await load_by_id(thread, at.ns, at.checkpoint_id)
        if (
            loaded is None
            or walk.lacks_writes(loaded, child)
            or await expiry.has_lost_history(thread, loaded)
        ):
            return await walk.stand_in(thread, at.ns, at.checkpoint_id, child)
    else:
        read_ahead.read_siblings(thread, at.ns)
        loaded = await load_latest(thread, at.ns, from_memory=not names.outlasts_its_call(at.ns))
        if loaded is None or await expiry.ends_thread(thread, loaded):
            return None
    read_ahead.note_pauses(thread, loaded)
    found = as_tuple(thread, loaded)
    if note_read(thread, loaded, found):
        walk.expect_parent(thread, loaded)
    return found
