"""Draws a rule's random numbers, so that one seed hits the same steps of a graph in every run.

A draw cannot follow from the order of arrival, which varies when requests are concurrent. Nor can it follow
from a request's key, which holds IDs that are new in each run. So it follows from the request's *shape*: what
is left of the request when its IDs and hashes are blanked out. A checkpoint's shape has its step, and a
pending write's has its node. Only requests of one shape are told apart by the order in which they first came.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from cachetools import LRUCache

from ..seed import digest, fraction, without_ids
from ..service.calls import Call
from ..service.state_store.calls import StoreCall

REMEMBERED_REQUESTS = 100_000
# These say where in a graph an item belongs. Its other tags may hold short hashes, which look like no ID.
_TAGS_OF_PLACE = ("kind", "ns", "step")


@dataclass(slots=True)
class _Request:
    shape: str
    rank: int  # It was the first, second or third request of its shape.
    attempts: int = 0


class Chance:
    """The draws of one rule. The caller keeps threads apart."""

    def __init__(self, seed: int, rule: Mapping[str, object]) -> None:
        self._seed = digest(seed, without_ids(repr(rule)))
        self._requests: LRUCache[str, _Request] = LRUCache(REMEMBERED_REQUESTS)
        self._shape_counts: LRUCache[str, int] = LRUCache(REMEMBERED_REQUESTS)

    def draw(self, call: Call, tags: Mapping[str, str]) -> float:
        """Return a number in [0, 1). A retry gets a new one, or it would fail for ever."""
        identity = digest(call.operation, call.address, sorted(tags.items()), call.cursor)
        if identity not in self._requests:
            shape = _shape_of(call, tags)
            rank = self._shape_counts.get(shape, 0) + 1
            self._shape_counts[shape] = rank
            self._requests[identity] = _Request(shape, rank)
        request = self._requests[identity]
        request.attempts += 1
        return fraction(self._seed, request.shape, request.rank, request.attempts)


def _shape_of(call: Call, tags: Mapping[str, str]) -> str:
    if call.operation != "list_keys":
        tags = {name: value for name, value in tags.items() if name in _TAGS_OF_PLACE}
    fields = (call.operation, call.store, call.user, call.key, sorted(tags.items()), call.cursor)
    return digest(without_ids(repr(fields)), _node_of(call))


def _node_of(call: Call) -> object:
    """Return the node that made a LangGraph pending write. Its key and tags name only the task's ID."""
    if isinstance(call, StoreCall) and '"task_path"' in call.value_json:
        value = json.loads(call.value_json, parse_int=str)  # Python refuses to convert a very long integer.
        return value.get("task_path")
    return None
