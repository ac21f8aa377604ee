"""Who may reach the HTTP server, as whom, and how often.

This knows the names that the server answers to, how a bearer token is presented, and each holder's rate. What a
caller may do is left to the gateway. With no token, only our own OS user and root get in, and a token that is bad never
falls back to that.
"""

import ipaddress
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, patterns
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.hosts import is_loopback
from mcp_durable.core.notices import NOT_TAKEN
from mcp_durable.core.plain import TOKEN_PREFIX
from mcp_durable.engine.callers import BadToken, Caller
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.gateway.server import Gateway
from mcp_durable.platform.peers import Peer

if TYPE_CHECKING:
    from mcp_durable.gateway.http.issuer import Issuer

_LONGEST_SITE = 1024
_NEEDS_A_TOKEN = {
    Peer.STRANGER: "Without a token, this server admits only its own OS user, and this connection is not that user's.",
    Peer.UNKNOWABLE: "This system cannot tell which OS user is calling, so this server needs a bearer token.",
}


@lru_cache(maxsize=256)
def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        return "" if parts.username is not None else parts.hostname or ""
    except ValueError:
        return ""


def require_auth_off_loopback(host: str, settings: Settings) -> None:
    if settings.auth is None and not is_loopback(host):
        raise ConfigError(
            f"Refusing to listen on {host}, which is not loopback, without durable.auth: anyone who reached it could "
            'call your tools. Set "auth": "tokens" or an OAuth issuer, or listen on 127.0.0.1.'
        )


@dataclass(frozen=True)
class Identity:
    caller: Caller
    operator: bool = False
    """It has the issuer's operator role, or an operator's token."""
    expires_at: float | None = None
    """When its access token stops being accepted."""

    @property
    def has_token(self) -> bool:
        return self.caller.delegated or self.expires_at is not None


class Access:
    """Of its settings only the rate limit follows an edit, which must not open a running server."""

    def __init__(self, gateway: Gateway, current: Callable[[], Settings], host: str, anonymous: Caller) -> None:
        self._gateway = gateway
        self._current = current
        self._settings = settings = current()
        self.needs_tokens = settings.auth is not None
        self._host = host
        self._anonymous = Identity(anonymous)
        self._allows_host = lru_cache(maxsize=256)(self._judge_host)
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()  # the longest unused first
        self.issuer: Issuer | None = None
        if settings.auth and settings.auth.oauth:
            from mcp_durable.gateway.http import issuer

            self.issuer = issuer.Issuer(settings.auth.oauth)

    def check_site(self, headers: Mapping[str, str]) -> None:
        """A page that a browser shows must not reach us, by our own name or by one rebound to our address."""
        authority = headers.get("host", "").lower()
        if len(authority) > _LONGEST_SITE or not self._allows_host(authority):
            raise HttpError(403, "That Host is not this server's. Add it to durable.allowed_hosts if it should be.")
        if "origin" in headers and not self._allows_origin(headers["origin"].lower(), authority):
            raise HttpError(
                403, "That Origin may not call this server. Add it to durable.allowed_origins if it should."
            )

    def _judge_host(self, authority: str) -> bool:
        host = _host_of(f"//{authority}")
        for pattern in self._settings.allowed_hosts:
            if patterns.matches(pattern.lower(), host) or patterns.matches(pattern.lower(), authority):
                return True
        if not host:
            return False
        if is_loopback(host) or host == self._host or (self.issuer and host == self.issuer.host):
            return True
        return not is_loopback(self._host) and _is_address(host)

    def _allows_origin(self, origin: str, authority: str) -> bool:
        if len(origin) > _LONGEST_SITE:
            return False
        return is_loopback(_host_of(origin)) or origin.partition("://")[2] == authority or self._is_listed(origin)

    def _is_listed(self, origin: str) -> bool:
        """People copy an origin from the address bar, with a slash that no browser sends."""
        return any(patterns.matches(each.lower().rstrip("/"), origin) for each in self._settings.allowed_origins)

    def admits_page(self, origin: str) -> bool:
        """Whether a browser should let a page from there call us.

        Where no token is needed, a page would act as our OS user, who runs the browser. Anyone can serve a page on
        loopback, so there it must be listed.
        """
        if len(origin) > _LONGEST_SITE:
            return False
        return self._is_listed(origin.lower()) or (self._settings.auth is not None and is_loopback(_host_of(origin)))

    def _unauthorized(self, message: str, *, presented: bool) -> HttpError:
        parts = ['error="invalid_token"'] if presented else []
        parts += [f'resource_metadata="{self.issuer.metadata_url}"'] if self.issuer else []
        return HttpError(401, message, {"www-authenticate": f"Bearer {', '.join(parts)}".strip()})

    async def identify(self, headers: Mapping[str, str], socket: ClientSocket) -> Identity:
        """Raises `HttpError`, or `DurableError` when the journal or the issuer cannot be asked."""
        if "authorization" not in headers:
            if self._settings.auth is not None:
                raise self._unauthorized("This server needs a bearer token.", presented=False)
            if socket.peer is Peer.OURS:
                return self._anonymous
            how = "Nothing was sent. `mcp-durable delegate` issues a token; send it as `Authorization: Bearer TOKEN`."
            raise self._unauthorized(f"{_NEEDS_A_TOKEN[socket.peer]} {how}", presented=False)
        scheme, _, token = headers["authorization"].strip().partition(" ")
        token = token.strip()
        try:
            if scheme.lower() != "bearer":
                raise BadToken("Authorization must be a bearer token.")
            if self.issuer and not token.startswith(TOKEN_PREFIX):
                user = await self.issuer.verify(token)
                caller = await self._gateway.user(user.principal, user.roles, user.issued_at)
                return Identity(caller, user.is_operator, user.expires_at)
            caller = await self._gateway.caller_for(token)
            return Identity(caller, caller.is_operator)
        except BadToken as error:
            raise self._unauthorized(error.message, presented=True) from None

    def spend(self, caller: Caller, requests: int = 1) -> None:
        """A token bucket for each holder, on this replica. One is forgotten only when it is full again."""
        if (limit := self._current().rate_limit) is None:
            return
        now, rate = time.monotonic(), limit.requests / limit.per
        holder = envelopes.holder(caller.chain).id
        left, at = self._buckets.pop(holder, (limit.requests, now))
        left = min(left + (now - at) * rate, limit.requests)
        allowed = left >= requests
        if allowed:
            left -= requests
        self._buckets[holder] = left, now
        while now - next(iter(self._buckets.values()))[1] > limit.per:
            self._buckets.popitem(last=False)
        if not allowed:
            wait = math.ceil((requests - left) / rate)
            why = f"The limit is {limit.requests} requests in {limit.per:g}s. {NOT_TAKEN} Try again in {wait}s."
            raise HttpError(429, why, {"retry-after": str(wait)})


def _is_address(host: str) -> bool:
    """An address cannot be rebound as a name can."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
