"""Implements the effects. Each wraps the rest of a request's path, which it enters by `proceed()`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from ..clock import Clock
from ..service.calls import Call
from ..service.wire import Refusal, Response
from .rule import Rule
from .spec import Effect


@dataclass(frozen=True, slots=True)
class Hit:
    """A call on which a rule has fired. `firing` counts from 1."""

    rule: Rule
    firing: int
    call: Call
    clock: Clock
    proceed: Callable[[], Awaitable[Response]]


def _refusal(status: int, retry_after_seconds: int | None) -> Response:
    if status == 429 and retry_after_seconds is None:
        retry_after_seconds = 1
    headers = {} if retry_after_seconds is None else {"Retry-After": str(retry_after_seconds)}
    return Refusal(status, "A fault rule refused this request.", headers=headers).response


async def _status(hit: Hit) -> Response:
    fault = hit.rule.fault
    is_already_down = fault.effect == "outage" and hit.firing > 1
    if fault.after_commit and not is_already_down:
        await hit.proceed()
    return _refusal(fault.status or 503, fault.retry_after_seconds)


async def _rate_limit(hit: Hit) -> Response:
    return _refusal(429, None)


async def _latency(hit: Hit) -> Response:
    await hit.clock.sleep(hit.rule.delay_seconds(hit.call))
    return await hit.proceed()


async def _reset(hit: Hit) -> Response:
    return Response(None, delivery="reset")


async def _cut_body(hit: Hit) -> Response:
    return replace(await hit.proceed(), delivery="cut")


async def _lose_reply(hit: Hit) -> Response:
    return replace(await hit.proceed(), delivery="reset")


async def _hold(hit: Hit) -> Response:
    released = await asyncio.wrap_future(hit.rule.released)
    if not released:
        return await _reset(hit)
    return await hit.proceed()


async def _vanish(hit: Hit) -> Response:
    hit.call.vanishes = True
    return await hit.proceed()


async def _backfill(hit: Hit) -> Response:
    hit.call.created_at = hit.rule.fault.created_at
    return await hit.proceed()


async def _lag(hit: Hit) -> Response:
    hit.call.lag_seconds = hit.rule.delay_seconds(hit.call)
    return await hit.proceed()


EFFECTS: dict[Effect, Callable[[Hit], Awaitable[Response]]] = {
    "status": _status,
    "outage": _status,
    "rate_limit": _rate_limit,
    "latency": _latency,
    "reset": _reset,
    "cut_body": _cut_body,
    "lose_reply": _lose_reply,
    "hold": _hold,
    "vanish": _vanish,
    "backfill": _backfill,
    "lag": _lag,
}
