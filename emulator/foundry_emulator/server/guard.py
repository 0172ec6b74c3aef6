"""Guards the controls and forwarding, since any web page can make a browser send requests to loopback."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from ..service.wire import Refusal


@dataclass(frozen=True)
class Guard:
    """Admits requests for these host names that come from no other site, and that have the token, if any."""

    host_names: Collection[str]
    token: str | None

    def admit(self, request: web.Request) -> None:
        """Raise a `Refusal` unless the request may pass. The check of Host stops DNS rebinding."""
        if _host_name(request.host) not in self.host_names:
            raise Refusal(403, "Unknown Host name. Start the server with --name to allow it.")
        own_origin = f"{request.scheme}://{request.host}"
        site = request.headers.get("Sec-Fetch-Site", "none")
        if request.headers.get("Origin", own_origin) != own_origin or site not in ("none", "same-origin"):
            raise Refusal(403, "Requests from other web origins are refused.")
        offered = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.token is not None and not same_secret(offered or request.query.get("token", ""), self.token):
            raise Refusal(
                401, "Send the control token as a bearer token.", headers={"WWW-Authenticate": "Bearer"}
            )


def same_secret(offered: str, secret: str) -> bool:
    """Compare in constant time, so that a secret cannot be guessed from how long that takes."""
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def _host_name(host_header: str) -> str | None:
    try:
        return urlsplit(f"//{host_header}").hostname
    except ValueError:
        return None
