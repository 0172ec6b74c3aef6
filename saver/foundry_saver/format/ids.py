"""LangGraph's checkpoint IDs are version 6 UUIDs, which begin with the time on their writer's clock."""

from langgraph.checkpoint.base.id import UUID, uuid6

TICKS_PER_SECOND = 10_000_000


def new_id() -> str:
    """Make an ID as LangGraph would now."""
    return str(uuid6())


def seconds_ahead(checkpoint_id: str, of: str | None = None) -> float:
    """Return how far an ID is ahead of another, or of this machine's clock. Any other kind of ID gives 0."""
    try:
        uuid = UUID(checkpoint_id)
        reference = UUID(of or new_id())
    except ValueError:
        return 0
    if uuid.version != 6:
        return 0
    return max(0, uuid.time - reference.time) / TICKS_PER_SECOND
