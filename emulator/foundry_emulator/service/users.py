"""Which user a request is made for."""

import re
import secrets
from collections.abc import Mapping

from .calls import DEFAULT_USER, header
from .wire import Request

CALL_ID = "x-agent-foundry-call-id"

_OWN_CALL_ID = re.compile(r"emulator-((?:[0-9a-f]{2})+)-[0-9a-f]{16}")


def new_call_id(user: str) -> str:
    """It holds its user, so it takes no memory, and outlives a reset or a restart as a host may need."""
    return f"emulator-{user.encode().hex()}-{secrets.token_hex(8)}"


def user_of_call(call_id: str, users: Mapping[str, str]) -> str | None:
    """`users` maps call ids to the users they stand for."""
    if call_id not in users and (own := _OWN_CALL_ID.fullmatch(call_id)):
        return bytes.fromhex(own[1]).decode(errors="replace")
    return users.get(call_id)


def user_of(request: Request, users: Mapping[str, str]) -> str:
    named = header(request.headers, "x-ms-user-id")
    return named or user_of_call(request.headers.get(CALL_ID, ""), users) or DEFAULT_USER
