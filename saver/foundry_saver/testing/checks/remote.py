"""The controls of an emulator in another process, with the names that `Emulator` gives them.

That emulator may be serving a developer's own data. So a rule reaches only the scenario's stores, and the
clock is put back afterwards.
"""

import json
import os
import time
from collections.abc import Iterator
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any, Self
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from ...errors import SaverError

TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.01
FARTHEST_JUMP_SECONDS = 366 * 86_400  # No scenario moves the clock further.


class ControlApi:
    """An emulator's routes under `/_emulator`. docs/faults.md lists them."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.may_move_clock = False

    @classmethod
    def connect(cls, url: str) -> Self | None:
        """Return the API, or None if it wants a token that FOUNDRY_EMULATOR_CONTROL_TOKEN does not hold."""
        api = cls(url)
        try:
            # With `ask`, the emulator refuses a jump that would delete anything. On the embedded
            # database, it refuses any jump.
            api.send("POST", "/clock?ask=true", {"advance": FARTHEST_JUMP_SECONDS})
        except ControlError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return None
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.BAD_REQUEST):
                raise
        else:
            api.send("POST", "/clock", {"advance": -FARTHEST_JUMP_SECONDS})
            api.may_move_clock = True
        return api

    def send(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Return the reply's JSON, or raise `ControlError`."""
        request = Request(self._url + path, method=method)
        if body is not None:
            request.data = json.dumps(body).encode()
        token = os.environ.get("FOUNDRY_EMULATOR_CONTROL_TOKEN")
        if token:
            request.add_header("Authorization", f"Bearer {token}")
        try:
            with urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
                return json.load(reply)
        except OSError as error:
            status = error.code if isinstance(error, HTTPError) else None
            raise ControlError(
                f"The emulator's controls failed at {method} {path}: {error}", status
            ) from None


class ControlError(SaverError):
    """A control was refused, or was out of reach."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


class RemoteRule:
    """A fault rule, which is armed until `disarm()` or the end of its `with` block."""

    def __init__(self, api: ControlApi, fields: dict[str, Any]) -> None:
        self._api = api
        self._id = api.send("POST", "/faults", fields)["id"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disarm()

    @property
    def fired(self) -> int:
        """How often it has fired."""
        rules = self._api.send("GET", "/faults")["data"]
        return sum(rule["fired"] for rule in rules if rule["id"] == self._id)

    def disarm(self) -> None:
        """Stop firing, and let held requests go on."""
        self._api.send("DELETE", f"/faults/{self._id}")

    def wait(self) -> None:
        """Block until it has fired, or raise `TimeoutError`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.fired:
            if time.monotonic() > deadline:
                raise TimeoutError(f"A fault rule did not fire within {TIMEOUT_SECONDS} s.")
            time.sleep(POLL_SECONDS)


class RemoteClock:
    """A clock that remembers how far it was moved."""

    def __init__(self, api: ControlApi) -> None:
        self._api = api
        self.moved_seconds = 0.0

    def advance(self, seconds: float) -> None:
        """Move forward, or back when `seconds` is negative."""
        self._api.send("POST", "/clock", {"advance": seconds})
        self.moved_seconds += seconds


class RemoteJournal:
    """The requests to a scenario's stores. Clearing it leaves the emulator's own journal whole."""

    def __init__(self, api: ControlApi, prefix: str) -> None:
        self._api = api
        self._prefix = prefix
        self._cleared_up_to = 0

    def __iter__(self) -> Iterator[SimpleNamespace]:
        for entry in self._api.send("GET", "/journal")["data"]:
            if entry["number"] > self._cleared_up_to and self._prefix in entry["store"]:
                yield SimpleNamespace(**entry)

    def clear(self) -> None:
        """Forget the requests so far."""
        self._cleared_up_to = max((entry.number for entry in self), default=self._cleared_up_to)


class RemoteEmulator:
    """The controls for one scenario, whose stores have `prefix` in their names."""

    def __init__(self, api: ControlApi, prefix: str) -> None:
        self.api = api
        self.clock = RemoteClock(api)
        self.journal = RemoteJournal(api, prefix)
        self.rules: list[RemoteRule] = []
        self._prefix = prefix

    def fault(self, effect: str, **fields: Any) -> RemoteRule:
        """Arm a rule for the scenario's stores."""
        defaults = {"store": f"*{self._prefix}*", "required": False}  # `run` would warn of an idle rule.
        rule = RemoteRule(self.api, {"effect": effect, **defaults, **fields})
        self.rules.append(rule)
        return rule

    def map_user(self, user: str, *call_ids: str) -> None:
        """Let these call ids stand for `user`."""
        self.api.send("POST", "/users", {"user": user, "call_ids": call_ids})

    def rewind(self) -> None:
        """Put the clock back."""
        if self.clock.moved_seconds:
            self.clock.advance(-self.clock.moved_seconds)
