"""Validates a fault as a user writes it, in Python, JSON or TOML: its matches, its trigger and its effect."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from ..clock import LATEST
from ..errors import EmulatorError, invalid
from ..profile import read_toml
from ..service.calls import OPERATIONS, SERVICES, STORAGE, WRITES, Call, Operation, Service

Effect = Literal[
    "status",
    "latency",
    "reset",
    "cut_body",
    "lose_reply",
    "outage",
    "vanish",
    "rate_limit",
    "hold",
    "backfill",
    "lag",
]

HOSTED_LATENCY_SECONDS = (0.075, 0.1)  # As reported by users of hosted Foundry.
MAX_SECONDS = 86_400

_ITEM_WRITES: frozenset[Operation] = frozenset({"create_item", "put_item"})
# A forwarded request may do either, so it counts as both a read and a write.
_FORWARDED = SERVICES["models"] | SERVICES["project"]
_GROUPS = {"read": OPERATIONS - WRITES, "write": WRITES | _FORWARDED}
_APPLIES_TO: dict[Effect, frozenset[Operation]] = {
    "vanish": frozenset({"get_item", "list_keys", "get_response"}),
    "backfill": _ITEM_WRITES,
    "lag": _ITEM_WRITES,
}
_MATCHES_BY_DEFAULT: dict[Effect, frozenset[Operation]] = {
    "vanish": frozenset({"get_item"}),
    "lose_reply": _GROUPS["write"],
    "outage": _GROUPS["write"],
    "hold": _GROUPS["write"],
}
_EFFECTS_THAT_TAKE: dict[str, set[Effect]] = {
    "status": {"status", "outage"},
    "retry_after_seconds": {"status", "outage"},
    "after_commit": {"status", "outage"},
    "seconds": {"latency", "lag"},
    "per_second": {"rate_limit"},
    "created_at": {"backfill"},
}
_REQUIRED_PARAMETER: dict[Effect, str] = {
    "status": "status",
    "latency": "seconds",
    "lag": "seconds",
    "rate_limit": "per_second",
    "backfill": "created_at",
}


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, tuple) else value


def _is_duration(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS


class Fault(BaseModel):
    """Holds the fields of a rule, which docs/faults.md describes."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    effect: Effect
    required: bool = True  # The pytest plugin fails a test in which a required rule never fired.

    service: Service | None = None
    operation: Annotated[list[Literal[Operation, "read", "write"]], BeforeValidator(_as_list)] = []
    store: str = "*"
    key: str = "*"
    tags: dict[str, str] = {}

    nth: PositiveInt | None = None
    first: PositiveInt | None = None
    probability: float | None = Field(default=None, ge=0, le=1)

    status: int | None = Field(default=None, ge=400, le=599)
    retry_after_seconds: int | None = Field(default=None, ge=0, le=MAX_SECONDS)
    after_commit: bool | None = None
    seconds: float | tuple[float, float] | None = None
    per_second: PositiveInt | None = None
    created_at: int | None = Field(default=None, ge=0, le=LATEST)

    @classmethod
    def parse(cls, fields: object, subject: str = "Fault rule") -> Self:
        """Validate the fields, or raise an `EmulatorError` that names `subject` and the wrong field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise invalid(subject, error) from None

    @field_validator("seconds", mode="before")
    @classmethod
    def _number_or_range(cls, seconds: object) -> object:
        if seconds is None or _is_duration(seconds):
            return seconds
        if isinstance(seconds, list | tuple) and len(seconds) == 2:
            shortest, longest = seconds
            if _is_duration(shortest) and _is_duration(longest) and shortest <= longest:
                return (shortest, longest)
        raise ValueError(f"must be a number from 0 to {MAX_SECONDS}, or two of them with the lower first")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        triggers = [name for name in ("nth", "first", "probability") if getattr(self, name) is not None]
        if len(triggers) > 1:
            raise ValueError(f"{triggers[1]}: cannot be combined with {triggers[0]}")
        for name, effects in _EFFECTS_THAT_TAKE.items():
            if getattr(self, name) is not None and self.effect not in effects:
                raise ValueError(f"{name}: does not apply to the effect {self.effect!r}")
        required = _REQUIRED_PARAMETER.get(self.effect)
        if required and getattr(self, required) is None:
            raise ValueError(f"{required}: is required by the effect {self.effect!r}")
        if not self.operations:
            possible = " and ".join(sorted(_APPLIES_TO[self.effect]))
            raise ValueError(f"operation: the effect {self.effect!r} applies only to {possible}")
        if self.service and not self.operations & SERVICES[self.service]:
            raise ValueError(f"service: has none of the operations {', '.join(sorted(self.operations))}")
        return self

    @property
    def seconds_range(self) -> tuple[float, float]:
        """The shortest and the longest delay, which are equal unless `seconds` is a range."""
        if isinstance(self.seconds, tuple):
            return self.seconds
        return (self.seconds or 0, self.seconds or 0)

    @property
    def needs_tags(self) -> bool:
        """Whether a read or a delete must look up its item's tags, to match them or to draw by them."""
        return bool(self.tags) or self.probability is not None

    @cached_property
    def operations(self) -> frozenset[Operation]:
        """Return the operations to match. Those outside storage must be named, or their service must be."""
        scope = STORAGE | SERVICES[self.service] if self.service else STORAGE
        chosen: set[str] = set()
        for name in self.operation:
            if name in _GROUPS:
                chosen |= _GROUPS[name] & scope
            else:
                chosen.add(name)
        if not chosen:
            chosen |= _MATCHES_BY_DEFAULT.get(self.effect, OPERATIONS) & scope
        return _APPLIES_TO.get(self.effect, OPERATIONS) & chosen

    @cached_property
    def _covered(self) -> frozenset[Operation]:
        if self.service:
            return SERVICES[self.service]
        covered: frozenset[Operation] = frozenset()
        for operations in (STORAGE, *SERVICES.values()):
            if operations & self.operations:
                covered |= operations
        return covered

    def covers(self, call: Call) -> bool:
        """Tell whether an outage of this rule would reach the call."""
        return call.operation in self._covered and _like(call.store, self.store)

    def matches(self, call: Call, tags: Mapping[str, str]) -> bool:
        """Tell whether the rule is about this call. `tags` are the call's, or those of its stored item."""
        if self.effect == "vanish" and call.operation == "list_keys" and not call.cursor:
            return False  # A first page has no cursor to lose.
        return (
            call.operation in self.operations
            and self.covers(call)
            and _like(call.key, self.key)
            and self.tags.items() <= tags.items()
        )

    def as_written(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)


def _like(text: str, pattern: str) -> bool:
    """Match a pattern in which only `*` is special, since keys hold brackets and question marks."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def latency_fault(latency: object) -> Fault:
    """Return the rule for `--latency`, or for a marker's `latency`: "hosted", seconds, or a range of them."""
    seconds = latency
    if latency == "hosted":
        seconds = HOSTED_LATENCY_SECONDS
    elif isinstance(latency, str):
        try:
            bounds = [float(bound) for bound in latency.split("-")]
        except ValueError:
            raise EmulatorError(
                f"Latency {latency!r} is not hosted, seconds such as 0.02, or a range such as 0.02-0.05."
            ) from None
        seconds = bounds[0] if len(bounds) == 1 else bounds
    return Fault.parse({"effect": "latency", "seconds": seconds, "required": False}, "Latency")


def load_faults(path: Path) -> list[Fault]:
    """Read the `[[fault]]` tables of a TOML file."""
    document = read_toml(path)
    for name, value in document.items():
        if name != "fault" or not isinstance(value, list):
            raise EmulatorError(f"{path}: {name!r}: write each rule under [[fault]]")
    tables = document.get("fault")
    if not tables:
        raise EmulatorError(f"{path} holds no rule: write each under [[fault]]")
    return [Fault.parse(table, f"{path}, rule {number}") for number, table in enumerate(tables, 1)]
