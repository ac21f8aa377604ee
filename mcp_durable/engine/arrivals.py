"""Keeping a connection's calls in their order, although a large one takes many turns to be made ready.

A call joins the line only if it is large, or if its connection has a line already. So most never do.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Arrivals:
    def __init__(self) -> None:
        self.last_of: dict[str, asyncio.Event] = {}
        """By connection: set once the latest call in its line has had its turn."""

    @asynccontextmanager
    async def turn(self, connection: str | None) -> AsyncIterator[None]:
        """The next call goes on at the first `await` after this block. Requests with no connection have no order."""
        if connection is None:
            yield
            return
        ahead, over = self.last_of.get(connection), asyncio.Event()
        self.last_of[connection] = over
        try:
            if ahead:
                await ahead.wait()
            yield
        finally:
            over.set()
            if self.last_of.get(connection) is over:
                del self.last_of[connection]
