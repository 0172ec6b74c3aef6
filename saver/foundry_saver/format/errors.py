"""The errors for stored items that cannot be read."""

from collections.abc import Iterable

from ..errors import ConfigurationError, DamagedThreadError


class MissingPartError(DamagedThreadError):
    """An item is there, and one of its parts is not."""


class MissingHistoryError(DamagedThreadError):
    """A checkpoint is there, and part of its `DeltaChannel` history is not."""


class SealedError(ConfigurationError):
    """The work needs a value that only the agent's own serializer can open."""


def missing_history(channels: Iterable[str], cause: str) -> MissingHistoryError:
    """Return the error for delta channels that cannot be rebuilt. There may be no telling which they are."""
    channel_names = ", ".join(repr(channel) for channel in sorted(channels))
    subject = f"The DeltaChannel {channel_names}" if channel_names else "A DeltaChannel"
    return MissingHistoryError(
        f"{subject} cannot be rebuilt: {cause}. "
        "Try again. If the error stays, `foundry-saver verify` shows what is left of the thread."
    )


def unreadable(
    kind: str, reason: str, error: type[DamagedThreadError] = DamagedThreadError
) -> DamagedThreadError:
    """Return the error for a stored item of this kind. `reason` completes the sentence."""
    return error(
        f"A stored {kind} {reason}. `foundry-saver verify` shows the damage; "
        "resume from an earlier checkpoint, or delete the thread."
    )
