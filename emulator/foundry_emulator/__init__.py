"""Foundry State Store, locally. The names in `__all__` are public; submodules are not."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .clock import Clock
    from .emulator import Emulator
    from .errors import EmulatorError
    from .profile import Profile

__all__ = ["Clock", "Emulator", "EmulatorError", "Profile"]
_HOMES = {"Clock": ".clock", "Emulator": ".emulator", "EmulatorError": ".errors", "Profile": ".profile"}


def __getattr__(name: str) -> object:
    # Lazy, because pytest imports this package for its plugin in every suite.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
