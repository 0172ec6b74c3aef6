"""Several commands share these arguments. Checking them needs no store, and no slow import."""

import inspect
import re
import shlex
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

import typer

from ...client.caller import Caller, is_header_value
from .terminal import explaining_mistakes

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WHICH = "Which threads"


def text(value: str | None) -> str | None:
    """Check an argument that is text."""
    # An unset shell variable must not quietly come to mean the default, least of all for `delete`.
    if value == "":
        raise typer.BadParameter("It must not be empty.")
    if value and any("\ud800" <= char <= "\udfff" for char in value):
        raise typer.BadParameter("It must be valid UTF-8.")
    return value


def header(value: str | None) -> str | None:
    """Check an argument that is sent as an HTTP header."""
    if text(value) and not is_header_value(value):
        raise typer.BadParameter("It must have no control characters, and no space at either end.")
    return value


def seconds(duration: str) -> int:
    """Parse a duration such as 30d."""
    # No "m": six months taken for six minutes would delete nearly everything.
    match = re.fullmatch(rf"([0-9]{{1,9}}) ?({'|'.join(_SECONDS)})", duration.strip().lower())
    if not match:
        raise typer.BadParameter("Give a whole number and one of the units s, min, h, d and w, as in 30d.")
    return int(match[1]) * _SECONDS[match[2]]


def named(
    metavar: str, help: str, *, is_header: bool = False, panel: str = "Where the data is"
) -> typer.models.OptionInfo:
    """Declare a flag that takes text."""
    callback = header if is_header else text
    option: typer.models.OptionInfo = typer.Option(
        metavar=metavar, help=help, callback=callback, show_default=False, rich_help_panel=panel
    )
    return option


def argument(metavar: str, help: str) -> typer.models.ArgumentInfo:
    """Declare a positional argument that is text."""
    info: typer.models.ArgumentInfo = typer.Argument(
        metavar=metavar, help=help, callback=text, show_default=False
    )
    return info


ThreadId = Annotated[str, argument("THREAD", "A thread's id, enough of its end, or its hash.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, with times in UTC.")]
All = Annotated[
    bool,
    typer.Option(
        "--all",
        help="All of one user's threads, instead of THREAD. Unless narrowed, `export` and `delete --user` "
        "take the memories too.",
        rich_help_panel=_WHICH,
    ),
]


class Location(NamedTuple):
    """These flags say where the data is, and whose. None is whatever a saver with no arguments would use."""

    endpoint: Annotated[
        str | None,
        named(
            "URL",
            "An agent's address, PROJECT/agents/NAME, reached with DefaultAzureCredential, or `embedded`. "
            "By default, that of a saver with no arguments.",
        ),
    ] = None
    database: Annotated[str | None, named("FILE", "An emulator's SQLite file, instead of an endpoint.")] = (
        None
    )
    prefix: Annotated[str | None, named("TEXT", "The saver's store_name_prefix, if it was given one.")] = None
    user: Annotated[
        str | None,
        named(
            "ID", "The user to act for, sent as x-ms-user-id. Hosted storage must trust you.", is_header=True
        ),
    ] = None
    call_id: Annotated[
        str | None, named("ID", "Act for the user behind this hosted request.", is_header=True)
    ] = None

    @property
    def caller(self) -> Caller:
        """The caller that requests are made for."""
        return Caller(self.call_id, self.user)

    def command(self, name: str, *arguments: str) -> str:
        """Return a command for this location, which can be pasted into a shell."""
        given = {f"--{field.replace('_', '-')}": value for field, value in self._asdict().items() if value}
        flags = (word for pair in given.items() for word in pair)
        return shlex.join(["foundry-saver", name, *flags, *arguments])


class Target(NamedTuple):
    """These say whether a command is for one thread or for all."""

    thread_id: Annotated[
        str | None,
        argument("THREAD", "A thread's id, enough of its end, or its hash. Leave it out with --all."),
    ] = None
    every: All = False


class StatusName(StrEnum):
    """`--status` takes one of these."""

    PAUSED = "paused"
    FAILED = "failed"
    PENDING = "pending"
    FINISHED = "finished"
    UNKNOWN = "unknown"
    EXPIRED = "expired"
    DAMAGED = "damaged"
    NEWER_FORMAT = "newer format"


class Choice(NamedTuple):
    """These flags narrow a command to some of the threads."""

    match: Annotated[
        str | None, named("PATTERN", "Only ids that match this shell pattern, as in 'chat-*'.", panel=_WHICH)
    ] = None
    idle: Annotated[
        int | None,
        typer.Option(
            metavar="DURATION",
            parser=seconds,
            help="Only threads with no write for this long, as in 30d. The units are s, min, h, d and w.",
            rich_help_panel=_WHICH,
        ),
    ] = None
    status: Annotated[
        StatusName | None,
        typer.Option(metavar="NAME", help="Only threads with this status.", rich_help_panel=_WHICH),
    ] = None
    next: Annotated[str | None, named("NODE", "Only threads that run this node next.", panel=_WHICH)] = None

    @property
    def flags(self) -> list[str]:
        """The flags that were given."""
        return [f"--{field}" for field, value in self._asdict().items() if value is not None]

    def require_one_of(self, thread_id: str | None, every: bool) -> None:
        """Raise unless a command was given either one thread, or --all with any of these flags."""
        if every == (thread_id is not None):
            raise typer.BadParameter("Give either a THREAD or --all.")
        if self.flags and not every:
            raise typer.BadParameter(f"{self.flags[0]} narrows --all, and cannot be used with a THREAD.")


class Mode(NamedTuple):
    """These flags say how a command that changes data deals with its user."""

    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")
    ] = False
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")] = False
    as_json: AsJson = False

    @property
    def asks(self) -> bool:
        """Whether the command must ask before it changes anything."""
        return not (self.yes or self.dry_run)

    @property
    def goes_ahead(self) -> bool:
        """Whether the command may change data without asking."""
        return self.yes and not self.dry_run


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a parameter such as a `Location` as a flag of its own, and explain errors."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.annotation in (Target, Choice, Location, Mode):
            groups[name] = parameter.annotation
        else:
            parameters.append(parameter)
    for group in groups.values():
        for name, kind in inspect.get_annotations(group).items():
            default = group._field_defaults[name]
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind))

    @wraps(function)
    def command(**values: Any) -> None:
        grouped = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
        with explaining_mistakes():
            function(**values, **grouped)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
