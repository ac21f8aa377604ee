"""Where a login is kept. This machine's user has files in the home. Every other principal has rows in the journal."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.settings import Settings
from mcp_durable.core.principals import LOCAL
from mcp_durable.journal import Journal
from mcp_durable.upstream.logins.tokens import Change, StoredLogin, TokenFile

if TYPE_CHECKING:
    from mcp_durable.upstream.logins.keys import Keys

T = TypeVar("T")


class LoginStore(Protocol):
    """One principal's login to one server. Both methods raise `OSError` and `JournalError`."""

    async def current(self) -> StoredLogin | None: ...

    async def change(self, change: Change) -> None:
        """It runs on a thread, while no other process may change this login. What it returns is on disk afterwards.

        No cancel comes between the two, because a refresh token that has rotated exists nowhere else.
        """
        ...


class Logins:
    def __init__(self, home: Path, journal: Journal | None = None, settings: Callable[[], Settings] = Settings) -> None:
        """With no journal, every login is a file."""
        self.home = home
        self._journal = journal
        self._settings = settings
        self._changes: set[asyncio.Task[Any]] = set()

    @property
    def journal(self) -> Journal:
        assert self._journal, "only a worker makes shared logins"
        return self._journal

    def keys(self) -> "Keys":
        """Read anew each time, so that a rotation needs no restart. Raises `OSError`."""
        from mcp_durable.upstream.logins.keys import Keys

        return Keys(self._settings(), self.home)

    def of(self, entry: ServerEntry, principal: str) -> LoginStore:
        if principal.startswith(LOCAL) or self._journal is None:
            return TokenFile(self.home, entry, principal)
        from mcp_durable.upstream.logins.shared import SharedLogin

        return SharedLogin(self, entry, principal)

    async def to_its_end(self, change: Coroutine[Any, Any, T]) -> T:
        """It goes on if its caller is cancelled, and `close` waits for it."""
        self._changes.add(task := asyncio.ensure_future(change))
        task.add_done_callback(self._changes.discard)
        return await asyncio.shield(task)

    async def close(self) -> None:
        if self._changes:
            await asyncio.wait(self._changes)
