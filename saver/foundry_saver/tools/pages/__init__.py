"""Adds the pages of threads to the emulator's inspector, which finds `threads` through an entry point.

The pages show what `inspection` finds, as the commands do. No class that a stored value names is imported.
"""

from aiohttp import web

from foundry_emulator import ViewRequest

from ...errors import SaverError
from .pages import checkpoint_page, thread_page, threads_page

__all__ = ["threads"]

_PAGES = {"threads": threads_page, "threads/thread": thread_page, "threads/checkpoint": checkpoint_page}


async def threads(request: ViewRequest) -> web.Response:
    """Answer a request for the list of threads, for one thread or for one checkpoint."""
    if request.path not in _PAGES:
        raise web.HTTPNotFound
    try:
        return await _PAGES[request.path](request)
    except SaverError as error:
        return request.error(422, str(error))
