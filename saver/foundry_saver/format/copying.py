"""Copies a graph's state, so that a later change in place does not reach the copy.

`copy.deepcopy` is several times slower, and fails on a lock or a client. This copies the kinds of value that
LangGraph's serializer can store, however nested, and shares any other object.
"""

import dataclasses
from collections import deque
from collections.abc import Callable
from copy import copy
from enum import Enum
from functools import lru_cache, partial
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

Copies = dict[int, Any]  # By the ID of each original, which ends a cycle.

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))


def copied(value: Any, copies: Copies) -> Any:
    """Return a copy of a value. `copies` starts empty."""
    if id(value) in copies:
        return copies[id(value)]
    kind: type = type(value)
    return _copier(kind)(value, copies)


@lru_cache(256)
def _copier(kind: type) -> Callable[[Any, Copies], Any]:
    if issubclass(kind, Enum):  # A member may be a tuple or a dataclass too.
        return _shared
    if issubclass(kind, BaseModel):
        return _model
    if issubclass(kind, dict):
        return _dict
    if issubclass(kind, list | deque):
        return _list
    if kind is tuple:
        return partial(_tuple, tuple)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return partial(_tuple, kind._make)
    if dataclasses.is_dataclass(kind):
        return partial(_object, [field.name for field in dataclasses.fields(kind)])
    if issubclass(kind, Send):
        return partial(_object, ["arg"])
    if issubclass(kind, set | bytearray) or hasattr(kind, "__array_interface__"):
        return _shallow
    return _shared


def _shared(value: Any, copies: Copies) -> Any:
    return value


def _shallow(value: Any, copies: Copies) -> Any:
    own = copies[id(value)] = copy(value)
    return own


def _model(model: BaseModel, copies: Copies) -> Any:
    own = _shallow(model, copies)
    _copy_values(own.__dict__, copies)
    if own.__pydantic_extra__:
        _copy_values(own.__pydantic_extra__, copies)
    return own


def _dict(mapping: dict[Any, Any], copies: Copies) -> Any:
    own = _shallow(mapping, copies)
    _copy_values(own, copies)
    return own


def _copy_values(own: dict[Any, Any], copies: Copies) -> None:
    for key, value in own.items():
        kind = type(value)
        if kind in _IMMUTABLE:
            continue
        is_empty = (kind is dict or kind is list) and not value  # Every message has several.
        own[key] = kind() if is_empty else copied(value, copies)


def _list(values: list[Any], copies: Copies) -> Any:
    own = _shallow(values, copies)
    for index, value in enumerate(values):
        if type(value) not in _IMMUTABLE:
            own[index] = copied(value, copies)
    return own


def _tuple(make: Callable[[list[Any]], Any], values: tuple[Any, ...], copies: Copies) -> Any:
    return make([copied(value, copies) for value in values])


def _object(names: list[str], original: Any, copies: Copies) -> Any:
    own = _shallow(original, copies)
    for name in names:
        if hasattr(original, name):  # A field with `init=False` may not be set yet.
            object.__setattr__(own, name, copied(getattr(original, name), copies))  # It may be frozen.
    return own
