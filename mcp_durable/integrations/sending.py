"""Sends a call until it has ended or needs a person, through hand-offs, timeouts and losses of the proxy.

Every request of a call has the same tool-call id, which makes them one call to the proxy and to nobody else. So
nothing is sent twice to a tool that is not known to be behind it. How to send, and how to pause, is left to each
framework's module.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mcp_durable.core import meta
from mcp_durable.core.backoff import backoff

Result = TypeVar("Result")

MOST_LOSSES = 64
"""With the pauses between them, about a minute."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_AT_ONCE = 0.9
"""In seconds. An error that comes sooner may be an upstream's, which the proxy has replayed."""
_MOST_ECHOES = 3
"""After so many such errors in a row, with the proxy answering between them, the error is the upstream's own."""

_CONTROL_TOOL_WORDS = ("Get the result of an earlier call by its id", "Manage this server's unfinished or uncertain")
_STOPPING = "because the proxy is stopping"

# The frameworks wrap the SDK's errors in their own, and Strands keeps only the text. So they are known by their words.
_TIMEOUT = re.compile(r"Request '[\w/]+' timed out|Timed out while waiting for response|ReadTimeout|\ATimeoutError")
_LOSS = re.compile(
    r"Connection closed|Session terminated|Session not found|SSE stream (ended|failed)|HTTP request failed"
    r"|Server returned an error response|Server error '50[234]|Connection to the MCP server was closed"
    r"|All connection attempts failed|client initialization failed|Session task completed|The proxy lost this request"
    r"|\b(Connect|Read|Write|RemoteProtocol|ClosedResource|BrokenResource|ConnectionClosed)Error\b"
)


class Paused(Exception):
    """The call waits for a person. `details` is plain JSON, so that any checkpoint can keep it."""

    def __init__(self, call_id: str, awaits: str, command: str) -> None:
        super().__init__(f"Call {call_id} awaits a person: {command}")
        self.details = {"call_id": call_id, "awaits": awaits, "command": command}


@dataclass(frozen=True)
class Reply(Generic[Result]):
    """A result in the framework's own form, with the parts of it that are read here."""

    result: Result
    is_error: bool
    meta: Mapping[str, Any] | None
    text: str

    @classmethod
    def of_sdk(cls, result: Any) -> "Reply[Any]":
        """For a `CallToolResult`. SDK 2 renamed its fields."""
        is_error = getattr(result, "is_error", None) or getattr(result, "isError", False)
        text = getattr(result.content[0], "text", "") if result.content else ""
        return cls(result, bool(is_error), result.meta, text)

    @property
    def stamp(self) -> Mapping[str, Any]:
        stamp = (self.meta or {}).get(meta.CALL)
        return stamp if isinstance(stamp, Mapping) else {}


class Sender:
    """Sends the calls to one server, and remembers which of its tools are behind the proxy."""

    def __init__(self) -> None:
        self._is_proxy = False
        self._stamped: set[str] = set()
        """A gateway may have other tools beside ours, so an answer speaks for its own tool alone."""

    def is_durable(self, tool: str) -> bool:
        return self._is_proxy or tool in self._stamped

    def read_listing(self, tools: Iterable[Any], prefix: str = "") -> None:
        """A wrapper introduces itself as its upstream. So our control tool is the sign."""
        for tool in tools:
            if tool.name.startswith(f"{prefix}durable_") and (tool.description or "").startswith(_CONTROL_TOOL_WORDS):
                self._is_proxy = True

    async def send(
        self, tool: str, request: Callable[[bool], Awaitable[Reply[Result]]], reach: Callable[[], Awaitable[object]]
    ) -> Result:
        """The call's last result. Raises `Paused`, or the error that the framework would have seen.

        `request` is told whether to connect anew, since a session may not outlive a loss. `reach` asks the server
        something harmless, and raises if it is not there.
        """
        anew = False
        tries = losses = echoes = 0
        while True:
            began = time.monotonic()
            try:
                reply = await request(anew)
            except Exception as error:
                words = _words_of(error)
                if not self.is_durable(tool) or not (_TIMEOUT.search(words) or _LOSS.search(words)):
                    raise
                lasted = time.monotonic() - began >= _AT_ONCE
                if lasted and _TIMEOUT.search(words):
                    losses = echoes = 0
                    continue
                anew = True
                losses += 1
                echoes = echoes + 1 if not lasted and await _succeeds(reach) else 0
                if losses >= MOST_LOSSES or echoes >= _MOST_ECHOES:
                    raise
            else:
                if not self._goes_on(tool, reply):
                    return reply.result
                losses = echoes = 0
            await asyncio.sleep(backoff(tries, _SHORTEST_PAUSE, _LONGEST_PAUSE))
            tries += 1

    def _goes_on(self, tool: str, reply: Reply[Any]) -> bool:
        """Whether the result only says to ask again. Raises `Paused`."""
        stamp = reply.stamp
        if not stamp:
            return self.is_durable(tool) and reply.is_error and _STOPPING in reply.text
        self._stamped.add(tool)
        if not reply.is_error:
            return False
        call_id = stamp["id"]
        if stamp.get("pause_reason") == "approval":
            raise Paused(call_id, "approval", f"mcp-durable approve {call_id}")
        if stamp["state"] in ("held", "running") or stamp.get("settling"):
            return True
        if stamp["effect"] == "unknown" and stamp["state"] in ("unknown", "cancelled"):
            command = f"mcp-durable resolve {call_id} applied|not_applied|run_again --evidence TEXT"
            raise Paused(call_id, "verdict", command)
        return False


async def _succeeds(reach: Callable[[], Awaitable[object]]) -> bool:
    try:
        await reach()
    except Exception:
        return False
    return True


def _words_of(error: BaseException) -> str:
    """The class and message of an error, and of those that it wraps."""
    wrapped = list(error.exceptions) if isinstance(error, BaseExceptionGroup) else []
    if error.__cause__:
        wrapped.append(error.__cause__)
    return "\n".join([f"{type(error).__name__}: {error}", *map(_words_of, wrapped)])
