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
# These effects take each parameter, and those marked True require it.
_PARAMETERS: dict[str, dict[Effect, bool]] = {
    "status": {"status": True, "outage": False},
    "retry_after_seconds": {"status": False, "outage": False},
    "after_commit": {"status": False, "outage": False},
    "seconds": {"latency": True, "lag": True},
    "per_second": {"rate_limit": True},
    "created_at": {"backfill": True},
}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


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
    retry_after_seconds: int | None = Field(default=None, ge=0, le=86_400)
    after_commit: bool | None = None
    seconds: float | None = Field(default=None, ge=0, le=86_400)
    per_second: PositiveInt | None = None
    created_at: int | None = Field(default=None, ge=0, le=LATEST)

    @classmethod
    def parse(cls, fields: object, subject: str = "Fault rule") -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise invalid(subject, error) from None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        triggers = [name for name in ("nth", "first", "probability") if getattr(self, name) is not None]
        if len(triggers) > 1:
            raise ValueError(f"{triggers[1]}: cannot be combined with {triggers[0]}")
        for name, effects in _PARAMETERS.items():
            if getattr(self, name) is not None and self.effect not in effects:
                raise ValueError(f"{name}: does not apply to the effect {self.effect!r}")
            if getattr(self, name) is None and effects.get(self.effect):
                raise ValueError(f"{name}: is required by the effect {self.effect!r}")
        if not self.operations:
            possible = " and ".join(sorted(_APPLIES_TO[self.effect]))
            raise ValueError(f"operation: the effect {self.effect!r} applies only to {possible}")
        if self.service and not self.operations & SERVICES[self.service]:
            raise ValueError(f"service: has none of the operations {', '.join(sorted(self.operations))}")
        return self

    @cached_property
    def operations(self) -> frozenset[Operation]:
        """Return the operations to match. Those outside storage must be named, or their service must be."""
        scope = STORAGE | SERVICES[self.service] if self.service else STORAGE
        chosen: set[str] = set()
        for name in self.operation:
            chosen |= _GROUPS[name] & scope if name in _GROUPS else {name}
        if not chosen:
            chosen |= _MATCHES_BY_DEFAULT.get(self.effect, OPERATIONS) & scope
        return frozenset(name for name in _APPLIES_TO.get(self.effect, OPERATIONS) if name in chosen)

    @cached_property
    def _covered(self) -> frozenset[Operation]:
        if self.service:
            return SERVICES[self.service]
        groups = (STORAGE, *SERVICES.values())
        return frozenset(name for group in groups if group & self.operations for name in group)

    def covers(self, call: Call) -> bool:
        """Tell whether an outage of this rule would reach the call."""
        return call.operation in self._covered and _like(call.store, self.store)

    def matches(self, call: Call, tags: Mapping[str, str]) -> bool:
        if self.effect == "vanish" and call.operation == "list_keys" and not call.cursor:
            return False
        return (
            call.operation in self.operations
            and self.covers(call)
            and _like(call.key, self.key)
            and self.tags.items() <= tags.items()
        )

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def _like(text: str, pattern: str) -> bool:
    """Match a pattern in which only `*` is special, since keys hold brackets and question marks."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def load_faults(path: Path) -> list[Fault]:
    document = read_toml(path)
    tables = document.pop("fault", [])
    if document or not isinstance(tables, list):
        raise EmulatorError(f"{path}: {next(iter(document), 'fault')!r}: write each rule under [[fault]]")
    if not tables:
        raise EmulatorError(f"{path} holds no rule: write each under [[fault]]")
    return [Fault.parse(table, f"{path}, rule {number}") for number, table in enumerate(tables, 1)]
