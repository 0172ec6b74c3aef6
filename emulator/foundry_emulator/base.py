"""Turns a request into a response, under the clock and the fault rules, and offers their controls."""

import asyncio
import itertools
import logging
import os
import sqlite3
import weakref
from collections.abc import Mapping, Sequence
from copy import deepcopy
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
from .journal import Entry, Journal, Pending
from .loop import run_blocking
from .paths import embedded_database, is_embedded
from .profile import Profile
from .seed import Aliases
from .service.calls import DEFAULT_USER, WRITES, Call, serialize
from .service.routing import Services, parse
from .service.state_store import limits
from .service.state_store.calls import StoreCall
from .service.wire import Refusal, Request, Response, bad_request, stamped
from .storage import maintenance
from .storage.database import Database
from .storage.files import cure
from .transport import AnyToken, InProcessTransport

logger = logging.getLogger("foundry_emulator")


@dataclass(frozen=True)
class Snapshot:
    """`Emulator.snapshot` makes one, and only `Emulator.restore` reads it."""

    _data: sqlite3.Connection
    _users: Mapping[str, str]
    _time: float
    _aliases: Aliases

    def __post_init__(self) -> None:
        weakref.finalize(self, self._data.close)


class BaseEmulator:
    """The server and the inspector build on this part of `Emulator`, which has everything but `serve`."""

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
        self._resets = 0
        path = None if database is None else Path(database).expanduser()
        if is_embedded(path):
            self.clock._fix_to_real_time(
                "The embedded database keeps real time, because a moved clock would expire real threads."
                f" To move the clock, copy {embedded_database()} and serve the copy with --database."
            )
        self._database = Database(path, own_thread=own_thread)
        self._service = Services(self._database, self.clock, self.profile, seed)

    def transport(self) -> InProcessTransport:
        """Return an azure-core transport that reaches this emulator without a socket."""
        return InProcessTransport(self._handle, self.clock)

    def map_user(self, user: str, *call_ids: str) -> None:
        """Let these call ids stand for `user`. All others belong to the user "default"."""
        self._users.update(dict.fromkeys(call_ids, user))

    def fault(self, effect: Effect, **fields: Any) -> Rule:
        """Arm a rule and return it. Used in a `with` block, the rule is disarmed at the block's end.

        docs/faults.md lists the effects and the fields. One that is wrong raises `EmulatorError`.
        """
        rule = Rule(Fault.parse({"effect": effect, **fields}), next(self._rule_numbers), self.seed)
        self._rules.append(rule)
        return rule

    @property
    def rules(self) -> Sequence[Rule]:
        """All the rules since the last reset, including the disarmed ones."""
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
        """Insert an item that lists as if created at `created_at`, in Unix seconds. Its TTL starts now.

        It raises `EmulatorError` if the store is missing, the key is taken or the item is over a limit.
        """
        call = StoreCall("create_item", user, store, key, tags or {}, created_at=created_at)
        try:
            call.value_json = serialize(dict(value))
            run_blocking(self._backfill(call))
        except Refusal as refusal:
            raise EmulatorError(f"Cannot backfill: {refusal}") from None

    def snapshot(self) -> Snapshot:
        """Copy the data, the user mapping and the time, so that `restore` can go back to them."""
        with self._database.borrowed() as connection:
            data = maintenance.copy_into_memory(connection)
        aliases = run_blocking(self._database.run(self._service.copy_of_aliases()))
        return Snapshot(data, dict(self._users), self.clock.now(), aliases)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. Rules and the journal stay as they are."""
        with self._database.borrowed() as connection:
            if not self._database.file.is_embedded:
                self.clock.set(snapshot._time)
            snapshot._data.backup(connection)
            self._service.start_from(deepcopy(snapshot._aliases))
        self._users = dict(snapshot._users)

    def reset(self) -> None:
        """Remove all data, users, rules and journal entries, and put the clock back as it began.

        Requests that a rule is holding or delaying are dropped.
        """
        self._resets += 1
        self._abandon_rules()
        self._rules = []
        with self._database.borrowed() as connection:
            maintenance.clear(connection)
            self._database.file.empty_log()
            self._service.start_from(Aliases())
        self._users = {}
        self.journal.clear()
        self.clock.reset()

    def check_database(self) -> list[str]:
        """Read the whole database, and describe the damage in it. A sound one gives an empty list."""
        with self._database.borrowed() as connection:
            return maintenance.complaints(connection)

    def users(self, store_name_start: str = "") -> list[str]:
        """Name, in order, the users who have items of their own in the stores whose names begin so."""
        with self._database.borrowed() as connection:
            return maintenance.users(connection, store_name_start)

    def erase_responses(self, user: str, *, dry_run: bool = False) -> tuple[int, int]:
        """Delete a user's responses and conversations, with their messages, and return the two counts."""
        with self._database.borrowed() as connection:
            if dry_run:
                return maintenance.count_responses(connection, user)
            return maintenance.erase_responses(connection, user)

    def close(self) -> None:
        """Drop held requests and close the database. Any later use raises `EmulatorError`."""
        run_blocking(self.aclose())

    async def aclose(self) -> None:
        """Close the emulator as `close` does, without blocking the event loop."""
        self._abandon_rules()
        await self._database.run(self._database.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _backfill(self, call: StoreCall) -> None:
        if call.created_at is None or not 0 <= call.created_at <= LATEST:
            raise bad_request("created_at", f"must be from 0 to {LATEST}")
        call.created_at = int(call.created_at)
        limits.check_item(call.key, call.tags, call.value_json, self.profile)
        await self._database.run(self._service.run(call))

    def _abandon_rules(self) -> None:
        for rule in self._rules:
            rule.abandon()

    async def _handle(self, request: Request) -> Response:
        """Answer a request from any transport, on any event loop."""
        try:
            call = parse(request, self._users, self.profile)
        except Refusal as refusal:
            response = self._refuse(refusal)
        else:
            if request.is_served and isinstance(call, StoreCall) and call.operation == "create_store":
                self._keep_by_default(call)
            response = await self._submit(call)
        return stamped(response, request.headers, self.clock.now())

    def _keep_by_default(self, call: StoreCall) -> None:
        """A served client takes this for hosted storage. Only a tag tells a TTL that its user chose."""
        if call.tags.get("ttl") != "chosen":
            fields = call.store_fields
            fields["item_ttl_seconds"] = self._database.file.ttl_for_sdk(fields["item_ttl_seconds"])

    def _refuse(self, refusal: Refusal) -> Response:
        """Answer a request that is no valid call, and record it in the journal."""
        status = refusal.response.status
        if status == HTTPStatus.NOT_IMPLEMENTED:  # A host shows only "internal server error" for it.
            logger.warning("foundry-emulator: %s", refusal)
        self.journal.record(Entry(self.clock.now(), "invalid", "", "", {}, "", status, (), str(refusal)))
        return refusal.response

    async def _submit(self, call: Call) -> Response:
        """Answer a valid call, under the armed rules, and record it in the journal."""
        rules = [rule for rule in self._rules if rule.armed]
        answer = self._answer(call, rules, self._resets)
        if rules and call.operation in WRITES:
            # As over a network, a write that a rule delays lands even if its sender has given up.
            return await asyncio.shield(answer)
        return await answer

    async def _answer(self, call: Call, rules: list[Rule], resets: int) -> Response:
        pending = self.journal.begin(call, self.clock.now())
        status = None
        try:
            response = await self._run(pending, resets, rules)
            status = response.status
            return response
        finally:
            self.journal.end(pending, status, self.clock.now())

    async def _run(
        self, pending: Pending, resets: int, rules: list[Rule], last: Rule | None = None
    ) -> Response:
        """Pass a call through the rules that follow `last`, in the order they were armed, and serve it.

        `resets` is how often the emulator had been reset when the call began.
        """
        call = pending.call
        successor = last.successor if last and last.fault.effect == "hold" else None
        if successor:
            rules = [successor, *rules]
        try:
            for passed, rule in enumerate(rules, 1):
                tags = call.tags
                if rule.fault.needs_tags:
                    tags = await self._database.run(self._service.tags_of(call))
                firing = rule.fire(call, tags, self.clock.now(), was_held=rule is successor)
                if firing:
                    pending.faults.append(rule.fault.effect)
                    proceed = partial(self._run, pending, resets, rules[passed:], rule)
                    return await EFFECTS[rule.fault.effect](Hit(rule, firing, call, self.clock, proceed))
            if call.forward:
                return await call.forward()
            if resets != self._resets:  # A request that a rule delayed must not land in the next test's data.
                return Response(None, delivery="reset")
            return await self._database.run(self._service.run(call))
        except Refusal as refusal:
            return refusal.response
        except sqlite3.DatabaseError as error:
            code, _ = cure(error) or (None, "")
            return Refusal(500, self._database.file.describe(error), code=code).response
