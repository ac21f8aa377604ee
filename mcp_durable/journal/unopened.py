"""A store that a full disk has kept from opening, so that a worker can still serve plain reads.

Each use tries to open it again, and fails as a full journal does. Once it is open, this only passes things on.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from mcp_durable.journal.queue import WriteQueue
from mcp_durable.journal.sqlite.bells import Bells
from mcp_durable.journal.store import JournalError, Sql, Store, T, Witness
from mcp_durable.platform.lock_holders import LockHolder


class UnopenedStore:
    leases = False

    def __init__(self, home: Path, queue: WriteQueue, open_store: Callable[[], Store]) -> None:
        self.description = str(home)
        self.news = Bells(home)
        self._queue = queue
        self._open_store = open_store
        self._opened: Store | None = None
        self._worker_id: str | None = None

    @property
    def _store(self) -> Store:
        """Raises `JournalError`."""
        self._opened = self._opened or self._open_store()
        if self._worker_id:
            self._opened.enter(self._worker_id)
            self._worker_id = None
        return self._opened

    def enter(self, worker_id: str) -> None:
        self._worker_id = worker_id
        self.news.enter(worker_id)

    def flush_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        try:
            self._store.flush_soon()
        except JournalError as error:
            writes = list(self._queue.waiting)
            for write in writes:
                write.error = JournalError(error.message, code=error.code)
            self._queue.finish(writes)

    async def close(self) -> None:
        if self._opened:
            self._flush()
            await self._opened.close()

    @property
    def witness(self) -> Witness:
        return self._store.witness

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._store.read(work)

    look_up = read

    def glance(self, work: Callable[[Sql], T]) -> T | None:
        return self._opened.glance(work) if self._opened else None

    def size(self, sql: Sql) -> int:
        return self._store.size(sql)

    def damage(self, sql: Sql) -> list[str] | None:
        return self._store.damage(sql)

    def stalled_by(self) -> LockHolder | None:
        return self._store.stalled_by()

    def has_room_for(self, size: int) -> bool:
        return self._opened is not None and self._opened.has_room_for(size)

    def spare_room(self) -> bool:
        return self._opened is not None and self._opened.spare_room()

    def pruning(self) -> AbstractAsyncContextManager[None]:
        return self._store.pruning()

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool:
        return self._store.lives(worker_id, lease_until, now)

    def forget(self, worker_id: str) -> None:
        self._store.forget(worker_id)
