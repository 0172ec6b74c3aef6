"""Finds out who calls the gateway, and makes the headers that tell the agent."""

from aiohttp import web

from ..service.calls import DEFAULT_USER
from ..service.users import CALL_ID, new_call_id
from ..service.wire import bad_request

USER_ID = "x-agent-user-id"
MAX_USER_LENGTH = 256


def user_named_in(request: web.Request, *header_names: str) -> str:
    """Return the user in the first of these headers that has one."""
    for name in header_names:
        user = request.headers.get(name)
        if user:
            # A host reads headers as Latin-1, so in other text it and the emulator would see different users.
            if not (user.isascii() and user.isprintable() and len(user) <= MAX_USER_LENGTH):
                raise bad_request(name, f"must be printable ASCII, of at most {MAX_USER_LENGTH} characters")
            return user
    return DEFAULT_USER


def platform_headers(user: str, *, front_door: bool = False) -> dict[str, str]:
    """Return the headers that the platform adds to each request."""
    return {USER_ID: user, CALL_ID: new_call_id(user, front_door=front_door)}
