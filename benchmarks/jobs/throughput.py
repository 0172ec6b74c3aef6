"""Count the requests that the served emulator answers in a second, beside Azurite's tables.

Both keep 1 kB items in memory and speak HTTPS to 16 connections. A second is one of the server's CPU time,
so that the client's share of the machine does not count. Azurite is left out unless `azurite-table` is on
the path (`npm install -g azurite`).
"""

import asyncio
import base64
import hmac
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from email.utils import formatdate
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil
import trustme

from ..harness import heading, row
from .emulator import segment

CONNECTIONS = 16
ITEMS = 500
TEXT = "x" * 1000


class Server:
    def __init__(self, process, url, ca_file):
        self.process, self.url = psutil.Process(process.pid), url
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file))
        self.session = aiohttp.ClientSession(connector=connector, raise_for_status=True)

    async def send(self, method, path, body=None, **query):
        headers = self.headers(path)
        async with self.session.request(
            method, self.url + path, json=body, params=query, headers=headers
        ) as reply:
            await reply.read()

    async def rate(self, operation, requests):
        numbers = iter(range(requests))

        async def client():
            for number in numbers:
                await getattr(self, operation)(number % ITEMS)

        started = self.cpu_seconds()
        await asyncio.gather(*(client() for _ in range(CONNECTIONS)))
        return requests / (self.cpu_seconds() - started)

    def cpu_seconds(self):
        times = self.process.cpu_times()
        return times.user + times.system


class Ours(Server):
    def headers(self, path):
        return {"Authorization": "Bearer benchmark"}

    def send(self, method, path, body=None, **query):
        return super().send(method, f"/storage/state_stores{path}", body, **query, **{"api-version": "v1"})

    def create(self):
        return self.send("POST", "", {"name": "s"})

    def put(self, number):
        body = {"value": {"text": TEXT}, "tags": {"group": str(number // 20)}}
        return self.send("PUT", f"/{segment('s')}/items/{segment(str(number))}", body)

    def get(self, number):
        return self.send("GET", f"/{segment('s')}/items/{segment(str(number))}")

    def page(self, number):
        return self.send("GET", f"/{segment('s')}/items:keys", **{"tags.group": number // 20})


class Azurite(Server):
    account, key = "benchmark", os.urandom(32)

    def headers(self, path):
        date = formatdate(usegmt=True)
        signature = hmac.digest(self.key, f"{date}\n/{self.account}/{self.account}{path}".encode(), "sha256")
        return {
            "Authorization": f"SharedKeyLite {self.account}:{base64.b64encode(signature).decode()}",
            "Accept": "application/json;odata=nometadata",
            "x-ms-date": date,
            "x-ms-version": "2019-02-02",
        }

    def create(self):
        return self.send("POST", "/Tables", {"TableName": "items"})

    def put(self, number):
        return self.send("PUT", f"/items(PartitionKey='{number // 20}',RowKey='{number}')", {"text": TEXT})

    def get(self, number):
        return self.send("GET", f"/items(PartitionKey='{number // 20}',RowKey='{number}')")

    def page(self, number):
        query = {"$filter": f"PartitionKey eq '{number // 20}'", "$select": "RowKey", "$top": 20}
        return self.send("GET", "/items()", **query)


@asynccontextmanager
async def running(*command, **options):
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=subprocess.PIPE, **options)
    try:
        yield process
    finally:
        process.terminate()
        await process.wait()


async def start_ours(stack):
    command = [sys.executable, "-m", "foundry_emulator", "serve", "--json", "--port", 0]
    process = await stack.enter_async_context(running(*command))
    announced = json.loads(await process.stdout.readline())
    return Ours(process, announced["endpoint"], announced["ca_file"])


async def start_azurite(stack):
    folder = Path(stack.enter_context(TemporaryDirectory()))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["azurite-table", "--silent", "--disableTelemetry", "--inMemoryPersistence"]
    command += ["--tablePort", port, "--cert", "server.pem", "--key", "server.pem"]
    accounts = {"AZURITE_ACCOUNTS": f"{Azurite.account}:{base64.b64encode(Azurite.key).decode()}"}
    process = await stack.enter_async_context(running(*command, cwd=folder, env=os.environ | accounts))
    async for line in process.stdout:
        if b"successfully" in line:
            break
    return Azurite(process, f"https://127.0.0.1:{port}/{Azurite.account}", folder / "ca.pem")


async def main(requests: int = 2000, rounds: int = 5) -> None:
    async with AsyncExitStack() as stack:
        servers = [await start_ours(stack)]
        if shutil.which("azurite-table"):
            servers.append(await start_azurite(stack))
        for server in servers:
            await stack.enter_async_context(server.session)
            await server.create()
        heading("Request", *["The emulator", "Azurite", "Ratio"][: 2 * len(servers) - 1])
        for operation in ("put", "get", "page"):
            samples = [[await server.rate(operation, requests) for server in servers] for _ in range(rounds)]
            ours, *peer = (median(rates) for rates in zip(*samples, strict=True))
            comparison = [f"{peer[0]:,.0f}", f"{ours / peer[0]:.2f}"] if peer else []
            row(operation, f"{ours:,.0f}", *comparison)
