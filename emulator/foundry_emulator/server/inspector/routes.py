"""Routes each address to a view: one of the inspector's own, or one that an installed package adds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.metadata import EntryPoint, entry_points

from aiohttp import web

from ...base import BaseEmulator
from ...errors import EmulatorError
from ...service.wire import Refusal
from .pages import Pages
from .responses import responses_page
from .view import Site, ViewRequest

ENTRY_POINTS = "foundry_emulator.views"

View = Callable[[ViewRequest], Awaitable[web.Response]]

logger = logging.getLogger("foundry_emulator")


class Inspector:
    """The inspector serves its pages under `prefix`. `environment` gives the variables that it displays."""

    def __init__(
        self, emulator: BaseEmulator, prefix: str, environment: Callable[[], Mapping[str, str]]
    ) -> None:
        pages = Pages(emulator)
        added = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
        self._added = {name: partial(_run_added, point) for name, point in sorted(added.items())}
        # Each path has a label in the menu, and a view.
        self._own: dict[str, tuple[str, View]] = {
            "": ("Stores", pages.data),
            "responses": ("Responses", partial(responses_page, emulator._database)),
            "requests": ("Requests", pages.requests),
            "rules": ("Fault rules", pages.rules),
        }
        sections = {name: name.capitalize() for name in self._added}
        sections |= {path: label for path, (label, _) in self._own.items()}
        self._site = Site(emulator, prefix, sections, environment)

    def routes(self) -> list[web.RouteDef]:
        """Return the routes of all pages, relative to the prefix."""
        views: dict[str, View] = {f"/{path}": view for path, (_, view) in self._own.items()}
        views[""] = views["/"]
        for name, view in self._added.items():
            views[f"/{name}"] = views[f"/{name}/{{page}}"] = view
        return [web.get(path, partial(self._answer, view)) for path, view in views.items()]

    def error(self, request: web.Request, status: int, message: str) -> web.Response:
        """Answer with a page that shows only this message."""
        return ViewRequest(self._site, request).error(status, message)

    async def _answer(self, view: View, request: web.Request) -> web.Response:
        try:
            return await view(ViewRequest(self._site, request))
        except web.HTTPException:
            raise
        except Refusal as refusal:
            return self.error(request, refusal.response.status or 500, str(refusal))
        except EmulatorError as error:
            return self.error(request, 400, str(error))
        except Exception as error:
            logger.exception("A page of the inspector failed.")
            return self.error(request, 500, f"This page failed with {type(error).__name__}: {error}")


async def _run_added(entry_point: EntryPoint, request: ViewRequest) -> web.Response:
    # A view is imported at the first visit, so that the server starts without it. It has a thread and a loop
    # of its own, so that a slow page delays no request to State Store.
    page: web.Response = await asyncio.to_thread(lambda: asyncio.run(entry_point.load()(request)))
    return page
