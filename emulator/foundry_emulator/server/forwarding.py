"""Sends requests for models, and for the rest of a project, to the servers that the user named.

This lends the user's key or Azure credential, so these rules hold:

- Only a caller whose token is the secret of this run is forwarded, and never a web page.
- A request adds a path below its destination's URL, and nothing else of it chooses where it goes.
- No redirect is followed, and none that leaves the destination is passed on.
- Storage is never forwarded, not even a route of it that the emulator lacks.
"""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ..base import BaseEmulator
from ..service.calls import Call, bearer_token, json_object
from ..service.users import user_of
from ..service.wire import SCOPE, Refusal, Response, bad_request
from .destinations import Destinations, is_loopback
from .guard import Guard, same_secret
from .relay import body_stream, end_to_end, lower_case, relay_session, streamed, whole_body

PROJECT_PATH = "/api/projects/local"
MODELS_PATH = "/openai/v1"

_STORAGE_PATH = re.compile(
    r"^/+(?:storage|tasks)\b|/state_stores\b|/storage/(?:responses|items|history)\b", re.I
)
_LEAVES_ITS_FOLDER = re.compile(r"/\s*\.\.?\s*(?:[/;]|$)|[%\\]|//")
# These hold a credential, mean something only to the emulator, or ask a proxy for another address.
_WITHHELD = re.compile(
    r"host|(?:proxy-)?authorization|(?:x-)?api-key|cookie|forwarded|x-(?:agent|forwarded|original|rewrite)-.*"
)


@dataclass(frozen=True, slots=True)
class _Target:
    """The flag `option` sends the emulator's paths under `own_base` to the URL `base`."""

    option: str
    base: str
    own_base: str


class Forwarder:
    """Forwards on the event loop of an application that has `connected` among its cleanup contexts."""

    def __init__(
        self,
        emulator: BaseEmulator,
        destinations: Destinations,
        secret: str,
        guard: Guard,
        warn: Callable[[str], None],
    ) -> None:
        self._emulator = emulator
        self._destinations = destinations
        self._secret = secret
        self._guard = guard
        self._warn = warn
        self._stack = AsyncExitStack()
        self._azure_token: Callable[[], Awaitable[str]] | None = None

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        async with relay_session() as self._session, self._stack:
            yield

    def has_secret(self, request: web.Request) -> bool:
        with suppress(Refusal):
            return same_secret(bearer_token(lower_case(request.headers)), self._secret)
        return False

    async def forward(self, request: web.Request, until_sent: AsyncExitStack) -> Response:
        """Forward a request under the fault rules. Closing `until_sent` ends the request that it made."""
        path = request.rel_url.raw_path.removeprefix(PROJECT_PATH)
        for_model = path.startswith(f"{MODELS_PATH}/")
        try:
            target = self._admit(request, path, for_model)
            user = user_of(lower_case(request.headers), self._emulator._users)
            body = await self._with_chosen_model(request) if for_model else None
        except Refusal as refusal:
            return self._emulator._refuse(refusal)
        key = path.removeprefix(MODELS_PATH) if for_model else path
        call = Call("call_model" if for_model else "call_project", user, key=key.lstrip("/"))
        call.forward = partial(self._ask, target, request, body, until_sent)
        return await self._emulator._submit(call)

    async def to_gateway(self, url: str, request: web.Request, until_sent: AsyncExitStack) -> Response:
        """Pass a call of the local agent to its gateway, with no credential added."""
        sending = self._session.request(
            request.method,
            URL(url + request.rel_url.raw_path_qs, encoded=True),
            headers=_decoded_headers(request),
            data=body_stream(request),
            allow_redirects=False,
        )
        try:
            return streamed(await until_sent.enter_async_context(sending))
        except (aiohttp.ClientError, ValueError) as error:
            return Refusal(502, f"The gateway at {url} did not answer: {error}").response

    def _admit(self, request: web.Request, path: str, for_model: bool) -> _Target:
        bearer_token(lower_case(request.headers))
        target = self._target(path, for_model)
        self._guard.admit(request)
        if not self.has_secret(request):
            message = (
                "A request was not forwarded, because it lacks the token of this run. DefaultAzureCredential"
                " gets it, given the variables that `run` sets and `serve` prints. Other clients must send"
                " the value of IDENTITY_HEADER as their bearer token."
            )
            self._warn(message)
            raise Refusal(401, message, headers={"WWW-Authenticate": "Bearer"})
        if _LEAVES_ITS_FOLDER.search(unquote(path)) or not (path.isascii() and unquote(path).isprintable()):
            raise bad_request("path", "must be printable, with no empty or dot segment, backslash or %25")
        return target

    def _target(self, path: str, for_model: bool) -> _Target:
        if for_model and self._destinations.models:
            return _Target("--models", self._destinations.models, PROJECT_PATH + MODELS_PATH)
        if self._destinations.upstream:
            return _Target("--upstream", self._destinations.upstream, PROJECT_PATH)
        if for_model:
            message = (
                "A model was called, and the emulator has no models. Add --models URL for an"
                " OpenAI-compatible server, or --upstream PROJECT_URL for those of your Foundry project."
            )
        else:
            message = (
                f"The project's {path.split('/')[1][:40]!a} routes were called, and are not emulated."
                " If you need them, add --upstream PROJECT_URL to use those of your Foundry project."
            )
        self._warn(message)
        raise Refusal(404, message)

    async def _with_chosen_model(self, request: web.Request) -> bytes | None:
        """Return the body with the model of `--model`, or None if the body is to pass unread."""
        # A chat model cannot stand in for one that makes embeddings.
        if not self._destinations.model or request.path.endswith("/embeddings"):
            return None
        if request.content_type != "application/json" or not (body := await whole_body(request)):
            return None
        fields = json_object(body)
        return (
            json.dumps(fields | {"model": self._destinations.model}).encode() if "model" in fields else body
        )

    async def _ask(
        self, target: _Target, request: web.Request, body: bytes | None, until_sent: AsyncExitStack
    ) -> Response:
        url = URL(target.base + request.rel_url.raw_path_qs.removeprefix(target.own_base), encoded=True)
        headers = _decoded_headers(request, lambda name: not _WITHHELD.fullmatch(name))
        if body is not None:
            headers.popall("Content-Length", None)
        if token := self._destinations.key if target.option == "--models" else await self._sign_in():
            headers["Authorization"] = f"Bearer {token}"
        try:
            answer = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=body_stream(request) if body is None else body,
                allow_redirects=False,
                proxy=_proxy_for(url),
            )
        except (aiohttp.ClientError, ValueError) as error:
            # Other errors quote a URL, and that of a proxy may hold a password.
            reason = error if isinstance(error, aiohttp.ClientOSError) else type(error).__name__
            raise self._failure(
                f"The server of {target.option}, {target.base}, did not answer: {reason}"
            ) from None
        await until_sent.enter_async_context(answer)
        return _with_own_location(streamed(answer), str(url), target)

    async def _sign_in(self) -> str:
        # azure-identity is slow to import, and only --upstream needs it.
        from azure.identity.aio import DefaultAzureCredential, get_bearer_token_provider

        try:
            if self._azure_token is None:
                credential = DefaultAzureCredential()
                self._stack.push_async_callback(credential.close)
                self._azure_token = get_bearer_token_provider(credential, SCOPE)
            return await self._azure_token()
        except Exception as error:  # Each kind of credential fails in its own way.
            raise self._failure(
                f"The sign-in to Azure for --upstream failed. Try `az login`. {error}"
            ) from None

    def _failure(self, message: str) -> Refusal:
        self._warn(message)  # A host may tell its caller only that there was an internal error.
        return Refusal(502, message)


def is_forwarded(path: str) -> bool:
    """Tell whether a path is under the project, and is no part of its storage however it is spelled."""
    return path.startswith(f"{PROJECT_PATH}/") and not _STORAGE_PATH.search(
        unquote(path[len(PROJECT_PATH) :])
    )


def _decoded_headers(request: web.Request, keep: Callable[[str], bool] = bool) -> CIMultiDict[str]:
    """Return the headers to pass on from the HTTPS port, which has already decompressed the body."""
    headers = end_to_end(request.headers, keep)
    if headers.popall("Content-Encoding", None):
        headers.popall("Content-Length", None)
    return headers


def _proxy_for(url: URL) -> str | None:
    # aiohttp's own way to read the proxy variables would also send the passwords in ~/.netrc.
    return None if is_loopback(url) or proxy_bypass(url.host or "") else getproxies().get(url.scheme)


def _with_own_location(response: Response, asked: str, target: _Target) -> Response:
    """Point a redirect within the destination at the emulator, and remove the address of any other."""
    headers = CIMultiDict(response.headers)
    with suppress(KeyError, ValueError):
        location = urljoin(asked, headers.popall("Location")[0])
        if location.startswith(f"{target.base}/"):
            headers["Location"] = target.own_base + location.removeprefix(target.base)
    return replace(response, headers=headers)
