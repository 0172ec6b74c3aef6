"""What the thread commands share: their options, one event loop, and the way to a thread."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, TypeVar

import typer

from foundry_emulator import awaits_import, embedded_database

from ..client import endpoint as endpoints
from ..client.caller import Caller
from ..client.concurrency import Work
from ..errors import ConfigurationError, StoreUnavailableError
from ..inspection.catalog import Catalog
from ..inspection.contents import cause
from ..threads.listing import Listing
from .terminal import explaining_mistakes, progress_bar

T = TypeVar("T")

EMBEDDED = endpoints.EMBEDDED


def text(value: str | None) -> str | None:
    # An unset shell variable must not quietly come to mean the default, least of all for `delete`.
    if value == "":
        raise typer.BadParameter("It must not be empty.")
    if value and any("\ud800" <= char <= "\udfff" for char in value):
        raise typer.BadParameter("It must be valid UTF-8.")
    return value


def header(value: str | None) -> str | None:
    if text(value) and value and (not value.isprintable() or value != value.strip()):
        raise typer.BadParameter("It must have no control characters, and no space at either end.")
    return value


def where(metavar: str, help: str, *, is_header: bool = False) -> typer.models.OptionInfo:
    callback = header if is_header else text
    option: typer.models.OptionInfo = typer.Option(
        metavar=metavar, help=help, callback=callback, show_default=False, rich_help_panel="Where to look"
    )
    return option


ThreadId = Annotated[
    str, typer.Argument(metavar="THREAD", help="A thread's id, as `threads` lists it.", callback=text)
]
Endpoint = Annotated[
    str | None,
    where("URL", f"A project's address, or `{EMBEDDED}`. By default the one that the saver would choose."),
]
Prefix = Annotated[str, where("TEXT", "The saver's store_name_prefix, if it was given one.")]
User = Annotated[str | None, where("ID", "The user to act for. Trusted callers only.", is_header=True)]
CallId = Annotated[str | None, where("ID", "The call id of the hosted request to act for.", is_header=True)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Session:
    """Commands are plain functions that hand work to the loop, so Ctrl-C also works at a question."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._runner = resources.enter_context(asyncio.Runner())

    def run(self, work: Work[T]) -> T:
        return self._runner.run(work)

    def catalog(self, endpoint: str | None, prefix: str, caller: Caller) -> Catalog:
        target = endpoints.Endpoint.choose(endpoint=endpoint)
        catalog = Catalog(target, prefix.rstrip("/"), caller)
        self._resources.callback(lambda: self.run(catalog.close()))
        return catalog

    def find(self, catalog: Catalog, thread_id: str) -> Listing | None:
        """None where the thread has no store."""
        with reaching(catalog), progress_bar("Listing"):
            thread = self.run(catalog.find(thread_id))
            return self.run(Listing.of(thread)) if thread else None

    def listing(self, catalog: Catalog, thread_id: str) -> Listing:
        require_database(catalog)
        listing = self.find(catalog, thread_id)
        if listing and listing.entries:
            return listing
        if listing and listing.thread.stores.settings.user_isolation:
            hint = "It was deleted, has expired, or is another user's: see --user and --call-id."
        else:
            hint = "`foundry-saver threads` lists them; see also --prefix."
        raise ConfigurationError(f"There is no thread {thread_id!r} in {name_of(catalog)}. {hint}")


@contextmanager
def opened() -> Iterator[Session]:
    with explaining_mistakes(), ExitStack() as resources:
        try:
            yield Session(resources)
        except StoreUnavailableError as error:
            raise StoreUnavailableError(f"{cause(error)} Run the command again.") from None


@contextmanager
def reaching(catalog: Catalog) -> Iterator[None]:
    """Around the first requests, whose failure most likely means a wrong address."""
    try:
        yield
    except StoreUnavailableError as error:
        raise ConfigurationError(f"Cannot reach {name_of(catalog)}. {cause(error)}") from None


def require_database(catalog: Catalog) -> None:
    if catalog.exists:
        return
    if awaits_import(embedded_database()):
        hint = "`foundry-emulator import` brings in the threads that Azure's SDK keeps beside it."
    else:
        hint = "Run a graph with FoundryCheckpointSaver(), or give --endpoint."
    raise ConfigurationError(f"There is no embedded database yet at {catalog.endpoint.database}. {hint}")


def name_of(catalog: Catalog) -> str:
    if catalog.endpoint.database:
        return "the embedded database"
    return catalog.endpoint.address
