"""Defines the `foundry_agent` fixture.

Every suite in the environment loads this module. So it imports nothing heavy, and uses only what old
versions of pytest and pluggy have too.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..emulator import Emulator
    from ..server.scripted.messages import ModelFunction
    from .tested import Agent

_AGENTS: dict[pytest.Item, list[Agent]] = {}


@pytest.fixture
def foundry_agent(
    foundry_emulator: Emulator, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Agent]]:
    """Give a function that starts the file you deploy, behind a gateway, on `foundry_emulator`.

    Call it as `foundry_agent("main.py", model=function, env={...}, cwd=folder)`. In place of the file, a list
    is a whole command. It returns once the agent is ready, and the agent is killed after the test.
    """
    from .tested import Agent

    def start(
        file: str | os.PathLike[str] | Sequence[str],
        *,
        model: ModelFunction | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Agent:
        folder = tmp_path_factory.mktemp("foundry_agent")
        agent = Agent(foundry_emulator, file, folder, model=model, env=env or {}, cwd=cwd)
        stack.callback(agent.close)
        _AGENTS.setdefault(request.node, []).append(agent)
        agent.start()
        return agent

    with ExitStack() as stack:
        stack.callback(_AGENTS.pop, request.node, None)
        yield start


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Add what the test's agents printed to the report of a failure."""
    report = (yield).get_result()
    if report.failed:
        for agent in _AGENTS.get(item, []):
            report.sections.append(("foundry agent output", agent.output))
