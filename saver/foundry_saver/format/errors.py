"""How a stored item can fail to be read."""

from ..errors import ConfigurationError, DamagedThreadError


class MissingPartError(DamagedThreadError):
    pass


class SealedError(ConfigurationError):
    """The work needs a value that only the agent's own serializer can open."""


def unreadable(
    kind: str, reason: str, error: type[DamagedThreadError] = DamagedThreadError
) -> DamagedThreadError:
    return error(
        f"A stored {kind} {reason}. `foundry-saver verify` shows the damage; "
        "resume from an earlier checkpoint, or delete the thread."
    )
