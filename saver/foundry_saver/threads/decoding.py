"""Turns a stored checkpoint into what LangGraph is given."""

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, PendingWrite
from langgraph.checkpoint.serde.types import RESUME

from ..client.caller import RUN_KEY
from ..format import channels, langgraph
from .memory import keep
from .run import Loaded, Run, config_of
from .thread import Thread


def as_tuple(thread: Thread, loaded: Loaded, run: Run | None = None) -> CheckpointTuple:
    """Decode a checkpoint. A run's configs hold the run, for a wrapper that gave the saver only a copy."""
    record = loaded.record

    def config(checkpoint_id: str) -> RunnableConfig:
        named = config_of(record.thread_id or thread.address.thread_id, record.checkpoint_ns, checkpoint_id)
        named["configurable"] |= {RUN_KEY: run} if run else {}
        return named

    checkpoint = thread.serializer.load_checkpoint(record.checkpoint)
    if langgraph.is_under_server():
        channels.spell_versions(checkpoint)
    parent = config(record.parent_checkpoint_id) if record.parent_checkpoint_id else None
    metadata = thread.serializer.load(record.metadata)
    return CheckpointTuple(
        config(record.checkpoint_id), checkpoint, metadata, parent, _pending(thread, loaded)
    )


def note_read(thread: Thread, loaded: Loaded, found: CheckpointTuple) -> bool:
    """Remember a checkpoint if it has delta channels, as their history is read next. Tell whether it has."""
    record = loaded.record
    has_delta = bool(record.history or channels.delta_channels(found.checkpoint, found.metadata))
    if has_delta:
        keep(thread.memory.just_read, thread.memory_key(record.checkpoint_ns, record.checkpoint_id), record)
    return has_delta


def _pending(thread: Thread, loaded: Loaded) -> list[PendingWrite]:
    """Decode the writes in order. A question's own answers stand in for a list that an outage left behind."""
    load = thread.serializer.load
    values = {write.order: (write.task_id, write.channel, load(write.value)) for write in loaded.writes}
    for question in loaded.writes:
        if question.answers:
            slot = (question.task_path, question.task_id, WRITES_IDX_MAP[RESUME])
            answers = load(question.answers)
            if slot not in values or len(values[slot][2]) < len(answers):
                values[slot] = (question.task_id, RESUME, answers)
    return [values[order] for order in sorted(values)]
