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
from .scripted.model import ScriptedModel

PROJECT_PATH = "/api/projects/local"

# Models are under the project, and at the root too, where Azure's OpenAI clients look for an account's.
_MODEL_ROUTE = re.compile(
    rf"(?P<base>(?:{PROJECT_PATH})?/openai/(?:(?P<v1>v1)|deployments/(?P<deployment>[^/]+))"
    r"|/openai(?=/responses))(?P<route>/.*)"
)
_STORAGE_PATH = re.compile(
    r"^/+(?:storage|tasks)\b|/state_stores\b|/storage/(?:responses|items|history)\b", re.I
)
_LEAVES_ITS_FOLDER = re.compile(r"/\s*\.\.?\s*(?:[/;]|$)|[%\\]|//")
# These hold a credential, mean something only to the emulator, or ask a proxy for another address.
_WITHHELD = re.compile(
    r"host|(?:proxy-)?authorization|(?:x-)?api-key|cookie|forwarded|x-(?:agent|forwarded|original|rewrite)-.*"
)

_Answer = Callable[[], Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class _Target:
    """The flag `option` sends the emulator's paths under `own_base` to the URL `base`."""

    option: str
    base: str
    own_base: str

    def url_of(self, request: web.Request) -> URL:
        return URL(self.base + request.rel_url.raw_path_qs.removeprefix(self.own_base), encoded=True)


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
        function = destinations.function
        self._scripted = ScriptedModel(function, emulator.clock) if function else None
        self._secret = secret
        self._guard = guard
        self._warn = warn
        self._stack = AsyncExitStack()
        self._azure_token: Callable[[], Awaitable[str]] | None = None

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        """Keep a client session open for as long as the application runs."""
        async with relay_session() as self._session, self._stack:
            yield

    def has_secret(self, request: web.Request) -> bool:
        """Tell whether the caller knows this run's secret, and so may borrow the user's credential."""
        offered = [request.headers.get("api-key", "")]  # Azure's OpenAI clients may send a key.
        with suppress(Refusal):
            offered.append(bearer_token(lower_case(request.headers)))
        return any(same_secret(credential, self._secret) for credential in offered)

    async def forward(self, request: web.Request, until_sent: AsyncExitStack) -> Response:
        """Answer a request under the fault rules. Closing `until_sent` ends the request that it made."""
        path = request.rel_url.raw_path
        model_route = _MODEL_ROUTE.fullmatch(path)
        try:
            self._guard.admit(request)
            user = user_of(lower_case(request.headers), self._emulator._users)
            if model_route:
                call = Call("call_model", user, key=model_route["route"].lstrip("/"))
                call.forward = await self._model_call(request, model_route, until_sent)
            else:
                call = Call("call_project", user, key=path.removeprefix(PROJECT_PATH).lstrip("/"))
                call.forward = self._project_call(request, until_sent)
        except Refusal as refusal:
            return self._emulator._refuse(refusal)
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

    async def _model_call(
        self, request: web.Request, route: re.Match[str], until_sent: AsyncExitStack
    ) -> _Answer:
        destinations = self._destinations
        if self._scripted and request.method == "POST" and route["route"] in self._scripted.ROUTES:
            return partial(self._scripted.answer, route["route"], await whole_body(request))
        if destinations.models:
            target = _Target("--models", destinations.models, route["base"])
        elif destinations.upstream:
            target = _Target("--upstream", f"{destinations.upstream}/openai/v1", route["base"])
        elif self._scripted:
            raise self._refusal(
                404,
                f"The model's route {route['route'][:40]!a} was called, and a function answers only Chat"
                " Completions and Responses. Add --upstream PROJECT_URL for the rest.",
            )
        else:
            raise self._refusal(
                404,
                "A model was called, and the emulator has no models. Add --models for an OpenAI-compatible"
                " server or a Python function, or --upstream PROJECT_URL for those of your Foundry project."
                " In a test, give foundry_agent a model.",
            )
        self._admit(request)
        url = target.url_of(request)
        if not route["v1"]:
            url = url.without_query_params("api-version")  # The v1 API refuses the dated versions.
        body = await self._with_chosen_model(request, unquote(route["deployment"] or ""))
        return partial(self._ask, target, url, request, body, until_sent)

    def _project_call(self, request: web.Request, until_sent: AsyncExitStack) -> _Answer:
        if not self._destinations.upstream:
            folder = request.rel_url.raw_path.removeprefix(PROJECT_PATH).split("/")[1]
            raise self._refusal(
                404,
                f"The project's {folder[:40]!a} routes were called, and are not emulated."
                " If you need them, add --upstream PROJECT_URL to use those of your Foundry project.",
            )
        self._admit(request)
        target = _Target("--upstream", self._destinations.upstream, PROJECT_PATH)
        return partial(self._ask, target, target.url_of(request), request, None, until_sent)

    def _admit(self, request: web.Request) -> None:
        """Refuse a request that may not borrow the user's credential, or that could leave its destination."""
        if not self.has_secret(request):
            message = (
                "A request was not forwarded, because it lacks the token of this run. DefaultAzureCredential"
                " gets it, given the variables that `run` sets and `serve` prints. Other clients must send"
                " the value of IDENTITY_HEADER as their bearer token."
            )
            self._warn(message)
            raise Refusal(401, message, headers={"WWW-Authenticate": "Bearer"})
        raw_path = request.rel_url.raw_path
        path = unquote(raw_path)
        if _LEAVES_ITS_FOLDER.search(path) or not (raw_path.isascii() and path.isprintable()):
            raise bad_request("path", "must be printable, with no empty or dot segment, backslash or %25")

    async def _with_chosen_model(self, request: web.Request, deployment: str) -> bytes | None:
        """Return the body with the model of `--model` or of the path, or None if it is to pass unread."""
        # A chat model cannot stand in for one that makes embeddings.
        chosen = None if request.path.endswith("/embeddings") else self._destinations.model
        model = chosen or deployment
        if not (model and request.body_exists and request.content_type == "application/json"):
            return None
        body = await whole_body(request)
        fields = json_object(body)
        if deployment or "model" in fields:
            return json.dumps(fields | {"model": model}).encode()
        return body

    async def _ask(
        self, target: _Target, url: URL, request: web.Request, body: bytes | None, until_sent: AsyncExitStack
    ) -> Response:
        headers = _decoded_headers(request, lambda name: not _WITHHELD.fullmatch(name))
        if body is not None:
            headers.popall("Content-Length", None)
        token = self._destinations.key if target.option == "--models" else await self._sign_in()
        if token:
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
            raise self._refusal(
                502, f"The server of {target.option}, {target.base}, did not answer: {reason}"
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
            raise self._refusal(
                502, f"The sign-in to Azure for --upstream failed. Try `az login`. {error}"
            ) from None

    def _refusal(self, status: int, message: str) -> Refusal:
        self._warn(message)  # A host may tell its caller only that there was an internal error.
        return Refusal(status, message)


def is_forwarded(path: str) -> bool:
    """Tell whether a path is the project's or a model's, and no part of storage however it is spelled."""
    if _STORAGE_PATH.search(unquote(path.removeprefix(PROJECT_PATH))):
        return False
    return path.startswith(f"{PROJECT_PATH}/") or bool(_MODEL_ROUTE.fullmatch(path))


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
