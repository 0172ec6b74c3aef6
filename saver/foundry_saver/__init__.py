"""A LangGraph saver for Foundry State Store. The names in `__all__` are public; submodules are not."""

from typing import TYPE_CHECKING

from .client.caller import acting_as
from .errors import (
    AccessDeniedError,
    ConfigurationError,
    DamagedThreadError,
    SaverError,
    StateTooLargeError,
    StoreRefusedError,
    StoreUnavailableError,
)

if TYPE_CHECKING:
    from .saver import FoundryCheckpointSaver

__all__ = [
    "AccessDeniedError",
    "ConfigurationError",
    "DamagedThreadError",
    "FoundryCheckpointSaver",
    "SaverError",
    "StateTooLargeError",
    "StoreRefusedError",
    "StoreUnavailableError",
    "acting_as",
]


def __getattr__(name: str) -> object:
    # Lazy, because pytest imports this package for its plugin in every suite.
    if name != "FoundryCheckpointSaver":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .saver import FoundryCheckpointSaver

    return FoundryCheckpointSaver
