"""Finds the storage routes in an endpoint, in any of the forms that people paste."""

import re
from urllib.parse import urlsplit

from ...errors import EmulatorError

_ENDPOINT = re.compile(
    r"""
    (?P<project> https://[^/?#\s]+ (?: /api/projects/[^/?#\s]+ | [^?#\s]*? ) )
    (?:
        (?P<agent> /agents/[^/?#\s]+ ) (?: /endpoint (?: /[^?#\s]* )? )?
        | /storage (?: /state_stores )?
    )?
    /* (?: \?\S* )?
    """,
    re.IGNORECASE | re.VERBOSE,
)


def stores_url(endpoint: str) -> str:
    """Return the URL of the stores of a project, or of one of its agents."""
    parts = _ENDPOINT.fullmatch(endpoint.strip())
    if parts is None:
        raise EmulatorError(f"{endpoint!r} is not the https:// URL of a project or of an agent.")
    try:
        _ = urlsplit(parts["project"]).port
    except ValueError as error:
        raise EmulatorError(f"{endpoint!r} is not a URL: {error}.") from None
    if parts["agent"]:
        return f"{parts['project']}{parts['agent']}/endpoint/state_stores"
    return f"{parts['project']}/storage/state_stores"


def project_storage_url(url_of_stores: str) -> str | None:
    """Return the URL of the same project's Responses storage. An agent's endpoint has none."""
    base = url_of_stores.removesuffix("/state_stores")
    return base if base.endswith("/storage") else None
