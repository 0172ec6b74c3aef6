"""Filters select values, and conditions select namespaces. Both follow `InMemoryStore`."""

import json
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from langgraph.store.base import MatchCondition

from ..errors import ConfigurationError
from ..format.memories import Labels, to_json

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def value_test(fields: Mapping[str, Any]) -> Test:
    """Build a filter's test. The filter is converted as values are, so that a UUID finds its text."""
    if not isinstance(fields, Mapping):
        raise ConfigurationError(f"A filter must be a dict, not {type(fields).__name__}.")
    return _fields_test(json.loads(to_json(dict(fields), "A filter")))


def namespace_matches(condition: MatchCondition, namespace: Labels) -> bool:
    """Tell whether a namespace starts or ends as a condition asks. `*` stands for any label."""
    step = {"prefix": 1, "suffix": -1}[condition.match_type]
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(wanted in ("*", label) for wanted, label in pairs)


def fixed_start(conditions: tuple[MatchCondition, ...]) -> Labels:
    """Return the longest prefix that every match must have."""
    paths = [(*condition.path, "*") for condition in conditions if condition.match_type == "prefix"]
    return max((path[: path.index("*")] for path in paths), key=len, default=())


def _fields_test(fields: dict[str, Any]) -> Test:
    tests = {path: _test(wanted) for path, wanted in fields.items()}

    def all_match(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        return all(test(next(_at(value, path), None)) for path, test in tests.items())

    return all_match


def _at(value: Any, path: str) -> Iterator[Any]:
    """Yield what a dotted path may name. A key that is spelled like the whole path comes first."""
    if not isinstance(value, dict):
        return
    if path in value:
        yield value[path]
    if "." in path:
        for key in value:
            if path.startswith(f"{key}."):
                yield from _at(value[key], path.removeprefix(f"{key}."))


def _test(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if not any(name.startswith("$") for name in wanted):
            return _fields_test(wanted)
        tests = [_comparison(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list):
        tests = list(map(_test, wanted))
        return lambda value: (
            isinstance(value, list) and len(value) == len(tests) and all(map(operator.call, tests, value))
        )
    return partial(operator.eq, wanted)


def _comparison(name: str, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        return partial(operator.eq if name == "$eq" else operator.ne, operand)
    if name not in _ORDERINGS:
        raise ConfigurationError(
            f"Unknown filter operator {name!r}. Use $eq, $ne, $gt, $gte, $lt or $lte, and no field beside it."
        )
    if not isinstance(operand, int | float | str):
        raise ConfigurationError(f"{name} compares with a number or a string, not {type(operand).__name__}.")

    def test(value: Any) -> bool:
        try:
            return bool(_ORDERINGS[name](_number(value), _number(operand)))
        except (TypeError, ValueError):  # InMemoryStore raises here.
            return type(value) is type(operand) and bool(_ORDERINGS[name](value, operand))

    return test


def _number(value: Any) -> float:
    """Keep whole numbers whole, since a float cannot tell large ones apart."""
    if isinstance(value, int | float):
        return value
    try:
        return int(value)
    except ValueError:
        return float(value)
