"""Finding out which era an upstream speaks, and what it offers.

It knows `initialize` and `server/discover`, and leaves connecting to the dialer. Neither request has an effect, so
either may be tried after the other.
"""

import asyncio
from collections.abc import Awaitable, Callable

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream.connection import UpstreamConnection, with_era_meta
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientIdentity,
    LoginRequired,
    NotTaken,
    Peer,
    RefusedByStatus,
    TokenRenewed,
)
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.wire import revisions

Handshake = Callable[[UpstreamConnection, ClientIdentity | None], Awaitable[Peer]]

_DISCOVER_TIMEOUT = 1.0
"""Some legacy servers never answer a method that they do not know."""


class StartOver(Exception):
    """The probing spoilt this connection. A fresh one should open in the era that is now known."""

    def __init__(self, *, modern: bool) -> None:
        self.modern = modern


class Declined(NotTaken):
    """The upstream answered, and will not speak that era."""


def _legacy_capabilities(client: ClientIdentity | None) -> JsonObject:
    """The client's own, less tasks: we do not relay a task that an upstream starts on the client."""
    if client is None:
        return {}
    declared = {key: value for key, value in client.capabilities.items() if key != "tasks"}
    if revisions.TASKS_EXTENSION in object_at(declared, "extensions"):
        others = {k: v for k, v in declared.pop("extensions").items() if k != revisions.TASKS_EXTENSION}
        if others:
            declared["extensions"] = others
    return declared


def _send_initialize(
    connection: UpstreamConnection, client: ClientIdentity | None, revision: str = ""
) -> UpstreamRequest:
    if not revision:
        revision = client.revision if client and client.revision in revisions.LEGACY else revisions.LEGACY[0]
    capabilities = _legacy_capabilities(client)
    params = {"protocolVersion": revision, "capabilities": capabilities, "clientInfo": revisions.IDENTITY}
    return connection.send("initialize", params)


def _send_discover(connection: UpstreamConnection, client: ClientIdentity | None) -> UpstreamRequest:
    return connection.send("server/discover", with_era_meta({}, client, modern=True))


async def _peer(connection: UpstreamConnection, request: UpstreamRequest) -> Peer:
    try:
        answer = await request.answer
    finally:
        request.close()
    if "error" in answer:
        error = answer["error"]
        said = f"{error.get('message')!s:.2000} ({error.get('code')!s:.20})"
        raise Declined(connection.describe(f"refused {request.method}")).quoting(connection.quote(f"It said: {said}"))
    result = object_at(answer, "result")
    if request.method == "initialize":
        offered = revision = result.get("protocolVersion")
        info = object_at(result, "serverInfo")
        known = revision in revisions.LEGACY
    else:
        offered, revision = result.get("supportedVersions"), revisions.MODERN
        info = object_at(result, "_meta", revisions.SERVER_INFO) or object_at(result, "serverInfo")
        known = isinstance(offered, list) and revision in offered
    if not known:
        raise Declined(connection.describe(f"offers only revisions that are not supported: {offered!s:.200}"))
    instructions = result.get("instructions")
    capabilities = object_at(result, "capabilities")
    return Peer(str(revision), capabilities, info, instructions if isinstance(instructions, str) else None)


async def initialize(
    connection: UpstreamConnection, client: ClientIdentity | None, sent: UpstreamRequest | None = None
) -> Peer:
    request = sent or _send_initialize(connection, client)
    try:
        return await _peer(connection, request)
    except Declined:
        # A server should offer a revision of its own choosing. Some refuse instead, and list theirs.
        supported = object_at(request.answer.result(), "error", "data").get("supported")
        shared = [each for each in revisions.LEGACY if isinstance(supported, list) and each in supported]
        if not shared:
            raise
        return await _peer(connection, _send_initialize(connection, client, shared[0]))


async def discover(connection: UpstreamConnection, client: ClientIdentity | None) -> Peer:
    return await _peer(connection, _send_discover(connection, client))


async def in_turn(
    connection: UpstreamConnection, client: ClientIdentity | None, first: Handshake, then: Handshake
) -> Peer:
    try:
        return await first(connection, client)
    except (Declined, RefusedByStatus) as refusal:
        try:
            return await then(connection, client)
        except (LoginRequired, TokenRenewed):
            raise
        except DurableError:
            raise refusal from None


async def modern_first(connection: UpstreamConnection, client: ClientIdentity | None) -> Peer:
    """`server/discover`, and `initialize` if that is refused or meets silence."""
    probe, hello = _send_discover(connection, client), None
    await asyncio.wait([probe.answer], timeout=_DISCOVER_TIMEOUT)
    if not probe.answer.done():
        hello = _send_initialize(connection, client)
        await asyncio.wait([probe.answer, hello.answer], return_when=asyncio.FIRST_COMPLETED)
        # A server that was only slow to start answers both, in either order.
        await asyncio.wait([probe.answer, hello.answer], timeout=_DISCOVER_TIMEOUT / 4)
    if probe.answer.done() or not _succeeded(hello):
        try:
            peer = await _peer(connection, probe)
        except (Declined, RefusedByStatus, AnswerLost):
            pass
        else:
            if hello is not None:
                await asyncio.wait([hello.answer], timeout=_DISCOVER_TIMEOUT)
                hello.close()
            if _succeeded(hello):
                raise StartOver(modern=True)  # `initialize` may have bound it to the legacy era
            return peer
    probe.close()
    try:
        return await initialize(connection, client, hello)
    except DurableError:
        if probe.maybe_taken and not connection.usable:
            raise StartOver(modern=False) from None
        raise


def _succeeded(request: UpstreamRequest | None) -> bool:
    if request is None or not request.answer.done() or request.answer.exception():
        return False
    return "result" in request.answer.result()
