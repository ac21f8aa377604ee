"""One principal's OAuth tokens for one server, in a private file that every worker shares.

It knows the file and when a token expires, and leaves getting tokens to `login` and `credentials`. A reader never sees
half a file.
"""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import files, locks

LOCAL = "local:"
"""Begins the principal of this OS user in any workspace. All of those share the user's tokens."""

_LOCK_TIMEOUT = 45.0
_MARGIN = 30.0


@dataclass(frozen=True, repr=False)
class StoredLogin:
    tokens: JsonObject
    """As the SDK wrote them."""
    revoked: bool = False
    """The authorization server said that the refresh token is no good."""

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


class TokenFile:
    """Readers take no lock, since the file is replaced whole. Writers hold `locked`."""

    def __init__(self, home: Path, entry: ServerEntry, principal: str) -> None:
        owner = LOCAL if principal.startswith(LOCAL) else principal
        name = jsontext.digest([owner, entry.url, (entry.oauth or {}).get("client_id")])
        self.path = home / "tokens" / f"{name}.json"

    def read(self) -> StoredLogin | None:
        """`None` for a damaged file too, which the next login replaces."""
        try:
            stored = jsontext.loads(self.path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        tokens = jsontext.object_at(stored, "tokens")
        if not isinstance(tokens.get("access_token"), str):
            return None
        return StoredLogin(tokens, stored.get("revoked") is True)

    def write(self, login: StoredLogin) -> None:
        """Synced, because a refresh token that has rotated exists nowhere else."""
        files.write_atomically(self.path, jsontext.encode({"tokens": login.tokens, "revoked": login.revoked}))

    def locked(self) -> AbstractContextManager[object]:
        """Blocks. The kernel frees the lock of a process that dies."""
        return locks.locked(self.path.with_suffix(".lock"), _LOCK_TIMEOUT)
