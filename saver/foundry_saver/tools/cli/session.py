"""One run of a command has one event loop, and closes the connections that it opened."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from foundry_emulator import embedded_database

from ...errors import ConfigurationError, StoreUnavailableError
from ...format.names import DEFAULT_PREFIX
from ...progress import Progress
from ..inspection.text import cause
from .options import Choice, Location
from .reports import name_of
from .terminal import progress_bar, warn

if TYPE_CHECKING:
    from ...client.concurrency import Work
    from ...threads import Listing
    from ..inspection.catalog import Catalog
    from ..inspection.selection import Selection

T = TypeVar("T")

NAMED_IN_ADVICE = 10


@contextmanager
def opened(location: Location, *, only_looks: bool = False, may_create: bool = False) -> Iterator[Session]:
    """Begin a command. One that only looks goes ahead where another would refuse to guess the place."""
    with ExitStack() as resources:
        try:
            yield Session(resources, location, only_looks, may_create)
        except StoreUnavailableError as error:
            raise StoreUnavailableError(f"{cause(error)} Run the command again.") from None


class Session:
    """Commands are plain functions that hand work to the loop, so Ctrl-C also works at a question."""

    def __init__(self, resources: ExitStack, location: Location, only_looks: bool, may_create: bool) -> None:
        self._resources = resources
        self._runner = resources.enter_context(asyncio.Runner())
        self.catalog = self.open(location, may_create=may_create)
        is_guess = self.catalog.endpoint.database and not (location.endpoint or location.database)
        if is_guess and os.environ.get("FOUNDRY_PROJECT_ENDPOINT"):
            doubt = (
                "FOUNDRY_PROJECT_ENDPOINT is set, but outside a hosted agent a saver uses the embedded "
                "database. Say which you mean: --endpoint with the agent's address, or --endpoint embedded."
            )
            if not only_looks:
                raise ConfigurationError(f"Nothing was done. {doubt}")
            warn(f"This is the embedded database. {doubt}")

    def open(self, location: Location, *, may_create: bool = False) -> Catalog:
        """Open a location. A mistyped `--database` is an error, so that it cannot pass for an empty one."""
        from ...client.endpoint import EMBEDDED, Endpoint
        from ..inspection.catalog import Catalog

        endpoint = Endpoint.choose(endpoint=EMBEDDED if location.database else location.endpoint)
        if location.database:
            if location.endpoint not in (None, EMBEDDED):
                raise ConfigurationError("Give either --endpoint or --database.")
            if not (may_create or Path(location.database).is_file()):
                raise ConfigurationError(f"There is no database at {location.database}.")
            endpoint = replace(endpoint, database=Path(location.database).absolute())
        catalog = Catalog(endpoint, (location.prefix or DEFAULT_PREFIX).rstrip("/"), location.caller)
        self._resources.callback(lambda: self._runner.run(catalog.close()))
        return catalog

    def run(self, doing: str, work: Callable[[Progress], Work[T]]) -> T:
        """Run some work to its end, under a progress bar."""
        with progress_bar(doing) as progress:
            return self._runner.run(work(progress))

    def reach(self, first_request: Work[T], catalog: Catalog | None = None) -> T:
        """Run the first requests to a catalog, whose failure most likely means a wrong address."""
        try:
            return self.run("Listing", lambda _: first_request)
        except StoreUnavailableError as error:
            raise ConfigurationError(
                f"Cannot reach {name_of(catalog or self.catalog)}. {cause(error)}"
            ) from None

    def select(self, thread_id: str | None, choice: Choice, **options: Any) -> Selection:
        """Select the thread that is named, or else all that the flags choose."""
        from ..inspection.selection import Selection

        if thread_id:
            return Selection(self.catalog, only=self.find(thread_id), **options)
        return Selection(self.catalog, self.reach(self.catalog.stores()), **choice._asdict(), **options)

    def find(self, wanted: str) -> Listing:
        """List the thread whose id is, or ends with, this text, in whatever format it is."""
        from ..inspection.selection import find_thread

        self.require_database()
        found = self.reach(find_thread(self.catalog, wanted))
        if not found:
            raise ConfigurationError(
                f"There is no thread {wanted!r} in {name_of(self.catalog)}. Perhaps it was deleted or "
                f"has expired. {self.where_else()}"
            )
        if len(found) > 1:
            ids = _some([listing.thread.address.thread_id for listing in found])
            raise ConfigurationError(f"Several threads' ids end with {wanted!r}: {ids}. Give more of one.")
        return found[0]

    def where_else(self) -> str:
        """Say where threads may be that were not found here."""
        catalog = self.catalog
        users = self.run("Listing users", lambda _: catalog.other_users())
        if users:
            return f"These users have threads: {_some(users)}. Name one with --user."
        advice = "Threads may be under another --prefix, --user or --call-id."
        if catalog.endpoint.database or "/agents/" in catalog.endpoint.address:
            return advice
        return f"{advice} Stores belong to an agent, so try its address: PROJECT/agents/NAME."

    def require_database(self) -> None:
        """Raise if the embedded database has not been made yet."""
        if self.catalog.exists:
            return
        from foundry_emulator import awaits_import  # It loads SQLAlchemy, which is slow.

        if awaits_import(embedded_database()):
            advice = "`foundry-emulator import` brings in the threads that Azure's SDK keeps beside it."
        else:
            advice = "Run a graph with FoundryCheckpointSaver(), or give --endpoint or --database."
        raise ConfigurationError(f"There is no embedded database yet at {embedded_database()}. {advice}")


def _some(names: list[str]) -> str:
    first, rest = sorted(names)[:NAMED_IN_ADVICE], len(names) - NAMED_IN_ADVICE
    return ", ".join(map(repr, first)) + (f" and {rest:,} more" if rest > 0 else "")
