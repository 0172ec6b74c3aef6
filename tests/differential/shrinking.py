"""Finds the smallest case that still fails in the same way."""

import dataclasses

from .cases import Value
from .play import Violation, play


def violation_of(case, subject):
    try:
        play(case, subject)
    except Violation as violation:
        return violation
    return None


def shrink(case, violation, subject):
    """Return a case from which nothing can be taken, and its violation."""
    tried = set()
    while True:
        for smaller in _simpler(case):
            if smaller not in tried:
                tried.add(smaller)
                if (found := violation_of(smaller, subject)) and found.kind == violation.kind:
                    case, violation = smaller, found
                    break
        else:
            return case, violation


def _simpler(value):
    """Yield each value that has one part fewer, or one field nearer to its default."""
    if isinstance(value, tuple):
        for index in reversed(range(len(value))) if len(value) > 1 else ():
            yield (*value[:index], *value[index + 1 :])
        for index, part in enumerate(value):
            yield from ((*value[:index], each, *value[index + 1 :]) for each in _simpler(part))
    elif isinstance(value, Value):
        for field in sorted(dataclasses.fields(value), key=lambda field: field.name != "actions"):
            own = getattr(value, field.name)
            default = [field.default] if field.default not in (own, dataclasses.MISSING) else []
            for each in [*default, *_simpler(own)]:
                yield dataclasses.replace(value, **{field.name: each})
