"""Copies a graph's state, so that a later change in place does not reach the copy.

This copies the kinds of value that LangGraph's serializer can store, however nested, and shares any other
object. `copy.deepcopy` is several times slower, and fails on a lock or a client. Even `copy.copy` will not
do: it fills a subclass of `list` or `dict` through that class's own methods, which may change the items.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import copy
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

Copies = dict[int, Any]  # By the ID of each original, which ends a cycle.

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))
_CONTAINERS = (dict, OrderedDict, defaultdict, list, deque, set, bytearray, tuple)


def copied(value: Any, copies: Copies) -> Any:
    """Return a copy of a value, or the value itself if it has none. `copies` starts empty."""
    if id(value) in copies:
        return copies[id(value)]
    copies[-id(value)] = value  # Keep it alive, or a later object could get its ID, and so its copy.
    kind: type = type(value)
    try:
        return _copier(kind)(value, copies)
    except Exception:  # This runs for every saver, so a value that is too deep or odd must not fail a run.
        copies[id(value)] = value
        return value


@lru_cache(256)
def _copier(kind: Any) -> Callable[[Any, Copies], Any]:
    if kind is dict:
        return _dict
    if kind is list:
        return _list
    if issubclass(kind, Enum) or hasattr(kind, "__del__"):  # A copy would release what the original holds.
        return _shared
    if issubclass(kind, BaseModel):
        return _model
    if hasattr(kind, "__array_interface__"):
        return _array
    if issubclass(kind, _CONTAINERS):
        return partial(_instance, next(base for base in kind.__mro__ if base in _CONTAINERS))
    # The serializer takes whatever has a method `dict` for a model of pydantic 1.
    if is_dataclass(kind) or issubclass(kind, Send) or hasattr(kind, "dict"):
        return partial(_instance, object)
    return _shared


def _shared(value: Any, copies: Copies) -> Any:
    return value


def _array(array: Any, copies: Copies) -> Any:
    return copy(array)


def _dict(original: dict[Any, Any], copies: Copies) -> Any:
    own = copies[id(original)] = original.copy()
    _copy_values(own, copies)
    return own


def _list(original: list[Any], copies: Copies) -> Any:
    own = copies[id(original)] = original.copy()
    for index, value in enumerate(own):
        if type(value) not in _IMMUTABLE:
            own[index] = copied(value, copies)
    return own


def _model(original: BaseModel, copies: Copies) -> Any:
    own = copies[id(original)] = original.__copy__()
    if own is not original:
        for values in (own.__dict__, own.__pydantic_extra__, own.__pydantic_private__):
            if values:
                _copy_values(values, copies)
    return own


def _copy_values(own: dict[Any, Any], copies: Copies) -> None:
    for key, value in own.items():
        kind = type(value)
        if kind in _IMMUTABLE:
            continue
        is_empty = (kind is dict or kind is list) and not value  # Every message has several.
        own[key] = kind() if is_empty else copied(value, copies)


def _instance(base: Any, original: Any, copies: Copies) -> Any:
    """Copy an object by the methods of `base`, the built-in class that it derives from."""
    if base is tuple:
        own = tuple.__new__(type(original), [copied(value, copies) for value in tuple.__iter__(original)])
        copies[id(original)] = own
    else:
        own = copies[id(original)] = base.__new__(type(original))
        _copy_items(base, original, own, copies)
    _copy_attributes(original, own, copies)
    return own


def _copy_items(base: Any, original: Any, own: Any, copies: Copies) -> None:
    if base is defaultdict:
        defaultdict.__init__(own, original.default_factory)
    if issubclass(base, dict):
        for key, value in base.items(original):
            base.__setitem__(own, key, copied(value, copies))
    elif base is deque:
        deque.__init__(own, [copied(value, copies) for value in deque.__iter__(original)], original.maxlen)
    elif base is list:
        list.extend(own, [copied(value, copies) for value in list.__iter__(original)])
    elif base is not object:
        base.__init__(own, original)


def _copy_attributes(original: Any, own: Any, copies: Copies) -> None:
    state: Any = object.__getstate__(original)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(own).update(attributes)
        _copy_values(vars(own), copies)
    for name, value in slots.items():
        object.__setattr__(own, name, copied(value, copies))  # It may be frozen.
