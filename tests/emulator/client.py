"""A bare State Store client, written from the contract. It never retries, and sends what it is given."""

import base64
import json
import ssl
from urllib.parse import quote, urlencode

import aiohttp
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.rest import HttpRequest

SDK_BASE = "storage/state_stores"
AGENT_BASE = "agents/helper/endpoint/state_stores"


def segment(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def item_path(key, store="s"):
    return f"/{segment(store)}/items/{segment(key)}"


def ok(response):
    assert response.status_code in (200, 201), response.text()
    return response.json()


def refusal(response):
    """The status and `param` of an error, which must come in the service's envelope."""
    error = response.json()["error"]
    assert error["code"] and error["message"]
    return response.status_code, error.get("param")


class Client:
    """The store is called "s" unless another is named."""

    def __init__(self, transport, endpoint, base=SDK_BASE, headers=None):
        self.transport, self.endpoint, self.base = transport, endpoint, base
        self.headers = {"Authorization": "Bearer anything", **(headers or {})}

    @classmethod
    def of(cls, backend, base=SDK_BASE):
        """A client of an emulator or of a server."""
        return cls(backend.transport(), backend.endpoint, base)

    def sending(self, headers):
        return Client(self.transport, self.endpoint, self.base, self.headers | headers)

    async def send(self, method, path="", body=None, query=None):
        if not isinstance(query, str):
            query = urlencode({"api-version": "v1", **(query or {})}, quote_via=quote)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = f"{self.endpoint}/{self.base}{path}?{query}"
        return await self.transport.send(HttpRequest(method, url, headers=self.headers, content=content))

    async def create_store(self, name="s", **fields):
        return await self.send("POST", body={"name": name, **fields})

    async def store(self, method, name="s", body=None):
        return await self.send(method, f"/{segment(name)}", body)

    async def create(self, key, value=None, store="s", **fields):
        return await self.send(
            "POST", f"/{segment(store)}/items", {"key": key, "value": value or {}, **fields}
        )

    async def put(self, key, value=None, store="s", **fields):
        return await self.send("PUT", item_path(key, store), {"value": value or {}, **fields})

    async def get(self, key, store="s"):
        return await self.send("GET", item_path(key, store))

    async def delete(self, key, store="s"):
        return await self.send("DELETE", item_path(key, store))

    async def list(self, store="s", tags=None, **query):
        query |= {f"tags.{name}": value for name, value in (tags or {}).items()}
        return await self.send("GET", f"/{segment(store)}/items:keys", query=query)

    async def page(self, **query):
        return [entry["key"] for entry in ok(await self.list(**query))["data"]]

    async def pages(self, **query):
        pages = [ok(await self.list(**query))]
        while pages[-1]["has_more"]:
            assert len(pages) < 1000
            pages.append(ok(await self.list(**query, after=pages[-1]["last_id"])))
        return pages

    async def keys(self, order="asc", **query):
        return [entry["key"] for page in await self.pages(order=order, **query) for entry in page["data"]]


class Responses:
    """A bare client of Responses storage."""

    def __init__(self, client, call_id=None):
        headers = client.headers | ({"x-agent-foundry-call-id": call_id} if call_id else {})
        self.send = Client(client.transport, client.endpoint, "storage", headers).send

    async def create(self, name, inputs=(), outputs=(), history=(), **fields):
        """`inputs` and `outputs` are the ids of messages."""
        response = {"id": name, "output": list(map(message, outputs)), **fields}
        body = {"response": response, "input_items": list(map(message, inputs)), "history_item_ids": history}
        return await self.send("POST", "/responses", body)

    async def update(self, name, outputs=(), **fields):
        return await self.send(
            "POST", _path(name), {"id": name, "output": list(map(message, outputs)), **fields}
        )

    async def get(self, name):
        return await self.send("GET", _path(name))

    async def delete(self, name):
        return await self.send("DELETE", _path(name))

    async def inputs(self, name, **query):
        return await self.send("GET", f"{_path(name)}/input_items", query=query)

    async def items(self, *ids):
        return ok(await self.send("POST", "/items/batch/retrieve", {"item_ids": ids}))

    async def history(self, **query):
        return await self.send("GET", "/history/item_ids", query=query)


def conversations(client, user):
    """Return a client whose paths are those under the front door's `conversations`."""
    base = "agents/helper/endpoint/protocols/openai/conversations"
    return Client(client.transport, client.endpoint, base, {"x-ms-user-identity": user})


def message(name):
    return {"id": name, "type": "message", "content": f"text of {name}"}


def _path(response_id):
    return f"/responses/{quote(response_id, safe='')}"


def served_client(announced):
    """A client of a `serve` process, given its announcement. Close its transport."""
    trust = ssl.create_default_context(cafile=announced["ca_file"])
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust))
    return Client(AioHttpTransport(session=session), announced["endpoint"])
