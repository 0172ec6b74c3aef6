"""Finds the user for whom a request is made."""

import re
import secrets
from collections.abc import Mapping

from .calls import DEFAULT_USER, header

CALL_ID = "x-agent-foundry-call-id"
STORAGE_USER = "x-ms-user-id"  # A trusted caller names its user to storage in this header.
USER_IDENTITY = "x-ms-user-identity"  # A caller names its user to the front door in this header.

_OWN_CALL_ID = re.compile(r"emulator-(?P<user>(?:[0-9a-f]{2})+)-[0-9a-f]{16}(?P<front_door>-front)?")


def new_call_id(user: str, *, front_door: bool = False) -> str:
    """Make a call id that holds its user, so that it takes no memory and outlives a reset or a restart."""
    return f"emulator-{user.encode().hex()}-{secrets.token_hex(8)}{'-front' if front_door else ''}"


def came_through_front_door(call_id: str) -> bool:
    """Tell whether the gateway made this call id for one of the platform's routes."""
    own = _OWN_CALL_ID.fullmatch(call_id)
    return bool(own and own["front_door"])


def user_of_call(call_id: str, users: Mapping[str, str]) -> str | None:
    """Return the user of a call id that the gateway made, or that `users` maps to one."""
    if call_id in users:
        return users[call_id]
    own = _OWN_CALL_ID.fullmatch(call_id)
    return bytes.fromhex(own["user"]).decode(errors="replace") if own else None


def user_of(headers: Mapping[str, str], users: Mapping[str, str], named_in: str = STORAGE_USER) -> str:
    """Return the user that the header `named_in` names, or else the call id's, or else the default one."""
    named = header(headers, named_in)
    return named or user_of_call(headers.get(CALL_ID, ""), users) or DEFAULT_USER
