"""Logging in to an upstream through the user's browser, and out again. No worker runs this.

It waits for the browser on a loopback port and stores the tokens. The steps of OAuth are left to the SDK.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import anyio
from anyio.abc import SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.errors import ConfigError, DurableError, Refusal
from mcp_durable.core.units import spoken_duration
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.upstream.tokens import StoredLogin, TokenFile
from mcp_durable.wire import sdk

_PAGE = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    b"You can close this tab. The terminal says whether the login worked.\n"
)
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_LONGEST_REQUEST = 64 * 1024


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


@asynccontextmanager
async def _listening(entry: ServerEntry) -> AsyncIterator[_Callback]:
    given = entry.oauth or {}
    path = "callback" if given.get("client_id") else f"{sdk.ISSUER_HASH}/callback"
    callback = _Callback()
    callback.uri = given.get("redirect_uri") or f"http://127.0.0.1:0/{path}"
    try:
        parts = urlsplit(callback.uri)
        port = parts.port
        if parts.scheme != "http" or parts.hostname not in ("127.0.0.1", "::1", "localhost") or port is None:
            raise ValueError
    except ValueError:
        raise ConfigError(
            f'The "redirect_uri" of server {entry.name} must be on this machine and have a port, '
            "as in http://127.0.0.1:8765/callback."
        ) from None
    host = "::1" if parts.hostname == "::1" else "127.0.0.1"
    try:
        listener = await anyio.create_tcp_listener(local_host=host, local_port=port)
    except OSError as error:
        raise DurableError(
            f"Cannot wait for the browser on port {port}: {error.strerror}. Stop whatever is using it.",
            code="login_failed",
        ) from None
    async with listener, owned_tasks() as tasks:
        tasks.start_soon(listener.serve, callback.serve)
        if not port:
            netloc = f"{parts.netloc.rpartition(':')[0]}:{listener.extra(SocketAttribute.local_port)}"
            callback.uri = parts._replace(netloc=netloc).geturl()
        yield callback


async def log_in(
    home: Path,
    entry: ServerEntry,
    principal: str,
    *,
    show: Callable[[str], None],
    more_scopes: Sequence[str],
    patience: float,
) -> StoredLogin:
    """`show` gets the URL that the user must open. An earlier login stays until this one has succeeded."""
    file = TokenFile(home, entry, principal)
    earlier = file.read()
    async with _listening(entry) as callback:

        async def visit(url: str, state: str) -> str:
            callback.state = state
            show(url)
            done, _ = await asyncio.wait([callback.target], timeout=patience)
            if not done:
                raise Refusal(
                    f"Nobody finished the login within {spoken_duration(patience)}. Run the command again.",
                    code="login_failed",
                )
            return f"http://{urlsplit(callback.uri).netloc}{callback.target.result()}"

        try:
            tokens = await sdk.authorize(entry, callback.uri, visit, more_scopes, earlier.tokens if earlier else None)
        except sdk.OAuthFault as fault:
            kind = Refusal if fault.reason == "access_denied" else DurableError
            raise kind(f"The login to server {entry.name} failed: {fault}.", code=fault.code) from None
    with file.locked():
        file.write(StoredLogin(tokens))
    return StoredLogin(tokens)


async def log_out(home: Path, entry: ServerEntry, principal: str) -> bool | None:
    """Forget the tokens. Returns whether they were revoked too, or `None` if there were none."""
    file = TokenFile(home, entry, principal)
    with file.locked():
        login = file.read()
        file.path.unlink(missing_ok=True)
    if login is None:
        return None
    try:
        return await sdk.revoke(entry, login.tokens)
    except sdk.OAuthFault:
        return False
