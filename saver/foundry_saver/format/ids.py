"""LangGraph's checkpoint IDs are version 6 UUIDs, which begin with the time on their writer's clock."""

from langgraph.checkpoint.base.id import UUID, uuid6

TICKS_PER_SECOND = 10_000_000


def seconds_ahead(checkpoint_id: str) -> float:
    """Return how long it will be until LangGraph makes greater IDs here. Any other kind of ID gives 0."""
    try:
        parsed = UUID(checkpoint_id)
    except ValueError:
        return 0
    return max(0, parsed.time - uuid6().time) / TICKS_PER_SECOND if parsed.version == 6 else 0
