"""A test can send every saver and store that names no endpoint to an emulator, whenever it was made.

Each gets a new session there, so it remembers nothing from before. Its own session is left as it is.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from .endpoint import Endpoint, Transport

S = TypeVar("S")

# The last of these holds for the whole process, since a graph may run on a thread that has no context.
_ACTIVE: list["Redirection"] = []
# This tells apart those that are active side by side, as in two asyncio tasks.
_OWN: ContextVar["Redirection | None"] = ContextVar("redirection", default=None)


class Redirection:
    """A redirection is active within its `with` block. Close it there, to end the sessions that it made."""

    def __init__(self, transport: Transport) -> None:
        self._endpoint = Endpoint.in_process(transport)
        self._substitutes: dict[object, Any] = {}

    @staticmethod
    def active() -> "Redirection | None":
        """Return the redirection that applies to the caller, if any."""
        own = _OWN.get()
        if own in _ACTIVE:
            return own
        newest = _ACTIVE[-1:]  # A slice cannot fail if another thread ends the last redirection.
        return newest[0] if newest else None

    def substitute(self, session: S, make: Callable[[Endpoint], S]) -> S:
        """Return the session that stands in for this one, which `make` makes on first use."""
        if session not in self._substitutes:
            self._substitutes.setdefault(session, make(self._endpoint))
        substitute: S = self._substitutes[session]
        return substitute

    @property
    def sessions(self) -> list[Any]:
        """The sessions that it has stood in for."""
        return list(self._substitutes)

    def close(self) -> None:
        """Close every session that stood in for another."""
        for session in list(self._substitutes.values()):
            session.close()

    async def aclose(self) -> None:
        """Do as `close` does, without blocking the event loop."""
        for session in list(self._substitutes.values()):
            await session.aclose()

    def __enter__(self) -> Self:
        _ACTIVE.append(self)
        self._outer = _OWN.get()
        _OWN.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ACTIVE.remove(self)
        _OWN.set(self._outer)  # A token would not do, since pytest may end a fixture in another context.
