"""What a saver is given for a checkpoint stays as it was queued, and the run's own objects are left alone."""

import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import _loop
from langgraph.store.base import Item
from langgraph.types import Send
from pydantic import BaseModel, Field, PrivateAttr, RootModel, computed_field, v1

import foundry_saver.saver  # noqa: F401 - Importing it corrects LangGraph.

TIME = datetime(2026, 1, 1, tzinfo=UTC)


def queued(**values):
    return _loop.copy_checkpoint(empty_checkpoint() | {"channel_values": values})["channel_values"]


def stored(value):
    return JsonPlusSerializer().dumps_typed(value)


@dataclass(slots=True, frozen=True)
class Slotted:
    log: list


class Named(NamedTuple):
    log: list


class Open(BaseModel, extra="allow"):
    pass


class Old(v1.BaseModel):
    log: object


class Counted(BaseModel):
    _log: list = PrivateAttr()

    @classmethod
    def of(cls, log):
        own = cls()
        own._log = log
        return own

    @computed_field
    def size(self) -> int:
        return len(self._log)


class Groups(defaultdict):
    def __init__(self, log):
        super().__init__(list, log=log)


class Recent(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        self.move_to_end(key)


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError


class Bounded(deque):
    def __init__(self, log):
        super().__init__([log], maxlen=5)


HOLDERS = {
    "tuple": lambda log: (log,),
    "deque": lambda log: deque([log]),
    "defaultdict": lambda log: defaultdict(list, log=log),
    "slots": Slotted,
    "named tuple": Named,
    "extra field": lambda log: Open(log=log),
    "private attribute": Counted.of,
    "root model": RootModel,
    "pydantic 1": lambda log: Old(log=log),
    "memory": lambda log: Item(value={"log": log}, key="k", namespace=(), created_at=TIME, updated_at=TIME),
    "send": lambda log: Send("work", log),
    "own constructor": Groups,
    "own deque": Bounded,
    "own order": lambda log: Recent(log=log, other=[]),
    "read only": lambda log: ReadOnly(log=log),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_later_change_does_not_reach_what_is_stored(holder):
    value = HOLDERS[holder](log := ["a"])
    before = stored(value)
    own = queued(value=value)["value"]
    log.append("b")
    assert stored(value) != before
    assert (type(own), stored(own)) == (type(value), before)


@pytest.mark.parametrize(
    "value", [defaultdict(list, a=[1]), deque([1], 3), Counter("aab"), {1}, bytearray(b"a")]
)
def test_a_serde_that_keeps_types_gets_the_same_container(value):
    own = queued(value=value)["value"]
    assert own is not value
    assert repr(pickle.loads(pickle.dumps(own))) == repr(value)


def test_an_array_that_a_reducer_adds_to_is_copied():
    total = numpy.zeros(2)
    own = queued(total=total)
    total += 1
    assert own["total"].tolist() == [0, 0]


def test_no_method_of_a_subclass_changes_the_copy_or_the_original():
    class Unique(list):
        def __init__(self):
            self.seen = set()

        def append(self, value):
            if value not in self.seen:
                self.seen.add(value)
                super().append(value)

    class Tracked(dict):
        def __init__(self):
            self.changes = []

        def __setitem__(self, key, value):
            self.changes.append(key)
            self.setdefault(key, []).append(value)

    unique, tracked = Unique(), Tracked()
    unique.append(1)
    tracked["x"] = 1
    assert queued(unique=unique, tracked=tracked) == {"unique": [1], "tracked": {"x": [1]}}
    assert (tracked, tracked.changes) == ({"x": [1]}, ["x"])


def test_no_copy_closes_what_its_original_holds():
    closed = []

    @dataclass
    class Handle:
        name: str

        def __del__(self):
            closed.append(self.name)

    handle = Handle("file")
    queued(handle=handle)
    assert closed == []


def test_a_value_that_cannot_be_copied_leaves_the_others_protected():
    deep = []
    for _ in range(5000):
        deep = [deep]
    own = queued(deep=deep, log=(log := ["a"]))
    log.append("b")
    assert own["log"] == ["a"]


def test_a_tree_whose_children_name_their_parent_is_copied_once():
    copies = []

    class Task(BaseModel):
        children: list = []
        parent: object = Field(None, exclude=True, repr=False)

        def __copy__(self):
            copies.append(self)
            assert len(copies) < 1000
            return super().__copy__()

    root = Task()
    root.children = [Task(parent=root) for _ in range(8)]
    own = queued(plan=root)["plan"]
    assert own is not root
    assert all(child.parent is own for child in own.children)
    assert len(copies) == 9


def test_models_that_copy_their_own_fields_are_not_mixed_up():
    class Cart(BaseModel):
        items: object

        def __copy__(self):
            return Cart(items=self.items.copy())

    carts = [Cart(items=[number]) for number in range(50)]
    assert queued(carts=carts)["carts"] == carts
