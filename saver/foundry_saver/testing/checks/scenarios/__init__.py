"""A scenario is a public async function in one of these modules. Its docstring is its claim."""

import inspect
from collections.abc import Awaitable, Callable
from types import ModuleType

from ..harness import Harness
from . import expiry, limits, maintenance, ordering, outages, resuming, store, users, writes

Scenario = Callable[[Harness], Awaitable[None]]


def _scenarios_in(*modules: ModuleType) -> dict[str, Scenario]:
    scenarios: dict[str, Scenario] = {}
    for module in modules:
        for name, member in vars(module).items():
            is_own = inspect.iscoroutinefunction(member) and member.__module__ == module.__name__
            if is_own and not name.startswith("_"):
                scenarios[name.replace("_", "-")] = member
    return scenarios


SCENARIOS = _scenarios_in(ordering, writes, resuming, limits, outages, expiry, users, maintenance, store)
