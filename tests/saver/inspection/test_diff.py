"""A change is shown even where the value cannot be decoded."""

from types import SimpleNamespace

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from foundry_saver import FoundryCheckpointSaver
from tests.inspector.threads import save
from tests.saver.stored_threads import report


def test_two_unknown_values_of_one_length_differ():
    serde = SimpleNamespace(
        dumps_typed=lambda value: ("msgpack", ormsgpack.packb(value)),
        loads_typed=JsonPlusSerializer().loads_typed,
    )
    with FoundryCheckpointSaver(serde=serde) as saver:
        for step, data in enumerate([b"yes", b"not"]):
            save(saver, step, verdict=ormsgpack.Ext(99, data), order=ormsgpack.Ext(99, b"one"))
    changes = report("show", "t", "--diff")["changes"]
    assert [(each["kind"], each["path"]) for each in changes] == [("changed", ["verdict"])]
