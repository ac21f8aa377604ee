"""The seam to the MCP SDK, which carries out the steps of OAuth. Importing it takes over a second.

Tokens cross the seam as the SDK's own JSON. Storing them, and making sure that only one process
refreshes them, is left to the caller.
"""

import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import httpx2
from mcp.client import oauth

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.wire.revisions import IDENTITY

logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs every URL

ISSUER_HASH = "{issuer_hash}"
"""In a redirect URI, it becomes a name for the issuer, so that no issuer's code is taken for another's."""

_steps = oauth.OAuthSteps()


class OAuthFault(DurableError):
    code = "login_failed"

    def __init__(self, message: str, *, passing: bool = False, reason: str | None = None) -> None:
        super().__init__(message)
        self.passing = passing
        """Trying again later may work, with no new login."""
        self.reason = reason
        """The authorization server's own error code."""


@contextmanager
def _faults(entry: ServerEntry) -> Iterator[None]:
    try:
        yield
    except oauth.PreRegistrationRequiredError as error:
        raise OAuthFault(
            f"{printable(error.issuer)} does not register clients by itself. Register one there, and put its "
            '"client_id" and "redirect_uri" under "oauth" in the server\'s entry'
        ) from None
    except oauth.OAuthError as error:
        said = str(error)
        if error.reason == "insecure_server_url":
            said = "tokens are sent only over HTTPS or to this machine. Use an https:// URL"
        said = printable(redacted(said, (entry.url, *entry.secrets))).rstrip(".")
        passing = isinstance(error, oauth.OAuthUnavailableError)
        raise OAuthFault(said, passing=passing, reason=error.error_code) from None
    except ValueError as error:
        raise OAuthFault(printable(redacted(str(error), (entry.url, *entry.secrets)))) from None


def _http_client() -> httpx2.AsyncClient:
    direct = dict.fromkeys(("http://127.0.0.1", "http://localhost", "http://[::1]"))  # never through a proxy
    return httpx2.AsyncClient(mounts=direct)


def _context(entry: ServerEntry, issuer: str | None, redirect_uri: str | None = None) -> oauth.StepContext:
    given, client = entry.oauth or {}, None
    if issuer is not None and given.get("client_id"):
        secret = given.get("client_secret") or None
        client = oauth.RegisteredClient(issuer=issuer, client_id=given["client_id"], client_secret=secret)
    scopes = given.get("scopes")
    settings = oauth.ServerSettings(
        client=client,
        scopes=(scopes.split() if isinstance(scopes, str) else scopes) or None,
        redirect_uri=redirect_uri,
        allow_fixed_redirect_uri=redirect_uri is not None and ISSUER_HASH not in redirect_uri,
    )
    return oauth.StepContext(
        server_url=entry.url,
        settings=settings,
        client_name=IDENTITY["name"],
        http_client_factory=_http_client,
    )


def _read(stored: JsonObject) -> oauth.Tokens:
    return oauth.Tokens.model_validate_json(json.dumps(stored))


async def authorize(
    entry: ServerEntry,
    redirect_uri: str,
    visit: Callable[[str, str], Awaitable[str]],
    more_scopes: Sequence[str] = (),
    earlier: JsonObject | None = None,
) -> JsonObject:
    """New tokens. `visit(url, state)` sends the user to `url`, and returns the URL that they came back to."""
    with _faults(entry):
        discovery = await _steps.discover(_context(entry, None, redirect_uri))
        context = replace(
            _context(entry, discovery.authorization_server.issuer, redirect_uri),
            additional_scopes=more_scopes,
            tokens=_read(earlier) if earlier and more_scopes else None,
        )
        scopes = await _steps.select_scopes(context, discovery)
        client = await _steps.get_client(context, discovery, scopes)
        pending = await _steps.start_authorization(context, discovery, client, scopes)
        tokens = await _steps.finish_authorization(context, pending, await visit(pending.url, pending.state))
        return tokens.model_dump(mode="json")


async def refresh(entry: ServerEntry, stored: JsonObject) -> JsonObject:
    with _faults(entry):
        tokens = _read(stored)
        fresh = await _steps.refresh(_context(entry, tokens.authorization_server.issuer), tokens)
        return fresh.model_dump(mode="json")


async def revoke(entry: ServerEntry, stored: JsonObject) -> bool:
    """False when the authorization server offers no revocation."""
    with _faults(entry):
        tokens = _read(stored)
        return await _steps.revoke(_context(entry, tokens.authorization_server.issuer), tokens)
