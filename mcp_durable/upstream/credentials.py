"""The credentials that go with each HTTP request to one upstream, for one principal."""

from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.upstream.contract import LoginRequired, NotSent


class Credentials:
    def __init__(self, home: Path, entry: ServerEntry, principal: str) -> None:
        self.entry = entry
        self.secrets: tuple[str, ...] = ()

    async def token(self) -> str | None:
        return None

    async def refused(self, token: str | None, status: int, challenge: str) -> NotSent:
        return LoginRequired(f"Server {self.entry.name} answered HTTP {status}. Check its credentials.")
