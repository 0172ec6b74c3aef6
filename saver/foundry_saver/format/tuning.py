"""These thresholds change what the saver's work costs, and never what it answers."""

from dataclasses import dataclass

from .packing import PART_BYTES


@dataclass(frozen=True)
class Tuning:
    """The simulation lowers these, so that short threads reach what the saver does for long ones."""

    # So many ancestors call for a rollup. A run has them in hand when it begins, and later must read them.
    roll_up_at_start: int = 12
    roll_up_in_run: int = 24
    always_merged_bytes: int = 4 << 10  # A rollup takes in any earlier segment up to this size.
    max_likely_ancestors: int = 32
    short_thread_steps: int = 36  # Until this step, one page is likely to hold a whole namespace.
    short_history: int = 16  # A longer history of a short thread lists all its items together.
    prune_every_steps: int = 16  # `keep_last` also prunes whenever a run ends or pauses.
    max_value_bytes: int = 1_048_576
    worth_compressing_bytes: int = 1024
    part_bytes: int = PART_BYTES


DEFAULT_TUNING = Tuning()
