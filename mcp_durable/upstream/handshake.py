"""Finding out which era an upstream speaks, and what it offers.

It knows `initialize` and `server/discover`, and leaves connecting to the dialer. Neither request has an effect, so
either may be tried after the other.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientIdentity,
    Declined,
    LoginRequired,
    Peer,
    RefusedByStatus,
    TokenRenewed,
)
from mcp_durable.upstream.eras import initialize_params, with_era_meta
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.wire import revisions

Handshake = Callable[[UpstreamConnection, ClientIdentity], Awaitable[Peer]]

_REVISION = re.compile(r"[\x21-\x7e]{1,64}")
_DISCOVER_TIMEOUT = 1.0
"""Some legacy servers never answer a method that they do not know."""


class StartOver(Exception):
    """The probing spoilt this connection. A fresh one should open in the era that is now known."""

    def __init__(self, *, modern: bool) -> None:
        self.modern = modern


def _send_discover(connection: UpstreamConnection, client: ClientIdentity) -> UpstreamRequest:
    return connection.send("server/discover", with_era_meta({}, client, modern=True))


async def probe(connection: UpstreamConnection, client: ClientIdentity) -> JsonObject:
    """The answer to `server/discover`, which binds the connection to no era."""
    request = _send_discover(connection, client)
    try:
        return await request.answer
    finally:
        request.close()


def offers_modern(answer: JsonObject) -> bool:
    """For an answer to `server/discover`."""
    offered = object_at(answer, "result").get("supportedVersions")
    return isinstance(offered, list) and revisions.MODERN in offered


async def _peer(connection: UpstreamConnection, request: UpstreamRequest, client: ClientIdentity) -> Peer:
    try:
        answer = await request.answer
    finally:
        request.close()
    if "error" in answer:
        error = answer["error"]
        said = f"{error.get('message')!s:.2000} ({error.get('code')!s:.20})"
        declined = Declined(connection.describe(f"refused {request.method}"), error)
        raise declined.quoting(connection.quote(f"It said: {said}"))
    result = object_at(answer, "result")
    if request.method == "initialize":
        offered = revision = result.get("protocolVersion")
        info = object_at(result, "serverInfo")
        client_judges = client.introduction is not None and not client.modern
        known = revision in revisions.LEGACY or (client_judges and _may_be_legacy(revision))
    else:
        offered, revision = result.get("supportedVersions"), revisions.MODERN
        info = object_at(result, "_meta", revisions.SERVER_INFO) or object_at(result, "serverInfo")
        known = offers_modern(answer)
    if not known:
        raise Declined(connection.describe(f"offers only revisions that are not supported: {offered!s:.200}"))
    instructions = result.get("instructions")
    capabilities = object_at(result, "capabilities")
    return Peer(str(revision), capabilities, info, instructions if isinstance(instructions, str) else None, result)


def _may_be_legacy(revision: object) -> bool:
    """It goes into a header."""
    return isinstance(revision, str) and revision != revisions.MODERN and bool(_REVISION.fullmatch(revision))


async def initialize(
    connection: UpstreamConnection, client: ClientIdentity, sent: UpstreamRequest | None = None
) -> Peer:
    params = initialize_params(client)
    try:
        return await _peer(connection, sent or connection.send("initialize", params), client)
    except Declined as declined:
        # A server should offer a revision of its own choosing. Some refuse instead, and list theirs.
        supported = object_at(declined.error, "data").get("supported")
        shared = [each for each in revisions.LEGACY if isinstance(supported, list) and each in supported]
        if not shared:
            raise
        return await _peer(connection, connection.send("initialize", params | {"protocolVersion": shared[0]}), client)


async def discover(connection: UpstreamConnection, client: ClientIdentity) -> Peer:
    return await _peer(connection, _send_discover(connection, client), client)


async def in_turn(connection: UpstreamConnection, client: ClientIdentity, first: Handshake, then: Handshake) -> Peer:
    try:
        return await first(connection, client)
    except (Declined, RefusedByStatus) as refusal:
        try:
            return await then(connection, client)
        except (LoginRequired, TokenRenewed):
            raise
        except DurableError:
            raise refusal from None


async def modern_first(connection: UpstreamConnection, client: ClientIdentity) -> Peer:
    """`server/discover`, and `initialize` if that is refused or meets silence."""
    probe, hello = _send_discover(connection, client), None
    await asyncio.wait([probe.answer], timeout=_DISCOVER_TIMEOUT)
    if not probe.answer.done():
        hello = connection.send("initialize", initialize_params(client))
        await asyncio.wait([probe.answer, hello.answer], return_when=asyncio.FIRST_COMPLETED)
        # A server that was only slow to start answers both, in either order.
        await asyncio.wait([probe.answer, hello.answer], timeout=_DISCOVER_TIMEOUT / 4)
    if probe.answer.done() or not _succeeded(hello):
        try:
            peer = await _peer(connection, probe, client)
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
