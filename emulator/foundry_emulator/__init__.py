"""Emulates Foundry State Store on this machine. The names in `__all__` are public; submodules are not."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cli.terminal import printable
    from .clock import Clock
    from .emulator import Emulator
    from .errors import EmulatorError
    from .importing.pending import awaits_import
    from .inspector.text import count, duration
    from .inspector.view import ViewRequest
    from .loop import run_blocking, shared_loop
    from .paths import embedded_database
    from .probe.report import Report
    from .profile import PROFILES, Profile
    from .server.scripted.messages import Message, ToolCall
    from .testing.sdk import redirect_sdk

__all__ = [
    "PROFILES",
    "Clock",
    "Emulator",
    "EmulatorError",
    "Message",
    "Profile",
    "Report",
    "ToolCall",
    "ViewRequest",
    "awaits_import",
    "count",
    "duration",
    "embedded_database",
    "printable",
    "redirect_sdk",
    "run_blocking",
    "shared_loop",
]
_HOMES = {
    "Clock": ".clock",
    "Emulator": ".emulator",
    "EmulatorError": ".errors",
    "Message": ".server.scripted.messages",
    "ToolCall": ".server.scripted.messages",
    "Profile": ".profile",
    "PROFILES": ".profile",
    "Report": ".probe.report",
    "ViewRequest": ".inspector.view",
    "awaits_import": ".importing.pending",
    "count": ".inspector.text",
    "duration": ".inspector.text",
    "embedded_database": ".paths",
    "printable": ".cli.terminal",
    "run_blocking": ".loop",
    "shared_loop": ".loop",
    "redirect_sdk": ".testing.sdk",
}


def __getattr__(name: str) -> object:
    # Names are imported on demand, because pytest imports this package for its plugin in every suite.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
