"""Sends the Azure SDK's State Store client to an emulator. Only this module knows the SDK's private names.

Unless it is hosted, `FoundryStateStore` ignores its endpoint and keeps JSON files, and it has no setting that
changes that. So three of its attributes are overridden on the class, which also reaches existing clients.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch
from weakref import WeakSet

from ..base import BaseEmulator

# These were given an endpoint or a transport, which the SDK honoured.
_DIRECTED_CLIENTS: WeakSet[object] = WeakSet()


@contextmanager
def redirect_sdk(emulator: BaseEmulator) -> Iterator[None]:
    """Within a `with` block, let the Azure SDK's `FoundryStateStore` clients talk to this emulator.

    That covers langchain-azure-ai's saver, in every thread of the process. A hosted client that is made with
    an `endpoint` or a `transport` keeps it. If the SDK is not installed, this does nothing.
    """
    with ExitStack() as patches:
        for patcher in _patchers(emulator):
            patches.enter_context(patcher)
        yield


def _patchers(emulator: BaseEmulator) -> list[Any]:
    try:
        from azure.ai.agentserver.core import storage
    except ImportError:
        return []

    client_type = storage.FoundryStateStore
    original_init = client_type.__init__

    def init(client: Any, name: str, credential: Any = None, endpoint: Any = None, **options: Any) -> None:
        if os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT") and (endpoint or "transport" in options):
            _DIRECTED_CLIENTS.add(client)
        original_init(client, name, credential, endpoint, **options)

    @cache  # It is made on first use, since the SDK logs warnings that would puzzle those who never call it.
    def stand_in() -> object:
        endpoint = storage.FoundryStorageEndpoint.from_endpoint(emulator.endpoint)
        return storage.FoundryStorageClient(emulator.credential, endpoint, transport=emulator.transport())

    patchers: list[Any] = [patch.object(client_type, "__init__", init)]
    for name in ("_local_backend", "_endpoint", "_client"):
        patchers.append(patch.object(client_type, name, _override(name, stand_in), create=True))
    return patchers


def _override(name: str, stand_in: Callable[[], object]) -> property:
    """Return a property that gives the stand-in's attribute, and keeps a client's own for afterwards."""

    def get(client: object) -> object:
        source = client if client in _DIRECTED_CLIENTS else stand_in()
        return vars(source).get(name)  # The stand-in has no local backend, and so gives None for that.

    def keep(client: object, own_value: object) -> None:
        vars(client)[name] = own_value

    return property(get, keep)
