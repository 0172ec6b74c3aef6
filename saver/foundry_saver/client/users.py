"""Finds out whether the service keeps named users apart.

It honours `x-ms-user-id` only from a trusted identity. From any other it ignores the header without a word,
so that every user would read, and erase, the identity's own items. Only an experiment can tell: one made-up
user has an item, which another must not see. The item stays, so that later checks need only read.
"""

from dataclasses import replace

from ..errors import ConfigurationError, StoreUnavailableError
from .api import Client, NoSuchStore
from .endpoint import NEVER_EXPIRES

STORE = "foundry-saver:user-check"  # With no slash, it is no thread's under any prefix.
KEY = "marker"
OWNER, STRANGER = "foundry-saver-check-owner", "foundry-saver-check-stranger"


async def require_users_apart(client: Client) -> None:
    """Raise if the caller names a user, and the service would ignore the name."""
    connection = client.connection
    if not client.caller.user_id or connection.keeps_users_apart:
        return
    async with connection.checking_users:
        if not connection.keeps_users_apart:
            connection.keeps_users_apart = await _is_hidden_from_stranger(client)
    if not connection.keeps_users_apart:
        raise ConfigurationError(
            "State Store ignores the user id that this call names, so all users would share their data. "
            "It honours one only from a trusted service or managed identity, at the project's address. "
            "Use such an identity, or name the user by a call id."
        )


async def _is_hidden_from_stranger(client: Client) -> bool:
    owner = Client(client.connection, replace(client.caller, user_id=OWNER))
    stranger = Client(client.connection, replace(client.caller, user_id=STRANGER))
    if await owner.get_item(STORE, KEY) is None:
        await _leave_marker(owner)
    # This comes second. Side by side, it could miss a marker that another process is just writing.
    return await stranger.get_item(STORE, KEY) is None


async def _leave_marker(owner: Client) -> None:
    await owner.create_store(
        {
            "name": STORE,
            "user_isolation": True,
            "item_ttl_seconds": NEVER_EXPIRES,
            "description": "Shows whether named users are kept apart. It holds no data, and may be deleted.",
        }
    )
    try:
        await owner.create_item(STORE, KEY, {}, {})
    except NoSuchStore:
        raise StoreUnavailableError(f"The store {STORE} was deleted as it was made. Try again.") from None
