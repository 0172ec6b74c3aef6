"""Each request names its caller in headers, and State Store keeps each user's items apart.

A context variable is lost wherever work moves to another thread. So a run keeps its caller in its config,
and a call that has lost its caller is refused rather than made as the default user, whom all would share.
"""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from types import FrameType
from typing import TYPE_CHECKING

from ..errors import ConfigurationError

if TYPE_CHECKING:  # pytest imports this module in every suite, and that one imports azure-core.
    from .endpoint import Endpoint

# LangGraph hands a key with this start on to subgraphs and nodes, and keeps it out of streams and metadata.
RUN_KEY = "__pregel_foundry_run"


@dataclass(frozen=True, slots=True)
class Caller:
    """A caller is a hosted request, a user, both or neither."""

    call_id: str | None = None
    user_id: str | None = None  # Hosted storage honours this for trusted callers only.

    @property
    def headers(self) -> dict[str, str]:
        """The headers that name it."""
        named = {"x-agent-foundry-call-id": self.call_id, "x-ms-user-id": self.user_id}
        return {name: value for name, value in named.items() if value}


DEFAULT_USER = Caller()


@dataclass(frozen=True, eq=False)
class _Block:
    caller: Caller
    is_in_node: bool
    generator: FrameType | None  # The frame of the generator that opened it, if one did.


_BLOCKS: ContextVar[tuple[_Block, ...]] = ContextVar("acting_as", default=())
# These name a user, and are open anywhere in the process. A generator can lose its block at its first yield,
# before any call has been made in it.
_OPEN_BLOCKS: set[_Block] = set()


class Callers:
    """Says who is calling one saver or store, and refuses a call that should have named a user."""

    def __init__(self, *, require_user: bool | None, user_isolation: bool) -> None:
        if require_user not in (None, True, False):
            raise ConfigurationError("require_user must be True, False or None.")
        self._require_user = require_user
        self._user_isolation = user_isolation
        self._is_in_hosted_agent = bool(os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT"))
        # A test's fixtures give a saver another endpoint, and what one test did must not bind the next.
        self._has_users_at: Endpoint | None = None

    def current(self, endpoint: "Endpoint", *, run: Caller | None = None, is_midway: bool = False) -> Caller:
        """Return the caller of a call that is made now.

        Args:
            endpoint: Where the call goes.
            run: The caller of the run whose config the call was given.
            is_midway: The call goes on with a run whose caller is unknown, so no setting excuses it.
        """
        caller = _named_caller(run or _caller_of_node())
        if caller is None and self._needs_user(endpoint, is_midway):
            raise ConfigurationError(
                "This call names no user, so it would read and write as the default user, whom all callers "
                "share. Make it in an acting_as() block, or while serving a request that has a call id. "
                "Work on another thread keeps its user if it runs in contextvars.copy_context(), or if it is "
                "a graph that is given its node's config. In a generator, begin the run before the block's "
                "first yield. To allow the default user, pass require_user=False."
            )
        if caller and caller != DEFAULT_USER:
            self._has_users_at = endpoint
        return caller or DEFAULT_USER

    def _needs_user(self, endpoint: "Endpoint", is_midway: bool) -> bool:
        has_users = self._user_isolation and (self._has_users_at is endpoint or bool(_OPEN_BLOCKS))
        if self._require_user is not None:
            return self._require_user or (is_midway and has_users)
        is_hosted = self._is_in_hosted_agent and not endpoint.is_in_process
        return has_users or (self._user_isolation and is_hosted)


def _named_caller(run: Caller | None) -> Caller | None:
    blocks = _BLOCKS.get()
    # A block around the run may be another user's by now: generators share their consumer's context.
    if blocks and (run is None or blocks[-1].is_in_node):
        return _innermost(blocks).caller
    if run:
        return None if run == DEFAULT_USER else run
    # Only a program that has imported the agent host's SDK can be serving one of its requests.
    request_context = getattr(sys.modules.get("azure.ai.agentserver.core"), "get_request_context", None)
    call_id = request_context().call_id if request_context else None
    return Caller(call_id) if call_id else None


def _innermost(blocks: tuple[_Block, ...]) -> _Block:
    """Generators that take turns share one context, so the last block may be one that is suspended."""
    if len(blocks) == 1 or blocks[-1].generator is None:
        return blocks[-1]
    running = set(_frames())
    return next((block for block in reversed(blocks) if block.generator in running), blocks[-1])


def _opening_generator() -> FrameType | None:
    """Find the frame whose `with` is being entered, past `contextlib`'s helpers, if it can yield."""
    for frame, outer in pairwise(_frames()):
        modules = {frame.f_globals.get("__name__"), outer.f_globals.get("__name__")}
        if contextlib.__name__ not in modules and frame.f_globals is not globals():
            can_yield = frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
            return frame if can_yield else None
    return None


def _frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]


def _caller_of_node() -> Caller | None:
    """Return the caller of the run whose node is making this call."""
    node_config = getattr(
        sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None
    )
    config = node_config.get() if node_config else None
    run = (config or {}).get("configurable", {}).get(RUN_KEY)
    return run.caller if run else None


def acting_as(*, user_id: str | None = None, call_id: str | None = None) -> AbstractContextManager[None]:
    """Make the calls inside a `with` block for this user, or for the user behind this call id.

    It works in sync and async code alike, and holds in the current thread or task and the tasks that it
    starts. A run that begins in the block is that user's to its end. An inner block replaces an outer one,
    and either replaces the request that a host is serving.

    Args:
        user_id: Sent as `x-ms-user-id`, which hosted storage honours for trusted callers only.
        call_id: The call id of a hosted request, sent as `x-agent-foundry-call-id`.

    Raises:
        ConfigurationError: Neither is given, or one cannot be sent as a header.
    """
    if user_id is None and call_id is None:
        raise ConfigurationError("acting_as needs a user_id or a call_id.")
    for name, value in (("user_id", user_id), ("call_id", call_id)):
        if value is not None and not is_header_value(value):
            raise ConfigurationError(
                f"{name} is sent as a header, so it must be a string that is not empty, "
                "with no control characters and no space at either end."
            )
    return calling_as(Caller(call_id, user_id))


def is_header_value(value: object) -> bool:
    """Tell whether a header would carry this text unchanged."""
    return isinstance(value, str) and value != "" and value.isprintable() and value == value.strip()


@contextmanager
def calling_as(caller: Caller) -> Iterator[None]:
    """Make the calls in a block for this caller, which is not checked."""
    block = _Block(caller, is_in_node=_caller_of_node() is not None, generator=_opening_generator())
    _BLOCKS.set((*_BLOCKS.get(), block))
    if caller != DEFAULT_USER:
        _OPEN_BLOCKS.add(block)
    try:
        yield
    finally:
        _OPEN_BLOCKS.discard(block)
        # A generator may leave its block in another context, or out of turn, where a reset would go wrong.
        _BLOCKS.set(tuple(other for other in _BLOCKS.get() if other is not block))
