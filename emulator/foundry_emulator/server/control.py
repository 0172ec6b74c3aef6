"""Serves the emulator's controls to other processes and languages. docs/faults.md lists the routes."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from cachetools import LRUCache
from pydantic import BaseModel, ConfigDict, Field

from ..base import BaseEmulator, Snapshot
from ..clock import Clock
from ..errors import EmulatorError
from ..faults.rule import Rule
from ..faults.spec import Fault
from ..journal import CAPACITY
from ..service.calls import DEFAULT_USER, compacted, json_object, validated, verbatim_value
from ..service.state_store.calls import StoreCall
from ..service.wire import Json, Refusal
from .guard import Guard
from .inspector import confirmations
from .inspector.routes import Inspector

PREFIX = "/_emulator"
KEPT_SNAPSHOTS = 16


class _ControlBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _ClockChange(_ControlBody):
    frozen: bool | None = None
    set: float | None = None
    advance: float | None = None


class _User(_ControlBody):
    user: str = Field(min_length=1)
    call_ids: list[str]


class _Backfill(_ControlBody):
    store: str
    key: str
    value: Json
    created_at: int
    tags: dict[str, str] | None = None
    user: str = DEFAULT_USER


class _Tail(BaseModel):
    limit: int = Field(default=CAPACITY, ge=1)


class _Asking(BaseModel):
    ask: bool = False  # If true, what cannot be undone gets a 409 with a question instead.


def control_app(controls: "Controls", guard: Guard) -> web.Application:
    """Serve the controls behind the guard. A browser gets an error as a page, and other clients as JSON."""

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != f"{PREFIX}/health":
                guard.admit(request)
            return await handler(request)
        except EmulatorError as error:
            refusal = Refusal(400, str(error))
        except Refusal as error:
            refusal = error
        except web.HTTPClientError as error:
            refusal = Refusal(error.status, f"{error.reason}.")
        except web.RequestPayloadError:
            refusal = Refusal(400, "The body could not be read.")
        response = refusal.response
        reply = web.Response(status=response.status or 500, body=response.body, headers=response.headers)
        if "text/html" not in request.headers.get("Accept", ""):
            return reply
        page = controls.inspector.error(request, reply.status, str(refusal))
        page.headers.update(
            {name: value for name, value in reply.headers.items() if name not in page.headers}
        )
        return page

    app = web.Application(middlewares=[guarded])
    app.add_routes(controls.routes())
    return app


class Controls:
    """Has a handler for each control, and keeps the snapshots that were made over HTTP."""

    def __init__(self, emulator: BaseEmulator, environment: Callable[[], dict[str, str]]) -> None:
        self._emulator = emulator
        self.inspector = Inspector(emulator, PREFIX, environment)
        self._snapshots: LRUCache[str, Snapshot] = LRUCache(KEPT_SNAPSHOTS)
        self._snapshot_numbers = itertools.count(1)

    def routes(self) -> list[web.RouteDef]:
        """Return the routes of the controls and the inspector, relative to `PREFIX`."""
        return [
            *self.inspector.routes(),
            web.get("/health", self._health),
            web.get("/clock", self._read_clock),
            web.post("/clock", self._change_clock),
            web.get("/faults", self._list_rules),
            web.post("/faults", self._arm),
            web.put("/faults/{id}", self._replace),
            web.delete("/faults/{id}", self._disarm),
            web.get("/journal", self._read_journal),
            web.post("/users", self._map_user),
            web.post("/backfill", self._backfill),
            web.post("/snapshots", self._snapshot),
            web.post("/snapshots/{id}/restore", self._restore),
            web.post("/reset", self._reset),
        ]

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "seed": self._emulator.seed})

    async def _read_clock(self, request: web.Request) -> web.Response:
        clock = self._emulator.clock
        return web.json_response({"now": clock.now(), "frozen": clock.frozen})

    async def _change_clock(self, request: web.Request) -> web.Response:
        change, clock = validated(_ClockChange, await _body(request)), self._emulator.clock
        if change.frozen or change.set is not None or change.advance is not None:
            clock._require_movable()
        trial = Clock.manual(clock.now() if change.set is None else change.set)
        trial.advance(change.advance or 0)  # A time out of range is refused before anything changes.
        if _asks(request) and (change.set is not None or change.advance):
            _confirm(await confirmations.before_setting_clock(self._emulator, trial.now()))
        if change.frozen is not None:
            (clock.freeze if change.frozen else clock.resume)()
        if change.set is not None:
            clock.set(change.set)
        if change.advance is not None:
            clock.advance(change.advance)
        return await self._read_clock(request)

    async def _list_rules(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [_rule_shape(rule) for rule in self._emulator.rules]})

    async def _arm(self, request: web.Request, replaced: Rule | None = None) -> web.Response:
        fault = validated(Fault, await _body(request))
        if _asks(request):
            _confirm(await confirmations.before_arming(self._emulator, fault, replaced))
        rule = self._emulator.fault(**fault.as_written())
        if replaced:  # This comes last, so that a wrong rule leaves the old one armed.
            replaced.hand_over(rule)
        return web.json_response(_rule_shape(rule), status=201)

    async def _replace(self, request: web.Request) -> web.Response:
        return await self._arm(request, self._rule(request))

    async def _disarm(self, request: web.Request) -> web.Response:
        rule = self._rule(request)
        rule.disarm()
        return web.json_response(_rule_shape(rule))

    def _rule(self, request: web.Request) -> Rule:
        for rule in self._emulator.rules:
            if str(rule.number) == request.match_info["id"]:
                return rule
        raise Refusal(404, "No rule has this id.")

    async def _read_journal(self, request: web.Request) -> web.Response:
        limit = validated(_Tail, dict(request.query)).limit
        journal = self._emulator.journal
        ended, waiting = list(journal)[-limit:], journal.waiting
        return web.json_response({"data": list(map(asdict, ended)), "waiting": list(map(asdict, waiting))})

    async def _map_user(self, request: web.Request) -> web.Response:
        mapping = validated(_User, await _body(request))
        self._emulator.map_user(mapping.user, *mapping.call_ids)
        return web.json_response({})

    async def _backfill(self, request: web.Request) -> web.Response:
        item = validated(_Backfill, await _body(request))
        call = StoreCall("create_item", item.user, item.store, item.key, item.tags or {})
        call.created_at = item.created_at
        call.value_json = compacted(verbatim_value(await request.read())).decode()
        try:
            await self._emulator._backfill(call)
        except Refusal as refusal:
            raise EmulatorError(f"Cannot backfill: {refusal}") from None
        return web.json_response({}, status=201)

    async def _snapshot(self, request: web.Request) -> web.Response:
        number = next(self._snapshot_numbers)
        self._snapshots[str(number)] = await asyncio.to_thread(self._emulator.snapshot)
        return web.json_response({"id": number}, status=201)

    async def _restore(self, request: web.Request) -> web.Response:
        snapshot = self._snapshots.get(request.match_info["id"])
        if snapshot is None:
            raise Refusal(404, f"No snapshot has this id. Only the {KEPT_SNAPSHOTS} last used are kept.")
        await asyncio.to_thread(self._emulator.restore, snapshot)
        return web.json_response({})

    async def _reset(self, request: web.Request) -> web.Response:
        if _asks(request):
            _confirm(await confirmations.before_reset(self._emulator))
        await asyncio.to_thread(self._emulator.reset)
        return web.json_response({})


async def _body(request: web.Request) -> Json:
    return json_object(await request.read())


def _asks(request: web.Request) -> bool:
    return validated(_Asking, dict(request.query)).ask


def _confirm(question: str | None) -> None:
    if question:
        raise Refusal(409, question)


def _rule_shape(rule: Rule) -> dict[str, Any]:
    return {"id": rule.number, "rule": rule.fault.as_written(), "armed": rule.armed, "fired": rule.fired}
