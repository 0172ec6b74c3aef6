"""Finds the storage routes in an endpoint, in any of the forms that people paste.

The saver and the probe both ask here, so that the probe examines the storage that the saver would use.
"""

import re
from urllib.parse import urlsplit

from ..errors import EmulatorError

_AGENT = re.compile(r"(?P<agent>/api/projects/[^/]+/agents/[^/]+)(?:/endpoint(?:/.*)?)?$")


def stores_url(endpoint: str) -> str:
    """Return the URL of the stores of a project or of one of its agents, or raise `EmulatorError`."""
    try:
        parts = urlsplit(endpoint.strip())
        has_server = parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError as error:
        raise EmulatorError(f"{endpoint!r} is not a URL: {error}.") from None
    if parts.scheme != "https" or not has_server:
        raise EmulatorError(f"{endpoint!r} is not the https:// URL of a project or of an agent.")
    path = parts.path.rstrip("/").removesuffix("/state_stores")
    if _AGENT.search(path):
        path = _AGENT.sub(r"\g<agent>/endpoint", path)
    elif not path.endswith("/storage") or path.endswith("/projects/storage"):  # A project may be named so.
        path += "/storage"
    return f"https://{parts.netloc}{path}/state_stores"


def project_storage_url(url_of_stores: str) -> str | None:
    """Return the URL of the same project's Responses storage. An agent's endpoint has none."""
    base = url_of_stores.removesuffix("/state_stores")
    return base if base.endswith("/storage") else None
