"""Loads the saver that is to be checked, and deals with how other savers differ from ours."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import packages_distributions
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ...client.caller import Caller, calling_as
from ...errors import ConfigurationError

AnySaver = BaseCheckpointSaver[Any]
SaverType = Callable[..., AnySaver]

AZURE_SDK = "azure.ai.agentserver.core"


def load(name: str) -> SaverType:
    """Import `module:Class`, or raise a `ConfigurationError` that says why it cannot be checked."""
    if "" not in sys.path:
        sys.path.append("")  # A user's own saver is likely to be in the current folder.
    try:
        saver_type: SaverType = pkgutil.resolve_name(name)
        signature = inspect.signature(saver_type)
        signature.bind(credential=None, endpoint=None, store_name_prefix="", item_ttl_seconds=1)
    except Exception as error:
        raise ConfigurationError(
            f"--saver {name} does not name a class with FoundryCheckpointSaver's constructor: {error}"
        ) from None
    if not (isinstance(saver_type, type) and issubclass(saver_type, BaseCheckpointSaver)):
        raise ConfigurationError(f"--saver {name} is not a LangGraph saver class.")
    return saver_type


def takes_transport(saver_type: SaverType) -> bool:
    """Tell whether the saver can be handed an emulator's transport."""
    try:
        inspect.signature(saver_type).bind_partial(transport=None)
    except TypeError:
        return False
    return True


def runs_in_memory(saver_type: SaverType) -> bool:
    """Tell whether the saver can reach an emulator with no socket, as one that loaded the Azure SDK can."""
    return takes_transport(saver_type) or AZURE_SDK in sys.modules


def packages_of(saver_type: SaverType) -> list[str]:
    """Return the packages whose versions bear on the saver's results."""
    top_module = saver_type.__module__.partition(".")[0]
    own = packages_distributions().get(top_module, [])
    sdk = ["azure-ai-agentserver-core"] if AZURE_SDK in sys.modules else []
    return ["langgraph", "langgraph-checkpoint", *own, *sdk]


@contextmanager
def calling_with(call_id: str | None) -> Iterator[None]:
    """Make the calls in a block with this call id. A saver on the Azure SDK asks the SDK who is calling."""
    with calling_as(Caller(call_id)), ExitStack() as undo:
        sdk = sys.modules.get(AZURE_SDK)
        if sdk:
            undo.callback(sdk.set_request_context, sdk.get_request_context())
            sdk.set_request_context(sdk.FoundryAgentRequestContext(call_id=call_id))
        yield
