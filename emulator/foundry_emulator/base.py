"""One function from request to response, and the controls around it."""

import asyncio
import itertools
import logging
import os
import sqlite3
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from .clock import LATEST, Clock
from .errors import EmulatorError
from .faults.effects import EFFECTS, Hit
from .faults.rule import Rule
from .faults.spec import Effect, Fault
from .journal import Entry, Journal
from .profile import Profile
from .service.calls import DEFAULT_USER, WRITES, Call, serialize
from .service.routing import Services, parse
from .service.state_store import limits
from .service.state_store.calls import StoreCall
from .service.wire import Refusal, Request, Response, with_request_id
from .storage.database import Database, blocking
from .storage.files import cure
from .transport import AnyToken, InProcessTransport

logger = logging.getLogger("foundry_emulator")


@dataclass(frozen=True)
class Snapshot:
    _data: sqlite3.Connection
    _users: Mapping[str, str]
    _time: float

    def __post_init__(self) -> None:
        weakref.finalize(self, self._data.close)


class BaseEmulator:
    """All of `Emulator` that the server and the inspector build on."""

    endpoint = "https://emulator.invalid/api/projects/local"
    credential = AnyToken()

    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        profile: Profile | str | os.PathLike[str] = "hosted",
        seed: int = 0,
        clock: Clock | None = None,
        own_thread: bool = True,
    ) -> None:
        self.profile = profile if isinstance(profile, Profile) else Profile.load(profile)
        self.seed = seed
        self.clock = clock or Clock()
        self.journal = Journal()
        self._rules: list[Rule] = []
        self._rule_numbers = itertools.count(1)
        self._users: dict[str, str] = {}
        path = None if database is None else Path(database).expanduser()
        self._database = Database(path, own_thread=own_thread)
        self._service = Services(self._database, self.clock, self.profile, seed)

    def transport(self) -> InProcessTransport:
        """An azure-core transport that reaches this emulator without a socket."""
        return InProcessTransport(self._handle, self.clock)

    def map_user(self, user: str, *call_ids: str) -> None:
        """Let these call ids stand for `user`. All others belong to the user "default"."""
        self._users.update(dict.fromkeys(call_ids, user))

    def fault(self, effect: Effect, **fields: Any) -> Rule:
        """Arm a rule. docs/faults.md lists the fields."""
        rule = Rule(Fault.parse({"effect": effect, **fields}), next(self._rule_numbers), self.seed)
        self._rules.append(rule)
        return rule

    @property
    def rules(self) -> Sequence[Rule]:
        """Every rule since the last reset, disarmed ones too."""
        return tuple(self._rules)

    def backfill(
        self,
        store: str,
        key: str,
        value: Mapping[str, Any],
        *,
        created_at: int,
        tags: Mapping[str, str] | None = None,
        user: str = DEFAULT_USER,
    ) -> None:
        """Insert an item that lists as if created at `created_at`. Its TTL starts now."""
        if not 0 <= created_at <= LATEST:
            raise EmulatorError(f"Cannot backfill: created_at: must be from 0 to {LATEST}")
        try:
            call = StoreCall("create_item", user, store, key, tags or {}, value_json=serialize(dict(value)))
            call.created_at = int(created_at)
            limits.check_item(key, call.tags, call.value_json, self.profile)
            blocking(self._database.run(self._service.run, call))
        except Refusal as refusal:
            raise EmulatorError(f"Cannot backfill: {refusal}") from None

    def snapshot(self) -> Snapshot:
        """The data, the user mapping and the time, for `restore`."""
        return Snapshot(blocking(self._database.copy()), dict(self._users), self.clock.now())

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. Rules and the journal stay as they are."""
        self.clock.set(snapshot._time)
        blocking(self._database.replace_with(snapshot._data))
        self._users = dict(snapshot._users)

    def reset(self) -> None:
        """Remove all data, users, rules and journal entries, and put the clock back as it began."""
        self._abandon_rules()
        self._rules = []
        blocking(self._database.clear())
        self._users = {}
        self.journal.clear()
        self.clock.reset()

    def close(self) -> None:
        blocking(self.aclose())

    async def aclose(self) -> None:
        self._abandon_rules()
        await self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _abandon_rules(self) -> None:
        for rule in self._rules:
            rule.abandon()

    async def _handle(self, request: Request) -> Response:
        return with_request_id(await self._respond(request), request.headers)

    async def _respond(self, request: Request) -> Response:
        try:
            call = parse(request, self._users, self.profile)
        except Refusal as refusal:
            status = refusal.response.status
            if status == HTTPStatus.NOT_IMPLEMENTED:  # a host shows only "internal server error" for it
                logger.warning("foundry-emulator: %s", refusal)
            self.journal.record(Entry(self.clock.now(), "invalid", "", "", {}, "", status, (), str(refusal)))
            return refusal.response
        rules = [rule for rule in self._rules if rule.armed]
        if rules and call.operation in WRITES:
            # As over a network, a write that a rule delays lands even if its sender has given up.
            return await asyncio.shield(self._answer(call, rules))
        return await self._answer(call, rules)

    async def _answer(self, call: Call, rules: list[Rule]) -> Response:
        effects: list[str] = []
        status = None
        request = (call.operation, call.store, call.key, call.tags, call.user)
        number = self.journal.begin(Entry(self.clock.now(), *request, None, ()), effects)
        try:
            response = await self._run(call, rules, effects)
            status = response.status
            return response
        finally:
            self.journal.record(Entry(self.clock.now(), *request, status, tuple(effects)), number)

    async def _run(self, call: Call, rules: list[Rule], effects: list[str]) -> Response:
        """Pass a call through the rules, in the order they were armed, and then to the service."""
        try:
            for passed, rule in enumerate(rules, 1):
                tags = await self._database.run(self._service.tags_of, call) if rule.fault.tags else call.tags
                if firing := rule.fire(call, tags, self.clock.now()):
                    effects.append(rule.fault.effect)
                    proceed = partial(self._run, call, rules[passed:], effects)
                    return await EFFECTS[rule.fault.effect](Hit(rule, firing, call, self.clock, proceed))
            return await self._database.run(self._service.run, call)
        except Refusal as refusal:
            return refusal.response
        except sqlite3.DatabaseError as error:
            code, advice = cure(error) or (None, "")
            message = f"The emulator's database failed: {error}. {advice}".rstrip()
            return Refusal(500, message, code=code).response
