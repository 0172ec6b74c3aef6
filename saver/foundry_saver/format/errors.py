"""A stored item can fail to be read in these ways."""

from ..errors import ConfigurationError, DamagedThreadError


class MissingPartError(DamagedThreadError):
    """An item is there, and one of its parts is not."""


class SealedError(ConfigurationError):
    """The work needs a value that only the agent's own serializer can open."""


def unreadable(
    kind: str, reason: str, error: type[DamagedThreadError] = DamagedThreadError
) -> DamagedThreadError:
    """Return the error for a stored item of this kind. `reason` completes the sentence."""
    return error(
        f"A stored {kind} {reason}. `foundry-saver verify` shows the damage; "
        "resume from an earlier checkpoint, or delete the thread."
    )
