"""Emulates Foundry State Store on this machine. The names in `__all__` are public; submodules are not."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .clock import Clock
    from .emulator import Emulator
    from .errors import EmulatorError
    from .loop import run_blocking, shared_loop
    from .paths import embedded_database
    from .profile import PROFILES, Profile
    from .server.inspector.text import count, duration
    from .server.inspector.view import ViewRequest
    from .server.scripted.messages import Message, ToolCall
    from .service.endpoints import stores_url
    from .testing.sdk import redirect_sdk
    from .tools.cli.terminal import printable
    from .tools.importing.pending import awaits_import
    from .tools.probe.report import Report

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
    "stores_url",
]
_HOMES = {
    "Clock": ".clock",
    "Emulator": ".emulator",
    "EmulatorError": ".errors",
    "Message": ".server.scripted.messages",
    "ToolCall": ".server.scripted.messages",
    "Profile": ".profile",
    "PROFILES": ".profile",
    "Report": ".tools.probe.report",
    "ViewRequest": ".server.inspector.view",
    "awaits_import": ".tools.importing.pending",
    "count": ".server.inspector.text",
    "duration": ".server.inspector.text",
    "embedded_database": ".paths",
    "printable": ".tools.cli.terminal",
    "run_blocking": ".loop",
    "shared_loop": ".loop",
    "redirect_sdk": ".testing.sdk",
    "stores_url": ".service.endpoints",
}


def __getattr__(name: str) -> object:
    # Names are imported on demand, because pytest imports this package for its plugin in every suite.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
