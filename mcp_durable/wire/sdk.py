"""The seam to the MCP SDK, which carries out the steps of OAuth. Importing it takes over a second.

Tokens cross the seam as the SDK's own JSON. Storing them, and making sure that only one process
refreshes them, is left to the caller.
"""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Self
from urllib.parse import parse_qsl, urlsplit

import httpx2

from mcp_durable.core.errors import ConfigError, DurableError, Refusal

try:
    from mcp.client import oauth
except ImportError:  # some agent frameworks hold the SDK back, and nothing else of ours needs it
    raise ConfigError(
        f"OAuth needs the package mcp 2.4.1 or newer, and this environment has {version('mcp')}. "
        "Upgrade it, or if another package holds it back, install mcp-durable in an environment of its own."
    ) from None

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import redirects
from mcp_durable.wire.messages import object_in
from mcp_durable.wire.oauth_faults import Findings, OAuthFault, explained, refusal
from mcp_durable.wire.oauth_http import OAuthTransport, fetch
from mcp_durable.wire.revisions import IDENTITY

ISSUER_HASH = "{issuer_hash}"
"""In a redirect URI, it becomes a name for the issuer, so that no issuer's code is taken for another's."""

_steps = oauth.OAuthSteps()


def _context(
    entry: ServerEntry, findings: Findings, issuer: str | None = None, redirect_uri: str | None = None
) -> oauth.StepContext:
    given, client = entry.oauth or {}, None
    if issuer is not None and given.get("client_id"):
        secret = given.get("client_secret") or None
        client = oauth.RegisteredClient(issuer=issuer, client_id=given["client_id"], client_secret=secret)
    scopes = given.get("scopes")
    settings = oauth.ServerSettings(
        client=client,
        scopes=(scopes.split() if isinstance(scopes, str) else scopes) or None,
        resource=given.get("resource") or None,
        redirect_uri=redirect_uri,
        allow_fixed_redirect_uri=redirect_uri is None or ISSUER_HASH not in redirect_uri,
        assume_pkce_support=True,  # it is sent all the same, and many servers that check it do not say so
    )
    return oauth.StepContext(
        server_url=entry.url,
        settings=settings,
        client_name=IDENTITY["name"],
        client_metadata_url=given.get("client_metadata_url") or None,
        http_client_factory=lambda: httpx2.AsyncClient(transport=OAuthTransport(entry, findings), trust_env=False),
    )


def _read(stored: JsonObject) -> oauth.Tokens:
    return oauth.Tokens.model_validate_json(json.dumps(stored))


def _encloses(resource: str, url: str) -> bool:
    """Whether the resource is the server's own URL, cut short at a slash."""
    try:
        outer, inner = httpx2.URL(resource), httpx2.URL(url)
    except httpx2.InvalidURL:
        return False
    return redirects.within_origin(outer, inner) and f"{inner.path}/".startswith(f"{outer.path.rstrip('/')}/")


async def _discover(entry: ServerEntry, findings: Findings) -> oauth.Discovery:
    context = _context(entry, findings)
    try:
        return await _steps.discover(context)
    except oauth.OAuthError as error:
        # Of the wider resources the SDK takes only the origin. The other official clients take any.
        if error.reason != "resource_mismatch" or not _encloses(findings.published_resource, entry.url):
            raise
    settings = replace(context.settings, resource=findings.published_resource)
    return await _steps.discover(replace(context, settings=settings))


class Login:
    """One login, from the finding of its authorization server on. Each step raises `OAuthFault`."""

    def __init__(
        self,
        entry: ServerEntry,
        findings: Findings,
        discovery: oauth.Discovery,
        more_scopes: Sequence[str],
        earlier: JsonObject | None,
    ) -> None:
        given, server = entry.oauth or {}, discovery.authorization_server
        self._entry = entry
        self._findings = findings
        self._discovery = discovery
        self._more_scopes = more_scopes
        self._earlier = _read(earlier) if earlier and more_scopes else None
        self._clients: dict[str, oauth.RegisteredClient] = {}
        self._left_out: dict[str, str | None] = {}
        self._by_document = server.client_id_metadata_document_supported and bool(given.get("client_metadata_url"))
        self.registers = not (given.get("client_id") or self._by_document)
        """The client is made for this login, so it can have any redirect URI."""
        self.listed_redirect_uris: list[str] = []
        """Those of the client's metadata document."""

    @classmethod
    async def begin(cls, entry: ServerEntry, more_scopes: Sequence[str], earlier: JsonObject | None) -> Self:
        findings, given = Findings(), entry.oauth or {}
        with explained(entry, findings):
            discovery = await _discover(entry, findings)
            findings.resource = discovery.resource
            findings.takes_documents = discovery.authorization_server.client_id_metadata_document_supported
            login = cls(entry, findings, discovery, more_scopes, earlier)
        if login._by_document and not given.get("client_id"):
            document = await fetch(entry, given["client_metadata_url"], follow=True)
            listed = object_in(document.content).get("redirect_uris") if document else None
            login.listed_redirect_uris = [str(uri) for uri in listed] if isinstance(listed, list) else []
        return login

    async def try_out(self, redirect_uri: str) -> OAuthFault | None:
        """The authorization server's objection, if it has one. Its `reason` is set where that is beyond doubt.

        A bad redirect URI is told only to the browser. So a request that nobody finishes is made first.
        """
        try:
            with explained(self._entry, self._findings):
                _, pending = await self._start(redirect_uri)
        except OAuthFault as fault:
            if not fault.refuses_registration:
                raise
            return fault
        response = await fetch(self._entry, pending.url, follow=False)
        if response is None:
            return None
        if response.status_code in (400, 403, 422):
            return refusal(self._entry, self._findings, response.status_code, object_in(response.content))
        with suppress(ValueError):
            said = dict(parse_qsl(urlsplit(response.headers.get("location", "")).query))
            if said.get("error") == "invalid_target" or "redirect" in said.get("error", ""):
                return refusal(self._entry, self._findings, 400, said)
        return None

    async def authorize(self, redirect_uri: str, visit: Callable[[str, str], Awaitable[str]]) -> JsonObject:
        """New tokens. `visit(url, state)` sends the user to `url`, and returns the URL that they came back to."""
        with explained(self._entry, self._findings):
            context, pending = await self._start(redirect_uri)
            came_back_to = await visit(pending.url, pending.state)
            self._findings.answering_issuer = dict(parse_qsl(urlsplit(came_back_to).query)).get("iss", "")
            tokens = await _steps.finish_authorization(context, pending, came_back_to, **self._left_out)
            return tokens.model_dump(mode="json") | self._left_out  # a refresh sends what is stored

    async def set_out(self, redirect_uri: str) -> JsonObject:
        """For a login that another process may finish: its `url`, its `state`, and secrets for `come_back`."""
        refusal = await self.try_out(redirect_uri)
        if refusal and self.may_leave_out_resource(refusal):
            self.leave_out_resource()
        elif refusal and (refusal.reason or refusal.refuses_registration):
            raise refusal
        with explained(self._entry, self._findings):
            _, pending = await self._start(redirect_uri)
        return {"url": pending.url, "state": pending.state, "sdk": pending.model_dump_json(), "omit": self._left_out}

    def may_leave_out_resource(self, fault: OAuthFault) -> bool:
        """Servers that publish no resource are older than that parameter, and some clients send them none."""
        named = self._findings.published_resource or (self._entry.oauth or {}).get("resource")
        return fault.refuses_resource and not named

    def leave_out_resource(self) -> None:
        self._left_out = {"resource": None}

    async def _start(self, redirect_uri: str) -> tuple[oauth.StepContext, oauth.PendingAuthorization]:
        discovery = self._discovery
        self._findings.issuer = issuer = discovery.authorization_server.issuer
        self._findings.redirect_uri = redirect_uri.replace(ISSUER_HASH, oauth.issuer_hash(issuer))
        context = replace(
            _context(self._entry, self._findings, issuer, redirect_uri),
            additional_scopes=self._more_scopes,
            tokens=self._earlier,
            reusable_client=self._clients.get(redirect_uri),
        )
        scopes = await _steps.select_scopes(context, discovery)
        client = self._clients[redirect_uri] = await _steps.get_client(context, discovery, scopes)
        return context, await _steps.start_authorization(context, discovery, client, scopes, **self._left_out)


async def come_back(entry: ServerEntry, set_out: JsonObject, query: str) -> JsonObject:
    """New tokens. `query` is what the browser has brought to the redirect URI."""
    pending = oauth.PendingAuthorization.model_validate_json(set_out["sdk"])
    findings = Findings(resource=pending.discovery.resource, redirect_uri=pending.redirect_uri)
    findings.issuer = pending.discovery.authorization_server.issuer
    findings.answering_issuer = dict(parse_qsl(query)).get("iss", "")
    context = _context(entry, findings, findings.issuer, pending.redirect_uri)
    with explained(entry, findings):
        tokens = await _steps.finish_authorization(
            context, pending, f"{pending.redirect_uri}?{query}", **set_out["omit"]
        )
    return {**tokens.model_dump(mode="json"), **set_out["omit"]}


@contextmanager
def failing_login(entry: ServerEntry) -> Iterator[None]:
    """Makes an `OAuthFault` the error of the whole login."""
    try:
        yield
    except OAuthFault as fault:
        kind = Refusal if fault.reason == "access_denied" else DurableError
        raise kind(f"The login to server {entry.name} failed: {fault}.", code=fault.code) from None


async def refresh(entry: ServerEntry, stored: JsonObject) -> JsonObject:
    findings = Findings(resource=stored.get("resource") or "", secrets=_secrets_in(stored))
    with explained(entry, findings):
        tokens = _read(stored)
        fresh = await _steps.refresh(_context(entry, findings, tokens.authorization_server.issuer), tokens)
        return fresh.model_dump(mode="json")


async def revoke(entry: ServerEntry, stored: JsonObject) -> bool:
    """False when the authorization server offers no revocation."""
    findings = Findings(secrets=_secrets_in(stored))
    with explained(entry, findings):
        tokens = _read(stored)
        return await _steps.revoke(_context(entry, findings, tokens.authorization_server.issuer), tokens)


def _secrets_in(stored: JsonObject) -> tuple[str, ...]:
    found = (stored.get("access_token"), stored.get("refresh_token"), object_at(stored, "client").get("client_secret"))
    return tuple(each for each in found if isinstance(each, str))
