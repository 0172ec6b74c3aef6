"""A pytest plugin that gives LangGraph's tests this saver and store in place of its in-memory ones."""

import sys
from contextlib import closing, contextmanager
from functools import partial

import pytest

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver, FoundryStore

# These are LangGraph's fixtures, each with the parameter that is taken over.
REPLACED = {
    "sync_checkpointer": "memory",
    "async_checkpointer": "memory",
    "sync_store": "in_memory",
    "async_store": "in_memory",
}
FAIL_ON_ANY_SAVER = {
    "test_pregel_async.py::test_imp_exception": "It does not expect langchain-core's on_chain_error event."
}


@contextmanager
def on_an_emulator(kind):
    with closing(Emulator()) as emulator, kind(transport=emulator.transport()) as opened:
        yield opened


def applies(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    used = given.keys() & REPLACED.keys()
    return bool(used) and all(given[name] == REPLACED[name] for name in used)


def pytest_collection_modifyitems(items):
    # In this process, `tests` is LangGraph's package.
    fixtures = vars(sys.modules["tests.conftest"])
    for name, kind in (("_checkpointer_memory", FoundryCheckpointSaver), ("_store_memory", FoundryStore)):
        assert name in fixtures, f"LangGraph's conftest.py no longer has {name}, so nothing would be tested."
        fixtures[name] = partial(on_an_emulator, kind)
    items[:] = filter(applies, items)
    for item in items:
        if reason := FAIL_ON_ANY_SAVER.get(f"{item.path.name}::{item.originalname}"):
            item.add_marker(pytest.mark.xfail(reason=reason))
