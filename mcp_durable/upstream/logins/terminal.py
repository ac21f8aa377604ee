"""Logging in to an upstream from a terminal, and out again. No worker runs this.

It finds a redirect URI that the authorization server takes, waits there for the browser, and stores the tokens. The
steps of OAuth are left to the SDK.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from urllib.parse import parse_qs, urlsplit

import anyio
from anyio.abc import SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.errors import ConfigError, DurableError, Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import spoken_duration
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.upstream.logins import wrapped_servers
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.logins.tokens import StoredLogin
from mcp_durable.wire import sdk
from mcp_durable.wire.oauth_faults import OAuthFault

_PAGE = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    b"You can close this tab. The terminal says whether the login worked.\n"
)
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_LONGEST_REQUEST = 64 * 1024
_LOOPBACK = {"127.0.0.1": ["127.0.0.1"], "::1": ["::1"], "localhost": ["127.0.0.1", "::1"]}
_MOST_TRIED = 4


class _Callback:
    """Waits on loopback for the browser to come back with our `state`."""

    def __init__(self) -> None:
        self.uri = ""
        self.state: str | None = None
        self.target: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def serve(self, stream: SocketStream) -> None:
        """Browsers open connections that they never use. Those are cancelled when the login ends."""
        async with stream:
            with suppress(ValueError, anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
                head = await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", _LONGEST_REQUEST)
                _, target, _ = head.decode("latin-1").split(" ", 2)
                ours = target.startswith("/") and parse_qs(target.partition("?")[2]).get("state") == [self.state]
                if ours and not self.target.done():
                    self.target.set_result(target)
                with anyio.move_on_after(1, shield=True):  # a refused login ends at once, and still gets its page
                    await stream.send(_PAGE if ours else _NOT_FOUND)


_Visit = Callable[[_Callback, str, str], Awaitable[str]]


def _is_on_loopback(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        _ = parts.port  # which may be no number
    except ValueError:
        return False
    return parts.scheme == "http" and parts.hostname in _LOOPBACK


def _redirect_uris(entry: ServerEntry, login: sdk.Login) -> list[str]:
    """In the order in which they are tried. Some servers take only `localhost`, and some only its address."""
    given = entry.oauth or {}
    if uri := given.get("redirect_uri"):
        if not _is_on_loopback(uri):
            raise ConfigError(
                f'The "redirect_uri" of server {entry.name} must be on this machine, '
                "as in http://127.0.0.1:8765/callback."
            )
        return [uri]
    port = given.get("callback_port")
    listed = [uri for uri in login.listed_redirect_uris if _is_on_loopback(uri)]
    if usable := [uri for uri in listed if not port or urlsplit(uri).port in (port, None)]:
        return usable[:_MOST_TRIED]
    if port:  # the first is what the clients that have this setting register
        return ["http://localhost/callback", "http://127.0.0.1/callback"]
    paths = [f"{sdk.ISSUER_HASH}/callback", "callback"] if login.registers else ["callback"]
    return [f"http://{host}/{path}" for path in paths for host in ("127.0.0.1", "localhost")]


@asynccontextmanager
async def _listening(uri: str, usual_port: int | None) -> AsyncIterator[_Callback]:
    """A `uri` with no port gets `usual_port`, or else any that is free."""
    parts, callback = urlsplit(uri), _Callback()
    port = parts.port or usual_port or 0
    needed, *others = _LOOPBACK[parts.hostname or ""]
    async with AsyncExitStack() as stack:
        try:
            listeners = [await anyio.create_tcp_listener(local_host=needed, local_port=port)]
        except OSError as error:
            raise DurableError(
                f"Cannot wait for the browser on port {port}: {error.strerror}. Stop whatever is using it.",
                code="login_failed",
            ) from None
        port = listeners[0].extra(SocketAttribute.local_port)
        for host in others:
            with suppress(OSError):  # not every machine has IPv6
                listeners.append(await anyio.create_tcp_listener(local_host=host, local_port=port))
        for listener in listeners:
            await stack.enter_async_context(listener)
        tasks = await stack.enter_async_context(owned_tasks())
        for listener in listeners:
            tasks.start_soon(listener.serve, callback.serve)
        host = "[::1]" if parts.hostname == "::1" else str(parts.hostname)
        callback.uri = parts._replace(netloc=f"{host}:{port}").geturl()
        yield callback


async def _authorize(entry: ServerEntry, login: sdk.Login, visit: _Visit) -> JsonObject:
    """With the first redirect URI that is not refused."""
    port = (entry.oauth or {}).get("callback_port")
    refusals: dict[str, OAuthFault] = {}
    for uri in _redirect_uris(entry, login):
        async with _listening(uri, port) as callback:
            refusal = await login.try_out(callback.uri)
            if refusal is None:
                return await login.authorize(callback.uri, partial(visit, callback))
            refusals[uri] = refusal
    for uri, refusal in refusals.items():
        if not (refusal.reason or refusal.refuses_registration):  # it may refuse only what is not a browser
            async with _listening(uri, port) as callback:
                return await login.authorize(callback.uri, partial(visit, callback))
    # One that is not about the redirect URI comes from the try that got furthest.
    raise min(refusals.values(), key=lambda refusal: "redirect" in refusal.message)


async def log_in(
    logins: Logins,
    entry: ServerEntry,
    principal: str,
    *,
    show: Callable[[str], None],
    more_scopes: Sequence[str],
    patience: float,
) -> StoredLogin:
    """`show` gets the URL that the user must open. An earlier login stays until this one has succeeded."""
    store = logins.of(entry, principal)
    earlier = await store.current()

    async def visit(callback: _Callback, url: str, state: str) -> str:
        callback.state = state
        show(url)
        done, _ = await asyncio.wait([callback.target], timeout=patience)
        if not done:
            raise Refusal(
                f"Nobody finished the login within {spoken_duration(patience)}. Run the command again.",
                code="login_failed",
            )
        return f"http://{urlsplit(callback.uri).netloc}{callback.target.result()}"

    with sdk.failing_login(entry):
        login = await sdk.Login.begin(entry, more_scopes, earlier.tokens if earlier else None)
        try:
            tokens = await _authorize(entry, login, visit)
        except OAuthFault as fault:
            if not login.may_leave_out_resource(fault):
                raise
            login.leave_out_resource()
            tokens = await _authorize(entry, login, visit)
    await store.change(lambda _: StoredLogin(tokens))
    return StoredLogin(tokens)


async def log_out(logins: Logins, entry: ServerEntry, principal: str) -> bool | None:
    """Forget the tokens. Returns whether they were revoked too, or `None` if there were none."""
    login: StoredLogin | None = None

    def forget(stored: StoredLogin | None) -> None:
        nonlocal login
        login = stored

    await logins.of(entry, principal).change(forget)
    wrapped_servers.forget(logins.home, entry)
    if login is None:
        return None
    try:
        return await sdk.revoke(entry, login.tokens)
    except OAuthFault:
        return False
