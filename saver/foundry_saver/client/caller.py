"""Whose request this is. The store partitions items by the user behind these headers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    call_id: str | None = None
    user_id: str | None = None  # honoured for trusted callers only

    @property
    def headers(self) -> dict[str, str]:
        named = {"x-agent-foundry-call-id": self.call_id, "x-ms-user-id": self.user_id}
        return {name: value for name, value in named.items() if value}


_ACTING_AS: ContextVar[Caller | None] = ContextVar("acting_as", default=None)


def current_caller() -> Caller:
    if caller := _ACTING_AS.get():
        return caller
    # Only a program that has imported the agent host's SDK can be serving one of its requests.
    request_context = getattr(sys.modules.get("azure.ai.agentserver.core"), "get_request_context", None)
    return Caller(request_context().call_id if request_context else None)


@contextmanager
def acting_as(caller: Caller) -> Iterator[None]:
    """Name the caller where there is no agent host, as the commands do."""
    token = _ACTING_AS.set(caller)
    try:
        yield
    finally:
        _ACTING_AS.reset(token)
