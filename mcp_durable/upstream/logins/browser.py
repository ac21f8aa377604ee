"""A user's login to an upstream, made in their own browser by way of `serve --http`. Any replica takes any step.

1. A call that is refused for want of a login gives a *ticket*. It names the user and the server, and soon expires.
2. The user confirms it, and their browser is sent to the authorization server with a *voucher* in a cookie.
3. The browser comes back. Only with that voucher are the tokens fetched and stored, and then the ticket is spent.

Tickets and vouchers are encrypted, and are stored nowhere. The journal has the one login that a user has under way.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple

from mcp_durable.catalog.model import Catalog, ServerEntry
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.units import MINUTE
from mcp_durable.upstream.logins.shared import EncryptedRow, Found
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.logins.tokens import StoredLogin, client_of

LIFE = 15 * MINUTE
"""Of a ticket, and again of a voucher."""
_ASK_AGAIN = "Ask your agent to call the tool again, and open the link that it is given."


class Ticket(NamedTuple):
    principal: str
    server: str
    client: str
    """Of the server as it was in the catalog then."""
    scopes: list[str]
    """Beyond the usual ones."""
    site: str
    """Where a browser reaches this proxy."""
    logins_before: int
    expires_at: float
    state: str = ""
    """In a voucher: that of the authorization request which its browser was sent with."""


class Departure(NamedTuple):
    url: str
    state: str
    voucher: str


class BrowserLogins:
    """Each step raises `DurableError`, in words for the user, and `OSError` if the keys cannot be read."""

    def __init__(self, logins: Logins, catalog: Callable[[], Catalog], on_login: Callable[[str, str], None]) -> None:
        """`on_login` is told the principal and the server."""
        self._logins = logins
        self._catalog = catalog
        self._on_login = on_login

    async def issue(self, principal: str, entry: ServerEntry, scopes: Sequence[str], site: str) -> str:
        count = (await self._row(principal, client_of(entry)).read()).content.get("logins", 0)
        ticket = Ticket(principal, entry.name, client_of(entry), list(scopes), site, count, time.time() + LIFE)
        return self._encrypt("ticket", ticket)

    async def read(self, ticket: str) -> Ticket:
        return (await self._open("ticket", ticket))[0]

    async def begin(self, ticket: str, redirect_uri: str) -> Departure:
        asked, entry, found = await self._open("ticket", ticket)
        await asyncio.to_thread(import_module, "mcp_durable.wire.sdk")  # which would stall every connection
        from mcp_durable.wire import sdk

        earlier = await self._logins.of(entry, asked.principal).current()
        with sdk.failing_login(entry):
            login = await sdk.Login.begin(entry, asked.scopes, earlier.tokens if earlier else None)
            pending = await login.set_out(redirect_uri)
        await self._note(asked, found, {"logins": asked.logins_before, "pending": pending})
        voucher = asked._replace(state=pending["state"], expires_at=time.time() + LIFE)
        return Departure(pending["url"], pending["state"], self._encrypt("voucher", voucher))

    async def finish(self, voucher: str, server: str, query: str) -> Ticket:
        """`server` is the one whose redirect URI the browser has come back to, with this `query`."""
        asked, entry, found = await self._open("voucher", voucher)
        pending = found.content.get("pending")
        if not pending or (asked.state, asked.server) != (pending["state"], server):
            raise Refusal(f"This is not the latest login that was begun. {_ASK_AGAIN}")
        await asyncio.to_thread(import_module, "mcp_durable.wire.sdk")
        from mcp_durable.wire import sdk

        with sdk.failing_login(entry):
            tokens = await sdk.come_back(entry, pending, query)
        await self._note(asked, found, {"logins": asked.logins_before + 1})
        await self._logins.of(entry, asked.principal).change(lambda _: StoredLogin(tokens))
        self._on_login(asked.principal, entry.name)
        return asked

    def _row(self, principal: str, client: str) -> EncryptedRow:
        return EncryptedRow(self._logins, principal, f"pending/{client}")

    def _encrypt(self, kind: str, ticket: Ticket) -> str:
        """With no padding, which programs that find links in text would leave out."""
        return self._logins.keys().encrypt([kind], ticket._asdict()).decode().rstrip("=")

    async def _open(self, kind: str, text: str) -> tuple[Ticket, ServerEntry, Found]:
        padded = text + "=" * (-len(text) % 4)
        content = self._logins.keys().decrypt([kind], padded.encode("ascii", "replace"))
        if content is None:
            raise Refusal(f"This link is not whole, or was made by a replica with another logins_key. {_ASK_AGAIN}")
        ticket = Ticket(**content)
        if time.time() > ticket.expires_at:
            raise Refusal(f"This link has expired. {_ASK_AGAIN}")
        entry = self._catalog().servers.get(ticket.server)
        if entry is None or client_of(entry) != ticket.client:
            raise Refusal(f"That server has changed since this link was made. {_ASK_AGAIN}")
        found = await self._row(ticket.principal, ticket.client).read()
        if found.content.get("logins", 0) != ticket.logins_before:
            raise Refusal("This link is spent: a login has been made since.")
        return ticket, entry, found

    async def _note(self, ticket: Ticket, found: Found, content: dict[str, object]) -> None:
        if not await self._row(ticket.principal, ticket.client).replace(found.version, content):
            raise DurableError("Another login to this server was made at the same moment. Open the link again.")
