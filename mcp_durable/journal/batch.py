"""Group commit: several writes in one transaction, each of which can fail alone."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_durable.journal.store import Sql


@dataclass(slots=True)
class Write:
    work: Callable[[Sql], Any]
    sync: bool
    future: asyncio.Future[Any]
    give_up: float
    """When to stop waiting for the lock, on the event loop's clock."""
    result: Any = None
    error: Exception | None = None


def run_each(batch: Sequence[Write], begin: Callable[[], Sql], *, fatal: type[Exception]) -> None:
    """Run the work of each write. A `fatal` error ends the transaction, and so is raised."""
    for write in batch:
        sql = begin()
        sql.run("SAVEPOINT one_write")
        try:
            write.result, write.error = write.work(sql), None
        except fatal:
            raise
        except Exception as error:
            write.error = error
            sql.run("ROLLBACK TO one_write")
        sql.run("RELEASE one_write")


def finish(batch: Sequence[Write]) -> None:
    for write in batch:
        if write.future.done():
            continue
        if write.error is None:
            write.future.set_result(write.result)
        else:
            write.future.set_exception(write.error)
