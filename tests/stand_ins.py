"""A server on loopback that stands in for a model server, a Foundry project or an identity service."""

import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from aiohttp import web

from foundry_emulator.server.listening import listen, serve

AZURE_TOKEN = "token-of-the-user"


@contextmanager
def stand_in(answer, host="127.0.0.1", port=0):
    """Serve `answer(request)` from a thread, and keep each request but those for tokens and readiness."""
    requests = []

    async def handle(request):
        if request.path == "/token":
            return token(request)
        if request.path != "/readiness" and request.method != "OPTIONS":
            headers = {name.lower(): value for name, value in request.headers.items()}
            body = await request.read()
            requests.append(SimpleNamespace(path=request.raw_path, headers=headers, body=body))
        return await answer(request)

    app = web.Application(client_max_size=2**24)
    app.add_routes([web.route("*", "/{path:.*}", handle)])
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        serve(app, listener, stack)
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, port=port, project=f"{url}/api/projects/real", requests=requests)


def token(request):
    asked = (request.headers.get("X-IDENTITY-HEADER"), request.query.get("resource"))
    if asked != ("signed in", "https://ai.azure.com"):
        return web.json_response({"error": "nobody is signed in"}, status=400)
    expiry = str(int(time.time()) + 3600)
    return web.json_response({"access_token": AZURE_TOKEN, "expires_on": expiry, "resource": asked[1]})


def signed_in_at(server):
    """Return the variables with which `DefaultAzureCredential` asks this stand-in, and nothing else."""
    return {
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": f"{server.url}/token",
        "IDENTITY_HEADER": "signed in",
    }
