"""Pools around the bank, and servers that misbehave to a script."""

import asyncio
import contextlib
import json
import sys
import textwrap
import time
from dataclasses import dataclass

import psutil

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.upstream.contract import ClientIdentity
from mcp_durable.upstream.pool import Pool
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import Limits
from tests.support.waiting import TIMEOUT

LEGACY = ClientIdentity()
MODERN = ClientIdentity(revisions.MODERN)
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "scripted"}}

# A legacy stdio server. A test supplies the body of `handle`, for every message after the handshake.
SCRIPT = """
import json, os, signal, subprocess, sys, time
def write(text): os.write(1, text.encode())
def send(**message): write(json.dumps({{"jsonrpc": "2.0", **message}}) + "\\n")
held = []
def handle(id, method, params, message):
{handle}
{before}
for line in sys.stdin:
    message = json.loads(line)
    if message.get("method") == "initialize":
        send(id=message["id"], result={hello})
    elif message.get("method") != "notifications/initialized":
        handle(message.get("id"), message.get("method"), message.get("params", {{}}), message)
{after}
"""


async def until(predicate):
    deadline = time.monotonic() + TIMEOUT
    while not (value := predicate()):
        assert time.monotonic() < deadline, "Still waiting"
        await asyncio.sleep(0.01)
    return value


async def outcome(exchange):
    """The answer, or the exception."""
    done, _ = await asyncio.wait([exchange.answer], timeout=TIMEOUT)
    assert done, "The request was left hanging"
    return exchange.answer.exception() or exchange.answer.result()


def call(upstream, tool, arguments=None, *, meta=None, **options):
    params = {"name": tool, "arguments": arguments or {}} | ({"_meta": meta} if meta else {})
    return upstream.send("tools/call", params, **options)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Ear:
    def __init__(self, reply=None):
        self.notices, self.questions, self.withdrawn = [], [], 0
        self.reply = reply

    def notified(self, method, params):
        self.notices.append((method.removeprefix("notifications/"), params))

    def within(self, whose):
        return self

    def forget(self):
        pass

    def changed(self):
        pass

    def heard(self, name):
        return [params for method, params in self.notices if method == name]

    async def asked(self, method, params):
        self.questions.append((method, params))
        try:
            await until(lambda: self.reply is not None)
        except asyncio.CancelledError:
            self.withdrawn += 1
            raise
        return {"result": self.reply}


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    message: dict


def http(status, body=b"", **headers):
    if not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"content_type": "application/json", **headers}
    fields = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n{fields}\r\n".encode() + body


def stream(text=""):
    return b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n" + text.encode()


def answer(request_id, **result):
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


class Scripted:
    """A legacy HTTP server. `respond(seen, writer)` gives a response's bytes, or None for the usual ones."""

    def __init__(self, respond):
        self.respond, self.seen, self.sessions, self._writers = respond, [], 0, []

    def calls(self, method="tools/call"):
        return [each for each in self.seen if each.message.get("method") == method]

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/mcp"
        return self

    def stop(self):
        self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {line.partition(":")[0].lower(): line.partition(":")[2].strip() for line in lines}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.seen.append(seen := Seen(*first.split()[:2], headers, json.loads(body or "{}")))
                data = self.respond(seen, writer)
                writer.write(data := self._usual(seen) if data is None else data)
                if b"connection: close" in data:
                    return

    def _usual(self, seen):
        if seen.message.get("method") == "initialize":
            self.sessions += 1
            return http(200, answer(seen.message["id"], **HELLO), mcp_session_id=f"s{self.sessions}")
        if "id" in seen.message and "method" in seen.message:
            return http(200, answer(seen.message["id"]))
        return http(202 if seen.method == "POST" else 405)


class World:
    def __init__(self, proxy, tasks):
        self.tasks = tasks
        self.proxy, self.ledger, self.ear = proxy, proxy.ledger, Ear()
        self._pools, self._servers = [], []

    def pool(self, limits=None, **options):
        place = {"home": self.proxy.home, "workspace": self.proxy.workspace}
        self._pools.append(
            Pool(self.tasks, **place, limits=limits or Limits(), listener_for=lambda _: self.ear, **options)
        )
        return self._pools[-1]

    def entry(self, *command, name="bank", transport="stdio", **fields):
        fields.setdefault("folder", str(self.proxy.workspace / fields.get("cwd", "")))
        return ServerEntry(name, name, transport, tuple(map(str, command)), **fields)

    def bank(self, *flags, transport="stdio", **fields):
        if transport == "stdio":
            return self.entry(*self.proxy.bank_command(*flags), **fields)
        return self.entry(transport=transport, url=self.proxy.bank(*flags, transport=transport)["url"], **fields)

    def script(self, handle="pass", before="", after="", **fields):
        handle = textwrap.indent(textwrap.dedent(handle), "    ")
        source = SCRIPT.format(handle=handle, before=before, after=after, hello=HELLO)
        return self.entry(sys.executable, "-S", "-c", source, **fields)

    async def scripted(self, respond, **fields):
        self._servers.append(server := await Scripted(respond).start())
        return server, self.entry(**{"transport": "http", "url": server.url, **fields})

    async def ready(self, entry, client=LEGACY, **options):
        upstream = self.pool(**options).get(entry, principal="local:test", client=client)
        await upstream.ready()
        return upstream

    async def logged(self, kind, count=1, **match):
        await until(lambda: len(self.ledger.entries(kind, **match)) >= count)
        return self.ledger.entries(kind, **match)

    async def close(self):
        for pool in self._pools:
            await pool.close()
        for server in self._servers:
            server.stop()
        await asyncio.sleep(0)
