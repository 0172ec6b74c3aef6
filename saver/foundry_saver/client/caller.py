"""Each request names its caller in headers, and State Store keeps each user's items apart."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..errors import ConfigurationError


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


_ACTING_AS: ContextVar[Caller | None] = ContextVar("acting_as", default=None)


def current_caller(require_user: bool = False) -> Caller:
    """Return the caller that `acting_as` names, or else that of the request that a host is serving."""
    if caller := _ACTING_AS.get():
        return caller
    # Only a program that has imported the agent host's SDK can be serving one of its requests.
    request_context = getattr(sys.modules.get("azure.ai.agentserver.core"), "get_request_context", None)
    call_id = request_context().call_id if request_context else None
    if require_user and not call_id:
        raise ConfigurationError(
            "This call names no user, and require_user is set. Make it in an acting_as() block, or while "
            "serving a request that has a call id. Work that is handed to another thread keeps its user "
            "only if it runs in contextvars.copy_context()."
        )
    return Caller(call_id)


def acting_as(*, user_id: str | None = None, call_id: str | None = None) -> AbstractContextManager[None]:
    """Make the calls inside a `with` block for this user, or for the user behind this call id.

    It works in sync and async code alike, and holds only in the current thread or task and the tasks that
    it starts. An inner block replaces an outer one, and either replaces the request that a host is serving.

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
    token = _ACTING_AS.set(caller)
    try:
        yield
    finally:
        _ACTING_AS.reset(token)
