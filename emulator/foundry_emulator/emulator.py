"""Defines `Emulator`, the class that users create."""

from typing import TYPE_CHECKING

from .base import BaseEmulator

if TYPE_CHECKING:
    from .server.app import Server


class Emulator(BaseEmulator):
    """Emulate State Store and Responses storage on SQLite, in the file `database` or else in memory.

    `profile` settles what the contract leaves open; it is a `Profile`, a profile's name or a TOML file. Ids,
    ties and random faults follow from `seed`. `clock` runs with real time unless another is given. A file or
    a profile that cannot be used raises `EmulatorError`.

    Any thread or event loop may use it. The controls are plain functions, for sync and async tests alike.
    With `own_thread=False`, SQLite blocks the caller's event loop, which makes a simulation repeatable.
    """

    def serve(self, *, port: int = 0) -> "Server":
        """Serve HTTPS on loopback until the returned server is closed.

        Port 0 picks a free one. A port that cannot be used raises `EmulatorError`.
        """
        from .server.app import Server  # It is slow to import, and the embedded saver never needs it.

        return Server(self, port=port)
