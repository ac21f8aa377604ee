"""Who may use the console, and as whom.

`mcp-durable console` admits whoever has the token that it printed. A team's server admits its operators, and the
approvers whom a rule names. What each may then do is left to the engine. No other site can act in their name.
"""

import re
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from starlette.requests import Request

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import approvers
from mcp_durable.engine.actors import Actor
from mcp_durable.gateway.http.access import Access
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.platform.peers import Peer

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port: it may be forwarded
_TICKET_LIFE = 120
_CHALLENGE = {"www-authenticate": "Bearer"}


class Door(Protocol):
    """Each method raises `HttpError` to refuse."""

    def check_host(self, headers: Mapping[str, str]) -> None: ...

    async def actor(self, request: Request) -> Actor: ...

    def redeem(self, ticket: str, peer: Peer) -> str:
        """The token that a ticket stands for."""
        raise HttpError(401, "That link has been used, or has expired. Open the one that was printed.", _CHALLENGE)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode("utf-8", "replace"), secret.encode())


class TokenDoor(Door):
    """For this machine's user, who has the token that `console` printed."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(32)
        self._ticket: tuple[str, float] | None = None

    def ticket(self) -> str:
        """Good for one use, by our own user. A browser is started with this, since others can read its command line."""
        self._ticket = secrets.token_urlsafe(32), time.monotonic() + _TICKET_LIFE
        return self._ticket[0]

    def redeem(self, ticket: str, peer: Peer) -> str:
        if peer is Peer.STRANGER:
            raise HttpError(
                401, "That link is for the console's own OS user. Open the one that was printed.", _CHALLENGE
            )
        if self._ticket and _same(ticket, self._ticket[0]) and time.monotonic() < self._ticket[1]:
            self._ticket = None
            return self.token
        return super().redeem(ticket, peer)

    def check_host(self, headers: Mapping[str, str]) -> None:
        if not _LOOPBACK.fullmatch(headers.get("host", "")):
            raise HttpError(403, "That Host is not this console's. Open the link that `mcp-durable console` printed.")

    async def actor(self, request: Request) -> Actor:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not _same(token.strip(), self.token):
            raise HttpError(401, "This console needs the token that its command printed.", _CHALLENGE)
        return Actor.local_operator()


class OperatorDoor(Door):
    """For a team's operators and approvers. They act under their own names, so none approves their own call."""

    def __init__(self, access: Access, settings: Callable[[], Settings]) -> None:
        self._access = access
        self._settings = settings

    def check_host(self, headers: Mapping[str, str]) -> None:
        self._access.check_site(headers)

    async def actor(self, request: Request) -> Actor:
        identity = await self._access.identify(request.headers, ClientSocket.of(request.scope))
        if identity.operator or not identity.caller.delegated:
            actor = Actor.person(identity.caller, operator=identity.operator)
            rules = self._settings().tools.values()
            if identity.operator or any(approvers.is_named(rule.approval, actor.names) for rule in rules):
                return actor
        needs = "durable.auth's operator_role, or a token from `mcp-durable operator`"
        raise HttpError(403, f"The console is for operators, and for approvers whom a rule names. It needs {needs}.")


def check_site(headers: Mapping[str, str], *, opening: bool) -> None:
    """Another site may link to the page, which holds nothing, and may ask for no more. Another port is another site."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is None:
        ours = origin is None or origin.lower().partition("://")[2] == headers.get("host", "").lower()
    else:
        ours = site in ("same-origin", "none") or (opening and headers.get("sec-fetch-dest") == "document")
    if not ours:
        raise HttpError(403, "The console takes no requests from other sites.")
