"""The emulator as its users have it."""

from typing import TYPE_CHECKING

from .base import BaseEmulator

if TYPE_CHECKING:
    from .server.app import Server


class Emulator(BaseEmulator):
    """State Store and Responses storage on SQLite, in the file `database` or else in memory.

    Any thread or event loop may use it. The controls are plain functions, for sync and async tests alike.
    With `own_thread=False`, SQLite blocks the caller's event loop, which makes a simulation repeatable.
    """

    def serve(self, *, port: int = 0) -> "Server":
        """Serve HTTPS on loopback until the returned server is closed."""
        from .server.app import Server  # slow to import, and the embedded saver never needs it

        return Server(self, port=port)
