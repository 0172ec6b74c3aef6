"""One run of a command has one event loop, and closes the connections that it opened."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from foundry_emulator import awaits_import, embedded_database

from ..client.concurrency import Work
from ..client.endpoint import EMBEDDED, Endpoint
from ..errors import ConfigurationError, StoreUnavailableError
from ..format.names import DEFAULT_PREFIX
from ..inspection.catalog import Catalog
from ..inspection.contents import cause
from ..threads import Listing
from .options import Location
from .terminal import explaining_mistakes, progress_bar

T = TypeVar("T")


class Invocation:
    """Commands are plain functions that hand work to the loop, so Ctrl-C also works at a question."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._runner = resources.enter_context(asyncio.Runner())

    def run(self, work: Work[T]) -> T:
        """Run a coroutine to its end."""
        return self._runner.run(work)

    def catalog(self, location: Location, *, may_create: bool = False) -> Catalog:
        """Open a location. A mistyped `--database` is an error, so that it cannot pass for an empty one."""
        if location.database and not (may_create or Path(location.database).is_file()):
            raise ConfigurationError(f"There is no database at {location.database}.")
        prefix = (location.prefix or DEFAULT_PREFIX).rstrip("/")
        catalog = Catalog(_endpoint(location), prefix, location.caller)
        self._resources.callback(lambda: self.run(catalog.close()))
        return catalog

    def find(self, catalog: Catalog, thread_id: str, *, any_format: bool = False) -> Listing | None:
        """List a thread, or return None if it has no store."""
        with reaching(catalog), progress_bar("Listing"):
            thread = self.run(catalog.find(thread_id))
            return self.run(Listing.of(thread, any_format=any_format)) if thread else None

    def listing(self, catalog: Catalog, thread_id: str, *, any_format: bool = False) -> Listing:
        """List a thread, or raise an error that suggests why it was not found."""
        require_database(catalog)
        listing = self.find(catalog, thread_id, any_format=any_format)
        if listing and listing.entries:
            return listing
        if listing and listing.thread.settings.user_isolation:
            advice = "It was deleted, has expired, or is another user's: see --user and --call-id."
        else:
            advice = "`foundry-saver threads` lists them; see also --prefix."
        raise ConfigurationError(f"There is no thread {thread_id!r} in {name_of(catalog)}. {advice}")


@contextmanager
def opened() -> Iterator[Invocation]:
    """Begin a command. An error inside the block ends it with one line and exit status 2."""
    with explaining_mistakes(), ExitStack() as resources:
        try:
            yield Invocation(resources)
        except StoreUnavailableError as error:
            raise StoreUnavailableError(f"{cause(error)} Run the command again.") from None


@contextmanager
def reaching(catalog: Catalog) -> Iterator[None]:
    """Wrap the first requests, whose failure most likely means a wrong address."""
    try:
        yield
    except StoreUnavailableError as error:
        raise ConfigurationError(f"Cannot reach {name_of(catalog)}. {cause(error)}") from None


def require_database(catalog: Catalog) -> None:
    """Raise if the embedded database has not been made yet."""
    if catalog.exists:
        return
    if awaits_import(embedded_database()):
        advice = "`foundry-emulator import` brings in the threads that Azure's SDK keeps beside it."
    else:
        advice = "Run a graph with FoundryCheckpointSaver(), or give --endpoint or --database."
    raise ConfigurationError(f"There is no embedded database yet at {catalog.endpoint.database}. {advice}")


def name_of(catalog: Catalog) -> str:
    """Name a catalog's database or endpoint in a message."""
    database = catalog.endpoint.database
    if database == embedded_database().absolute():
        return "the embedded database"
    return str(database or catalog.endpoint.address)


def _endpoint(location: Location) -> Endpoint:
    if not location.database:
        return Endpoint.choose(endpoint=location.endpoint)
    if location.endpoint not in (None, EMBEDDED):
        raise ConfigurationError("Give either --endpoint or --database.")
    return replace(Endpoint.choose(endpoint=EMBEDDED), database=Path(location.database).absolute())
