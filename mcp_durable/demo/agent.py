"""The demo's agent: an ordinary MCP client on stdio, which sends no idempotency key."""

import asyncio
import itertools
import os
import signal
from typing import NamedTuple

from mcp_durable.core import jsontext, meta
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import messages, revisions


class Mishap(Refusal):
    """A scene did not turn out as told."""

    code = "demo_failed"


class Pending(NamedTuple):
    id: int
    answer: asyncio.Future[JsonObject]


def stamp(result: JsonObject) -> JsonObject:
    """What the proxy says of the call that a result stands for."""
    return object_at(result, "_meta", meta.CALL)


class Agent:
    def __init__(self, process: asyncio.subprocess.Process, prefix: str) -> None:
        """`prefix` is what the bank's tool names begin with on this connection."""
        self.process = process
        self._prefix = prefix
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[JsonObject]] = {}
        self._reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        assert self.process.stdout
        async for line in self.process.stdout:
            message = jsontext.loads(line)
            if (answer := self._answers.pop(message.get("id"), None)) and not answer.done():
                answer.set_result(message)

    def _send(self, message: JsonObject) -> None:
        assert self.process.stdin
        self.process.stdin.write(jsontext.encode(message) + b"\n")

    def _request(self, method: str, params: JsonObject) -> Pending:
        pending = Pending(next(self._numbers), asyncio.get_running_loop().create_future())
        self._answers[pending.id] = pending.answer
        self._send(messages.request(pending.id, method, params))
        return pending

    async def greet(self) -> None:
        hello = {"protocolVersion": revisions.LEGACY[0], "capabilities": {}}
        await self.result(self._request("initialize", {**hello, "clientInfo": {"name": "demo", "version": "1"}}))
        self._send(messages.notification("notifications/initialized"))
        await self.result(self._request("tools/list", {}))

    def begin(self, tool: str, arguments: JsonObject, extra: JsonObject | None = None) -> Pending:
        return self._request("tools/call", {"name": self._prefix + tool, "arguments": arguments, "_meta": extra or {}})

    async def result(self, pending: Pending) -> JsonObject:
        """After a hand-off it does as it is told, and waits."""
        either: list[asyncio.Future[JsonObject] | asyncio.Task[None]] = [pending.answer, self._reading]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not pending.answer.done():
            raise Mishap(f"the agent's server exited with status {await self.process.wait()}")
        if error := pending.answer.result().get("error"):
            raise Mishap(f"the agent got an error: {error['message']}")
        result: JsonObject = pending.answer.result()["result"]
        if stamp(result).get("state") in ("held", "running"):
            wait = {"name": "durable_wait", "arguments": {"call_id": stamp(result)["id"]}}
            return await self.result(self._request("tools/call", wait))
        return result

    async def call(self, tool: str, arguments: JsonObject, extra: JsonObject | None = None) -> JsonObject:
        return await self.result(self.begin(tool, arguments, extra))

    def time_out(self, pending: Pending) -> None:
        """In the words of the TypeScript SDK's client."""
        reason = "McpError: MCP error -32001: Request timed out"
        self._send(messages.notification("notifications/cancelled", {"requestId": pending.id, "reason": reason}))

    async def kill(self) -> None:
        """As an editor does when it is closed: the whole process group, with no warning."""
        os.killpg(self.process.pid, signal.SIGKILL)
        await self.process.wait()
