"""A user's login to one server, encrypted in the journal, where every replica finds it.

A refresh token is good once. So whoever changes a login first takes a lease on it, with a compare-and-set.
"""

import asyncio
import logging
from typing import TYPE_CHECKING, NamedTuple

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.journal import JournalError
from mcp_durable.upstream.logins.tokens import LOCK_TIMEOUT, Change, StoredLogin, TokenFile, client_of

if TYPE_CHECKING:
    from mcp_durable.upstream.logins.stores import Logins

logger = logging.getLogger(__name__)

_BETWEEN_LOOKS = 0.05


class Found(NamedTuple):
    version: int
    content: JsonObject
    """Empty if there is none, or none that our keys open."""
    now: float
    """On the journal's clock."""
    is_outdated: bool


class EncryptedRow:
    def __init__(self, logins: "Logins", principal: str, name: str) -> None:
        self._logins = logins
        self._principal = principal
        self._name = name
        self._warned_of = 0

    async def read(self) -> Found:
        row, now = await self._logins.journal.look_up(lambda tx: (tx.logins.get(self._principal, self._name), tx.now))
        if not row.version:
            return Found(0, {}, now, False)
        keys = self._logins.keys()
        content = keys.decrypt([self._principal, self._name], row.ciphertext)
        if content is None and row.version != self._warned_of:
            self._warned_of = row.version
            logger.warning(
                "A login of %s was encrypted with a key that this process lacks, so its user is asked for a new one. "
                "Give every replica the same durable.logins_key, and list an old key after the new.",
                printable(self._principal),
            )
        return Found(row.version, content or {}, now, bool(content) and keys.is_outdated(row.ciphertext))

    def replace(self, version: int, content: JsonObject, *, owed: bool = False) -> asyncio.Future[bool]:
        """False if it has moved on from that version."""
        principal, name = self._principal, self._name
        ciphertext = self._logins.keys().encrypt([principal, name], content)
        return self._logins.journal.write(
            lambda tx: tx.logins.replace(principal, name, version, ciphertext),
            sync=True,
            owed=owed,
            locking=f"logins/{principal}",
        )


class SharedLogin:
    def __init__(self, logins: "Logins", entry: ServerEntry, principal: str) -> None:
        self._logins = logins
        self._row = EncryptedRow(logins, principal, f"tokens/{client_of(entry)}")
        self._file = TokenFile(logins.home, entry, principal)
        self._latest: StoredLogin | None = None

    async def current(self) -> StoredLogin | None:
        """While the journal cannot be read, the last one seen."""
        try:
            self._latest = StoredLogin.of((await self._read()).content)
        except JournalError:
            if self._latest is None:
                raise
        return self._latest

    async def _read(self) -> Found:
        found = await self._row.read()
        if found.is_outdated and not _is_leased(found):
            await self._row.replace(found.version, found.content)
        elif earlier := self._file.read():  # where a release with journal format 2 has left it
            await self._row.replace(0, earlier.written())
            self._file.write(None)
        else:
            return found
        return await self._row.read()

    async def change(self, change: Change) -> None:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + LOCK_TIMEOUT
        while _is_leased(found := await self._read()) or not await self._logins.to_its_end(self._try(found, change)):
            if loop.time() > give_up:
                raise TimeoutError("another replica is changing it")
            await asyncio.sleep(_BETWEEN_LOOKS)

    async def _try(self, found: Found, change: Change) -> bool:
        """False if another was first."""
        if not await self._row.replace(found.version, {**found.content, "leased_until": found.now + LOCK_TIMEOUT}):
            return False
        login = StoredLogin.of(found.content)
        try:
            login = self._latest = await asyncio.to_thread(change, login)
        finally:
            await self._row.replace(found.version + 1, login.written() if login else {}, owed=True)
        return True


def _is_leased(found: Found) -> bool:
    """One that ends far ahead is from before the clock was set back. `now` may lag a little."""
    return bool(found.now < found.content.get("leased_until", 0) <= found.now + 2 * LOCK_TIMEOUT)
