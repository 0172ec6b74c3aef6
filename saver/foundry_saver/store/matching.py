"""Which values a filter selects, and which namespaces a condition does. Both follow `InMemoryStore`."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from langgraph.store.base import MatchCondition

from ..errors import ConfigurationError
from ..format.memories import Namespace

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def value_test(fields: Mapping[str, Any]) -> Test:
    """Built before any request, so that a wrong filter is refused even when nothing is stored."""
    tests = {name: _test(wanted) for name, wanted in fields.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(value.get(name)) for name, test in tests.items())
    )


def namespace_matches(condition: MatchCondition, namespace: Namespace) -> bool:
    step = {"prefix": 1, "suffix": -1}[condition.match_type]
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(wanted in ("*", label) for wanted, label in pairs)


def fixed_start(conditions: tuple[MatchCondition, ...]) -> Namespace:
    """The longest prefix that every match must have."""
    paths = [(*each.path, "*") for each in conditions if each.match_type == "prefix"]
    return max((path[: path.index("*")] for path in paths), key=len, default=())


def _test(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if not any(str(name).startswith("$") for name in wanted):
            return value_test(wanted)
        tests = [_comparison(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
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
            return bool(_ORDERINGS[name](float(value), float(operand)))
        except (TypeError, ValueError, OverflowError):  # where InMemoryStore raises
            return type(value) is type(operand) and bool(_ORDERINGS[name](value, operand))

    return test
