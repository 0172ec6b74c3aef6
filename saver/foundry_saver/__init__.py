"""A LangGraph saver and store for Foundry State Store. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from .client.caller import acting_as
from .errors import (
    AccessDeniedError,
    ConfigurationError,
    CrashRunError,
    DamagedThreadError,
    SaverError,
    StateTooLargeError,
    StoreRefusedError,
    StoreUnavailableError,
    TransferError,
)

if TYPE_CHECKING:
    from .saver import FoundryCheckpointSaver
    from .store.store import FoundryStore
    from .testing.crashes.runs import CrashRun, acrash_runs, crash_runs
    from .tools.moving.api import atransfer, transfer

__all__ = [
    "AccessDeniedError",
    "ConfigurationError",
    "CrashRun",
    "CrashRunError",
    "DamagedThreadError",
    "FoundryCheckpointSaver",
    "FoundryStore",
    "SaverError",
    "StateTooLargeError",
    "StoreRefusedError",
    "StoreUnavailableError",
    "TransferError",
    "acrash_runs",
    "acting_as",
    "atransfer",
    "crash_runs",
    "transfer",
]
_HOMES = {
    "CrashRun": ".testing.crashes.runs",
    "FoundryCheckpointSaver": ".saver",
    "FoundryStore": ".store.store",
    "acrash_runs": ".testing.crashes.runs",
    "crash_runs": ".testing.crashes.runs",
    "atransfer": ".tools.moving.api",
    "transfer": ".tools.moving.api",
}


def __getattr__(name: str) -> object:
    # Lazy, because pytest imports this package for its plugin in every suite.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
