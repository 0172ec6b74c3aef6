"""Carries what a fixture of wider scope stored into the emulator of each test that uses the fixture.

It keeps the writes and not a snapshot, because a test may use several such fixtures, or another profile.
"""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from ..clock import Clock
from ..emulator import Emulator
from ..errors import EmulatorError
from ..loop import run_blocking
from ..profile import PROFILES
from ..service.wire import Request, Response


class RecordingEmulator(Emulator):
    """An emulator that keeps the writes which it has accepted."""

    def __init__(self, earlier_writes: Sequence[Request]) -> None:
        """Begin with what other fixtures stored. Limits and ties are left to each test's own profile."""
        super().__init__(profile=PROFILES["insertion"].relaxed(), clock=Clock.manual())
        self._writes: list[Request] = []
        replay(earlier_writes, self)
        self._writes.clear()
        self._earlier_stores = [write for write in earlier_writes if _creates_store(write)]

    def recording(self) -> list[Request]:
        """Return its own writes, after those that made the stores, which a test might otherwise lack."""
        if not self._writes:
            return []
        return [*self._earlier_stores, *self._writes]

    async def _handle(self, request: Request) -> Response:
        response = await super()._handle(request)
        if request.method != "GET" and _succeeded(response):
            headers = dict(request.headers)
            headers.pop("if-match", None)  # The condition held here, and another emulator has other ETags.
            self._writes.append(replace(request, headers=headers))
        return response


def replay(writes: Sequence[Request], emulator: Emulator) -> None:
    """Repeat recorded writes, and leave them out of the journal. Raise `EmulatorError` if one is refused."""

    async def send_all() -> None:
        for write in writes:
            response = await emulator._handle(write)
            is_there_already = response.status == HTTPStatus.CONFLICT
            if not _succeeded(response) and not is_there_already:
                raise EmulatorError(f"This profile refuses what a fixture stored: {response.body.decode()}")

    if writes:
        run_blocking(send_all())
        emulator.journal.clear()


def _succeeded(response: Response) -> bool:
    return response.status in (HTTPStatus.OK, HTTPStatus.CREATED)


def _creates_store(write: Request) -> bool:
    path = write.url.partition("?")[0]
    return write.method == "POST" and path.endswith("/state_stores")
