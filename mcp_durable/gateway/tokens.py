"""Noticing that an envelope token has died, while something that it opened is still open.

A token is checked when a request arrives. A stream or a session lasts longer than that, so its envelope is read again
whenever one may have died. What then ends is left to whoever watches.
"""

import asyncio
import time
from collections.abc import Callable, Mapping

import anyio
from anyio.abc import TaskGroup

from mcp_durable.core import envelopes
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import Engine, JournalError
from mcp_durable.platform.tasks import logged

OnDeath = Callable[[str], None]
"""It is called once, with words for the token's holder."""

_BETWEEN_LOOKS = 0.25
_REST_PER_LOOK = 4  # so that looking takes at most a fifth of the time, however many tokens there are


class TokenWatch:
    def __init__(self, owner: TaskGroup, engine: Engine) -> None:
        self._engine = engine
        self._tasks = logged(owner, "Watching tokens")
        self._watchers: dict[OnDeath, Caller] = {}
        self._looking = False
        self._look_wanted = asyncio.Event()
        self._news: asyncio.Future[None] | None = None

    def add(self, caller: Caller, on_death: OnDeath) -> None:
        """A root envelope has no token, and never dies."""
        if caller.delegated:
            self._watchers[on_death] = caller
            self._look_wanted.set()  # it may have died since it was checked
            if not self._looking:
                self._looking = True
                self._tasks.start(self._look_while_watched)

    def remove(self, on_death: OnDeath) -> None:
        self._watchers.pop(on_death, None)

    async def _look_while_watched(self) -> None:
        try:
            await anyio.sleep(_BETWEEN_LOOKS)  # most requests are over by then
            while self._watchers:
                if self._news is None or self._news.done():
                    self._news = self._engine.tokens.may_have_died.wait()
                    self._news.add_done_callback(lambda _: self._look_wanted.set())
                self._look_wanted.clear()
                began = time.process_time()
                await self._look()
                took = min(time.process_time() - began, 1.0)
                await anyio.sleep(max(_BETWEEN_LOOKS, _REST_PER_LOOK * took))
                await self._look_wanted.wait()
        finally:
            self._looking = False

    async def _look(self) -> None:
        callers = {caller.envelope.id: caller for caller in self._watchers.values()}
        deaths = await self._deaths(list(callers.values()))
        for on_death, caller in list(self._watchers.items()):
            if (why := deaths.get(caller.envelope.id)) and self._watchers.pop(on_death, None):
                on_death(f"The envelope token is dead: {why}. Stop this work.")

    async def _deaths(self, callers: list[Caller]) -> Mapping[str, str | None]:
        try:
            return await self._engine.tokens.deaths(callers)
        except JournalError:  # an expiry is known without the journal
            return {each.envelope.id: envelopes.death(each.chain, time.time()) for each in callers}
