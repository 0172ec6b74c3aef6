"""The arguments that several commands share, and the checks that need no store."""

import re
from typing import Annotated, NamedTuple

import typer

from ..client.caller import Caller, is_header_value

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Place(NamedTuple):
    """Where threads are, and whose. None is whatever a saver with no arguments would use."""

    endpoint: str | None
    prefix: str | None
    user: str | None
    call_id: str | None

    @property
    def caller(self) -> Caller:
        return Caller(self.call_id, self.user)


def text(value: str | None) -> str | None:
    # An unset shell variable must not quietly come to mean the default, least of all for `delete`.
    if value == "":
        raise typer.BadParameter("It must not be empty.")
    if value and any("\ud800" <= char <= "\udfff" for char in value):
        raise typer.BadParameter("It must be valid UTF-8.")
    return value


def header(value: str | None) -> str | None:
    if text(value) and not is_header_value(value):
        raise typer.BadParameter("It must have no control characters, and no space at either end.")
    return value


def seconds(duration: str) -> int:
    # No "m": six months taken for six minutes would delete nearly everything.
    match = re.fullmatch(rf"([0-9]{{1,9}}) ?({'|'.join(_SECONDS)})", duration.strip().lower())
    if not match:
        raise typer.BadParameter("Give a whole number and one of the units s, min, h, d and w, as in 30d.")
    return int(match[1]) * _SECONDS[match[2]]


def named(
    metavar: str, help: str, *, is_header: bool = False, panel: str = "Where the threads are"
) -> typer.models.OptionInfo:
    callback = header if is_header else text
    option: typer.models.OptionInfo = typer.Option(
        metavar=metavar, help=help, callback=callback, show_default=False, rich_help_panel=panel
    )
    return option


def argument(metavar: str, help: str) -> typer.models.ArgumentInfo:
    info: typer.models.ArgumentInfo = typer.Argument(
        metavar=metavar, help=help, callback=text, show_default=False
    )
    return info


ThreadId = Annotated[str, argument("THREAD", "A thread's id, or the hash that `threads` lists in its place.")]
Endpoint = Annotated[
    str | None,
    named(
        "URL",
        "A project's or an agent's address, reached with DefaultAzureCredential, or `embedded` for the local "
        "database. By default, the one that a saver with no arguments would choose.",
    ),
]
Prefix = Annotated[
    str | None,
    named("TEXT", "The saver's store_name_prefix, if it was given one. Other prefixes are not looked at."),
]
User = Annotated[
    str | None,
    named(
        "ID",
        "The user to act for, in stores with user isolation. It is sent as x-ms-user-id, which hosted "
        "storage is documented to honour for trusted callers only.",
        is_header=True,
    ),
]
CallId = Annotated[
    str | None,
    named(
        "ID",
        "Act for the user behind this hosted request. It is sent as x-agent-foundry-call-id.",
        is_header=True,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, with times in UTC.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


class Mode(NamedTuple):
    """How a command that changes threads deals with its user."""

    dry_run: bool
    yes: bool
    as_json: bool
