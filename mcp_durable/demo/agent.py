"""The demo's agent: an ordinary MCP client on stdio, which sends no idempotency key.

It reads its server's output only while it waits for an answer, so it needs no task. One scene waits at a time.
"""

import asyncio
import itertools

from mcp_durable.core import jsontext, meta
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import detaching
from mcp_durable.wire import messages, revisions


class DemoFailed(Refusal):
    """A scene did not turn out as told."""

    code = "demo_failed"


def stamp(result: JsonObject) -> JsonObject:
    """What the proxy says of the call that a result stands for."""
    return object_at(result, "_meta", meta.CALL)


class Agent:
    def __init__(self, process: asyncio.subprocess.Process, prefix: str) -> None:
        """`prefix` is what the bank's tool names begin with on this connection."""
        self.process = process
        self._prefix = prefix
        self._numbers = itertools.count(1)
        self._answers: dict[object, JsonObject] = {}

    async def _answer_to(self, request_id: int) -> JsonObject:
        assert self.process.stdout
        while request_id not in self._answers:
            line = await self.process.stdout.readline()
            if not line:
                raise DemoFailed(f"the agent's server exited with status {await self.process.wait()}")
            message = jsontext.loads(line)
            self._answers[message.get("id")] = message
        return self._answers.pop(request_id)

    def _send(self, message: JsonObject) -> None:
        assert self.process.stdin
        self.process.stdin.write(jsontext.encode(message) + b"\n")

    def _request(self, method: str, params: JsonObject) -> int:
        request_id = next(self._numbers)
        self._send(messages.request(request_id, method, params))
        return request_id

    async def greet(self) -> None:
        hello = {"protocolVersion": revisions.LEGACY[0], "capabilities": {}}
        await self.result(self._request("initialize", {**hello, "clientInfo": {"name": "demo", "version": "1"}}))
        self._send(messages.notification("notifications/initialized"))
        await self.result(self._request("tools/list", {}))

    def begin(self, tool: str, arguments: JsonObject, extra: JsonObject | None = None) -> int:
        return self._request("tools/call", {"name": self._prefix + tool, "arguments": arguments, "_meta": extra or {}})

    async def result(self, request_id: int) -> JsonObject:
        """After a hand-off it does as it is told, and waits."""
        answer = await self._answer_to(request_id)
        if error := answer.get("error"):
            raise DemoFailed(f"the agent got an error: {error['message']}")
        result: JsonObject = answer["result"]
        if stamp(result).get("state") in ("held", "running"):
            wait = {"name": "durable_wait", "arguments": {"call_id": stamp(result)["id"]}}
            return await self.result(self._request("tools/call", wait))
        return result

    async def call(self, tool: str, arguments: JsonObject, extra: JsonObject | None = None) -> JsonObject:
        return await self.result(self.begin(tool, arguments, extra))

    def time_out(self, request_id: int) -> None:
        """In the words of the TypeScript SDK's client."""
        reason = "McpError: MCP error -32001: Request timed out"
        self._send(messages.notification("notifications/cancelled", {"requestId": request_id, "reason": reason}))

    async def kill(self) -> None:
        """As an editor does when it is closed: the whole process group, with no warning."""
        detaching.kill_as_an_editor_does(self.process.pid)
        await self.process.wait()
