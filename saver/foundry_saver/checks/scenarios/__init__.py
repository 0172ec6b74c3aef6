"""A scenario is a public async function in one of these modules. Its docstring is its claim."""

import inspect
from collections.abc import Awaitable, Callable

from ..harness import Harness
from . import expiry, limits, maintenance, memories, ordering, outages, resuming, users, writes

Scenario = Callable[[Harness], Awaitable[None]]

SCENARIOS: dict[str, Scenario] = {
    name.replace("_", "-"): function
    for module in (ordering, writes, resuming, limits, outages, expiry, users, maintenance, memories)
    for name, function in vars(module).items()
    if inspect.iscoroutinefunction(function) and function.__module__ == module.__name__ and name[0] != "_"
}
