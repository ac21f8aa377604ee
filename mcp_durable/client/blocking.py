"""The client for code with no event loop.

It runs an `AsyncClient` on a thread, and adds nothing to what that does. Each method's work is a task of one anyio
portal, and none outlives `close`.
"""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any, Self, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from mcp_durable.client.bearer import Token
from mcp_durable.client.calling import AsyncClient, StrPath, Verdict
from mcp_durable.client.outcomes import NotSent, Result

T = TypeVar("T")

_TIME_TO_FINISH = 2.0
"""A request that is under way at a close gets this long to say how its call stands."""


async def _serve(opened: Future[BlockingPortal]) -> None:
    with anyio.CancelScope() as scope:
        async with BlockingPortal() as portal:
            opened.set_result(portal)
            await portal.sleep_until_stopped()
            scope.deadline = anyio.current_time() + _TIME_TO_FINISH


class Client:
    """`AsyncClient`, on a thread of its own. Any number of threads may share one, and it works in a notebook."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: Token | None = None,
        run: str | None = None,
        attempt: str | None = None,
        config: StrPath | Sequence[StrPath] = (),
        home: StrPath | None = None,
        workspace: StrPath | None = None,
        reconnect_for: float = 60.0,
    ) -> None:
        self._client = AsyncClient(
            url,
            token=token,
            run=run,
            attempt=attempt,
            config=config,
            home=home,
            workspace=workspace,
            reconnect_for=reconnect_for,
        )
        # A daemon, so that a client that is never closed does not keep its program from ending.
        opened: Future[BlockingPortal] = Future()
        self._thread = threading.Thread(target=anyio.run, args=(_serve, opened), name="mcp-durable-client", daemon=True)
        self._thread.start()
        self._portal = opened.result()
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        with self._lock:
            if self._closed:
                raise NotSent("The client is closed.")
            future = self._portal.start_task_soon(work)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C: stop waiting, and leave the call running

    def close(self) -> None:
        """Calls that have not ended go on."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._portal.call(self._client.close)
        self._portal.call(self._portal.stop)
        self._thread.join()

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """See `AsyncClient.call`."""
        return self._run(lambda: self._client.call(tool, arguments, key=key, timeout=timeout))

    def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        not_before: datetime | None = None,
    ) -> str:
        """See `AsyncClient.start`."""
        return self._run(lambda: self._client.start(tool, arguments, key=key, not_before=not_before))

    def wait(self, call_id: str, *, timeout: float | None = None) -> Result:
        """See `AsyncClient.wait`."""
        return self._run(lambda: self._client.wait(call_id, timeout=timeout))

    def cancel(self, call_id: str) -> None:
        """See `AsyncClient.cancel`."""
        self._run(lambda: self._client.cancel(call_id))

    def resolve(self, call_id: str, outcome: Verdict, evidence: str) -> None:
        """See `AsyncClient.resolve`."""
        self._run(lambda: self._client.resolve(call_id, outcome, evidence))
