"""A proxy of the client's own, on stdio. It is started when it is needed, and again if it has gone.

It matches responses to requests, and leaves trying again to the caller. It runs on the event loop's callbacks and has
no task, so a client can be made in one task and closed in another.
"""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE
from typing import cast

from mcp_durable.client.link import LIMITS, Dropped, OnProgress, Refused
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import detaching
from mcp_durable.wire import messages
from mcp_durable.wire.lines import LineReader

_TO_EXIT = 5.0


class _ProxyProcess(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lines = LineReader(LIMITS, self._receive, lambda size, head, tail: None)
        self._waiting: dict[object, tuple[asyncio.Future[JsonObject | None], OnProgress]] = {}
        """Each request's response, which is `None` if the output ends first."""
        self._other_output = bytearray()
        """Why the proxy would not start, which it prints as indented JSON."""
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self.usable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._lines.feed(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.usable = False
            self._lines.finish()
            for request_id in list(self._waiting):
                self._respond(request_id, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set_result(None)

    def _receive(self, line: bytes) -> None:
        message = messages.object_in(line)
        params = object_at(message, "params")
        if "jsonrpc" not in message:
            self._other_output += line
        elif message.get("method") == "notifications/progress" and params.get("progressToken") in self._waiting:
            _, on_progress = self._waiting[params["progressToken"]]
            on_progress(params)
        elif "method" not in message and message.get("id") in self._waiting:
            self._respond(message["id"], message)

    def _respond(self, request_id: object, message: JsonObject | None) -> None:
        response, _ = self._waiting.pop(request_id)
        if not response.done():
            response.set_result(message)

    def _write(self, message: JsonObject) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(jsontext.encode(message) + b"\n")

    async def exchange(self, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        if self.usable and (response := await self._response_to(request, on_progress)):
            return response
        await self.close()
        if why := object_at(messages.object_in(self._other_output), "error").get("message"):
            raise Refused(f"The proxy did not start. {why}")
        raise Dropped(f"The proxy exited with status {self._process.get_returncode()}.", maybe_taken=True)

    async def _response_to(self, request: JsonObject, on_progress: OnProgress) -> JsonObject | None:
        response: asyncio.Future[JsonObject | None] = self._loop.create_future()
        self._waiting[request["id"]] = response, on_progress
        try:
            self._write(request)
            return await response
        except asyncio.CancelledError:
            # A reason that says timeout means that the caller left. Any other would cancel the call.
            leaving = {"requestId": request["id"], "reason": "The caller timed out or stopped waiting."}
            self._write(messages.notification("notifications/cancelled", leaving))
            raise
        finally:
            self._waiting.pop(request["id"], None)

    def stop_requests(self) -> None:
        for request_id in self._waiting:
            stopping = {"requestId": request_id, "reason": "The user stopped it."}
            self._write(messages.notification("notifications/cancelled", stopping))

    async def close(self) -> None:
        """This ends the launcher. Its worker goes on with the calls in flight."""
        self._stdin.close()
        await asyncio.wait([self._ended], timeout=_TO_EXIT)
        if not self._ended.done():
            with suppress(ProcessLookupError):
                self._process.terminate()
            await asyncio.wait([self._ended], timeout=_TO_EXIT)
        self._process.close()


class StdioLink:
    def __init__(self, options: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        self._command = [sys.executable, "-P", "-m", "mcp_durable", "serve", "--json", *options]
        self._cwd = cwd
        self._env = env
        self._starting = asyncio.Lock()
        self._proxy: _ProxyProcess | None = None
        self._closed = False

    async def exchange(self, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        async with self._starting:
            if self._closed:
                raise Refused("The client is closed.")
            if self._proxy is None or not self._proxy.usable:
                self._proxy = await self._start()
        return await self._proxy.exchange(request, on_progress)

    def stop_requests(self) -> None:
        """Cancel those that are open, and with them their calls."""
        if self._proxy:
            self._proxy.stop_requests()

    async def _start(self) -> _ProxyProcess:
        if self._proxy:
            await self._proxy.close()
        try:
            _, proxy = await asyncio.get_running_loop().subprocess_exec(
                _ProxyProcess,
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=None,
                cwd=self._cwd,
                env=self._env,
                **detaching.apart(),  # or Ctrl-C would cancel calls that the program can take up again by key
            )
        except OSError as error:
            raise Refused(f"The proxy did not start: {error}.") from None
        except NotImplementedError:
            why = "this event loop cannot start a process. On Windows, use asyncio's default loop, or a proxy's URL"
            raise Refused(f"The proxy did not start: {why}.") from None
        return proxy

    async def close(self) -> None:
        self._closed = True
        async with self._starting:
            if self._proxy:
                await self._proxy.close()
