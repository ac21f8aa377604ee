"""The client for code with no event loop."""

import asyncio
import threading
from collections.abc import Coroutine, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

from mcp_durable.client.calling import AsyncClient, StrPath, Verdict
from mcp_durable.client.outcomes import NotSent, Result

T = TypeVar("T")


class Client:
    """`AsyncClient`, on a thread of its own. Any number of threads may share one, and it works in a notebook."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        config: StrPath | Sequence[StrPath] = (),
        home: StrPath | None = None,
        workspace: StrPath | None = None,
        reconnect_for: float = 60.0,
    ) -> None:
        self._client = AsyncClient(
            url, token=token, config=config, home=home, workspace=workspace, reconnect_for=reconnect_for
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp-durable-client", daemon=True)
        self._thread.start()
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._closed:
                work.close()
                raise NotSent("The client is closed.")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C: stop waiting, and leave the call running

    async def _wind_down(self) -> None:
        await self._client.close()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in (await asyncio.wait(others, timeout=2))[1]:
                task.cancel()
            await asyncio.wait(others)
        await self._loop.shutdown_asyncgens()

    def close(self) -> None:
        """Calls that have not ended go on."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """See `AsyncClient.call`."""
        return self._run(self._client.call(tool, arguments, key=key, timeout=timeout))

    def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        not_before: datetime | None = None,
    ) -> str:
        """See `AsyncClient.start`."""
        return self._run(self._client.start(tool, arguments, key=key, not_before=not_before))

    def wait(self, call_id: str, *, timeout: float | None = None) -> Result:
        """See `AsyncClient.wait`."""
        return self._run(self._client.wait(call_id, timeout=timeout))

    def cancel(self, call_id: str) -> None:
        """See `AsyncClient.cancel`."""
        self._run(self._client.cancel(call_id))

    def resolve(self, call_id: str, outcome: Verdict, evidence: str) -> None:
        """See `AsyncClient.resolve`."""
        self._run(self._client.resolve(call_id, outcome, evidence))
