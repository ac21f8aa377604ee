"""The access token that goes with each HTTP request to one upstream, for one principal.

A worker only uses and refreshes tokens. Getting them is for its user, and a worker sees a new login at its next
request.
"""

import asyncio
import re
import time
from importlib import import_module
from typing import NamedTuple

from mcp_durable.catalog.entries import wrapped_identity
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.outgoing import principal_header
from mcp_durable.core.plain import printable
from mcp_durable.core.principals import LOCAL
from mcp_durable.journal import JournalError
from mcp_durable.platform import shells
from mcp_durable.upstream.contract import LoginRequired, NotTaken, TokenRenewed
from mcp_durable.upstream.logins import wrapped_servers
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.logins.tokens import StoredLogin

_REFRESH_WAIT = 45.0
"""The token endpoint has 30 s of that, as it has from the SDK's own client."""
_PAUSE_AFTER_FAULT = 1.0


def uses_oauth(entry: ServerEntry) -> bool:
    has_own = any(name.lower() == "authorization" for name in entry.headers)
    return entry.transport != "stdio" and entry.oauth is not None and not has_own


class LoginWanted(NamedTuple):
    why: str
    scopes: list[str]


class Credentials:
    def __init__(self, logins: Logins, entry: ServerEntry, principal: str) -> None:
        self.entry = entry
        self.secrets: tuple[str, ...] = ()
        """The tokens last used, to be blanked out of whatever a server says."""
        self.headers = entry.headers_for(principal_header(principal))
        self.wanted: LoginWanted | None = None
        """What a team's user was last asked to log in for."""
        self._home = logins.home
        self._name = printable(entry.name)
        self._principal = principal
        self._store = logins.of(entry, principal) if uses_oauth(entry) else None
        self._refresh: asyncio.Future[NotTaken | None] | None = None
        self._fault: tuple[float, str, NotTaken] | None = None
        """When the refresh of which token last failed, and how."""
        self._unproven: str | None = None
        """A token that we got after a refusal, and that the upstream has not yet accepted."""

    async def token(self) -> str | None:
        """`None` when nobody has logged in. Raises `LoginRequired`, or `NotTaken` for a passing fault."""
        login = await self._read()
        if login is not None and login.expired(nearly=True):
            fault = await self._renew(login)
            if fault is None:
                login = await self._read()
            elif login.expired():
                raise fault
        return login.access_token if login else None

    def accepted(self, token: str | None) -> None:
        if token == self._unproven:
            self._unproven = None

    async def refused(self, token: str | None, status: int, challenge: str) -> NotTaken:
        """What to make of a 401, or of a 403 for a missing scope."""
        if self._store is None:
            return LoginRequired(
                f'Server {self._name} refused its credentials (HTTP {status}). Correct the "headers" in its entry.'
            )
        if status == 403:
            found = re.search(r'\bscope=(?:"([^"]*)"|([^\s,]+))', challenge[:2000])
            scopes = (found[1] or found[2] or "").split() if found else []
            return self._login_required("needs more permissions than the login gave", scopes)
        login = await self._read()
        if login is None:
            return self._login_required("needs a login")
        if login.access_token == token:
            if token == self._unproven:
                return self._login_required("refused a token that had just been refreshed")
            if fault := await self._renew(login):
                return fault
            login = await self._read()
            self._unproven = login.access_token if login else None
        return TokenRenewed(
            f"Server {self._name} refused an access token, which has now been replaced. Make the request again."
        )

    async def _read(self) -> StoredLogin | None:
        try:
            login = await self._store.current() if self._store else None
        except (OSError, JournalError) as error:
            raise NotTaken(f"The login for server {self._name} cannot be read: {str(error).rstrip('.')}.") from None
        if login is not None and login.access_token not in self.secrets:
            self.secrets = (*self.secrets[-1:], login.access_token)
        return login

    def _login_required(self, predicate: str, scopes: list[str] | None = None) -> LoginRequired:
        if not self._principal.startswith(LOCAL):
            self.wanted = LoginWanted(f"Server {self._name} {predicate}", scopes or [])
            return LoginRequired(f"{self.wanted.why}. Its user logs in from the link that their own call to it gives.")
        words = [self.entry.name]
        if self.entry.identity in (wrapped_identity(name, self.entry) for name in (None, self.entry.name)):
            words += self._options_of_wrapped()
        words += [word for scope in scopes or () for word in ("--scope", scope)]
        command = printable(shells.command_line(["mcp-durable", "login", *words]))
        return LoginRequired(f"Server {self._name} {predicate}. In a terminal, run {command}")

    def _options_of_wrapped(self) -> list[str]:
        """No catalog knows it by name, and its URL and settings may hold secrets, so they go by way of a file."""
        try:
            return ["--wrapped", wrapped_servers.remember(self._home, self.entry), "--home", str(self._home)]
        except OSError:
            return ["--url", "ITS_URL"]

    async def _renew(self, stale: StoredLogin) -> NotTaken | None:
        if not stale.renewable:
            return self._login_required("needs a new login, because the last one has expired")
        if self._fault is not None:
            at, token, fault = self._fault
            if token == stale.access_token and time.monotonic() - at < _PAUSE_AFTER_FAULT:
                return type(fault)(fault.message)
        if self._refresh is None or self._refresh.done():
            self._refresh = asyncio.ensure_future(self._refresh_stored(stale))  # for all who wait, whoever leaves
        done, _ = await asyncio.wait([self._refresh], timeout=_REFRESH_WAIT)
        if not done:
            return self._try_later("it is taking too long")
        return done.pop().result()

    def _try_later(self, cause: object) -> NotTaken:
        return NotTaken(
            f"The login for server {self._name} could not be refreshed just now: {str(cause).rstrip('.')}. "
            "Try again shortly; no new login is needed."
        )

    async def _refresh_stored(self, stale: StoredLogin) -> NotTaken | None:
        try:
            await asyncio.to_thread(import_module, "mcp_durable.wire.sdk")
        except ConfigError as error:  # the SDK here is too old
            return NotTaken(f"The login for server {self._name} cannot be refreshed. {error.message}")
        fault: NotTaken | None = None

        def refreshed(login: StoredLogin | None) -> StoredLogin | None:
            nonlocal fault
            if login is None or login.revoked:
                fault = self._login_required("needs a new login, because the last one has ended")
            elif login == stale:  # or else another process was first
                login, fault = self._ask_for_tokens(login)
            return login

        assert self._store is not None
        try:
            await self._store.change(refreshed)
        except (OSError, JournalError) as error:
            fault = self._try_later(error)
        if fault:
            self._fault = (time.monotonic(), stale.access_token, fault)
        return fault

    def _ask_for_tokens(self, login: StoredLogin) -> tuple[StoredLogin, NotTaken | None]:
        """It blocks."""
        from mcp_durable.wire import sdk
        from mcp_durable.wire.oauth_faults import OAuthFault

        try:
            return StoredLogin(asyncio.run(sdk.refresh(self.entry, login.tokens))), None
        except OAuthFault as error:
            if error.passing:
                return login, self._try_later(error)
            refused = StoredLogin(login.tokens, revoked=error.reason == "invalid_grant")
            return refused, self._login_required(f"needs a new login ({error})")
