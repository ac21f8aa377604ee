"""One principal's OAuth tokens for one server, in a private file that every worker shares.

It knows the file and when a token expires, and leaves getting tokens to others. A reader never sees half a file.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.principals import LOCAL
from mcp_durable.platform import files, locks

LOCK_TIMEOUT = 45.0
_MARGIN = 30.0


@dataclass(frozen=True, repr=False)
class StoredLogin:
    tokens: JsonObject
    """As the SDK wrote them."""
    revoked: bool = False
    """The authorization server said that the refresh token is no good."""

    @classmethod
    def of(cls, written: object) -> Self | None:
        tokens = jsontext.object_at(written, "tokens")
        if not isinstance(tokens.get("access_token"), str):
            return None
        return cls(tokens, jsontext.object_at(written).get("revoked") is True)

    def written(self) -> JsonObject:
        return {"tokens": self.tokens, "revoked": self.revoked}

    @property
    def access_token(self) -> str:
        return str(self.tokens["access_token"])

    @property
    def renewable(self) -> bool:
        return bool(self.tokens.get("refresh_token")) and not self.revoked

    def expired(self, *, nearly: bool = False) -> bool:
        issued, expires = self.tokens.get("issued_at"), self.tokens.get("expires_at")
        if not (isinstance(issued, int | float) and isinstance(expires, int | float)):
            return False
        if nearly:
            expires -= min(_MARGIN, (expires - issued) / 2)
        return time.time() >= expires


Change = Callable[[StoredLogin | None], StoredLogin | None]
"""From a login as it is to what it becomes. `None` is no login."""


def client_of(entry: ServerEntry) -> str:
    """Entries that share a URL and a client share their logins."""
    return jsontext.digest([entry.url, (entry.oauth or {}).get("client_id")])


class TokenFile:
    """A `LoginStore`. Readers take no lock, since the file is replaced whole."""

    def __init__(self, home: Path, entry: ServerEntry, principal: str) -> None:
        owner = LOCAL if principal.startswith(LOCAL) else principal  # this user has one login in every workspace
        name = jsontext.digest([owner, entry.url, (entry.oauth or {}).get("client_id")])
        self.path = home / "tokens" / f"{name}.json"

    def read(self) -> StoredLogin | None:
        """`None` for a damaged file too, which the next login replaces."""
        try:
            return StoredLogin.of(jsontext.loads(files.read(self.path)))
        except (FileNotFoundError, ValueError):
            return None

    def write(self, login: StoredLogin | None) -> None:
        if login:
            files.write_atomically(self.path, jsontext.encode(login.written()))
        else:
            files.remove(self.path)

    async def current(self) -> StoredLogin | None:
        return self.read()

    async def change(self, change: Change) -> None:
        await asyncio.to_thread(self._change, change)

    def _change(self, change: Change) -> None:
        with locks.locked(self.path.with_suffix(".lock"), LOCK_TIMEOUT):
            login = self.read()
            self.write(login)  # proves that the file can be written, before the only refresh token is spent
            self.write(change(login))
