"""A proxy of the client's own, on stdio. It is started when it is needed, and again if it has gone."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE

from mcp_durable.client.link import LIMITS, Dropped, Hear, Refused
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import messages

_TO_EXIT = 5.0


class _Proxy:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._waiting: dict[object, tuple[asyncio.Future[JsonObject], Hear]] = {}
        self.reading = asyncio.create_task(self._read())

    async def _read(self) -> str | None:
        """Returns why the proxy would not start, which it prints as indented JSON."""
        assert self._process.stdout
        other = bytearray()
        async for line in self._process.stdout:
            try:
                message = object_at(jsontext.loads(line))
            except ValueError:
                message = {}
            params = object_at(message, "params")
            if "jsonrpc" not in message:
                other += line
            elif message.get("method") == "notifications/progress" and params.get("progressToken") in self._waiting:
                self._waiting[params["progressToken"]][1](params)
            elif "method" not in message and message.get("id") in self._waiting:
                self._waiting.pop(message["id"])[0].set_result(message)
        await self.close()
        with suppress(ValueError):
            return object_at(jsontext.loads(other), "error").get("message")
        return None

    def _write(self, message: JsonObject) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(jsontext.encode(message) + b"\n")

    async def exchange(self, request: JsonObject, hear: Hear) -> JsonObject:
        response: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._waiting[request["id"]] = response, hear
        try:
            self._write(request)
            either: list[asyncio.Future[JsonObject] | asyncio.Task[str | None]] = [response, self.reading]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # A reason that says timeout means that the caller left. Any other would cancel the call.
            leaving = {"requestId": request["id"], "reason": "The caller timed out or stopped waiting."}
            self._write(messages.notification("notifications/cancelled", leaving))
            raise
        finally:
            self._waiting.pop(request["id"], None)
        if response.done():
            return response.result()
        if why := self.reading.result():
            raise Refused(f"The proxy did not start. {why}")
        raise Dropped(f"The proxy exited with status {self._process.returncode}.", maybe_taken=True)

    async def close(self) -> None:
        """This ends the launcher. Its worker goes on with the calls in flight."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            await asyncio.wait_for(self._process.wait(), _TO_EXIT)
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.terminate()


class StdioLink:
    def __init__(self, options: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        self._command = [sys.executable, "-P", "-m", "mcp_durable", "serve", "--json", *options]
        self._cwd = cwd
        self._env = env
        self._starting = asyncio.Lock()
        self._proxy: _Proxy | None = None

    async def exchange(self, request: JsonObject, hear: Hear) -> JsonObject:
        async with self._starting:
            if self._proxy is None or self._proxy.reading.done():
                try:
                    process = await asyncio.create_subprocess_exec(
                        *self._command, stdin=PIPE, stdout=PIPE, cwd=self._cwd, env=self._env, limit=LIMITS.size
                    )
                except OSError as error:
                    raise Refused(f"The proxy did not start: {error}.") from None
                self._proxy = _Proxy(process)
        return await self._proxy.exchange(request, hear)

    async def close(self) -> None:
        async with self._starting:
            if self._proxy:
                await self._proxy.close()
                await asyncio.wait([self._proxy.reading], timeout=_TO_EXIT)
