"""These thresholds change what the saver's work costs, and never what it answers."""

from dataclasses import dataclass

from .packing import PART_BYTES


@dataclass(frozen=True)
class Tuning:
    """Tests lower these, so that short threads reach what the saver does for long ones."""

    max_tail_bytes: int = 2048  # Past this, the history that a checkpoint carries is sealed into a segment.
    short_history: int = 16  # A longer history of a short thread lists all its items together.
    prune_every_steps: int = 16  # `keep_last` also prunes whenever a run ends or pauses.
    max_value_bytes: int = 1_048_576
    worth_compressing_bytes: int = 1024
    part_bytes: int = PART_BYTES


DEFAULT_TUNING = Tuning()
