"""Seeing that a server which asks for roots has this request's client's, before the request reaches it.

A legacy client is asked when its server asks. A modern one can be asked only in a result, and cannot say that its roots
have changed. So where its server asks outside a request, each of its requests is first answered with the question. What
a server was told is left to its upstream.
"""

from contextlib import suppress
from dataclasses import replace

import anyio

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import ClientGone, Upstream, checked_roots
from mcp_durable.gateway.request import Request

KEY = "mcp-durable/roots"
"""Of our question among `inputRequests`. It needs no `requestState`, since its reply continues nothing."""

_STREAM_WAIT = 0.5
_REPLY_WAIT = 4.0


class RootsWanted(Exception):
    """The request is to be answered with `question()`. Nothing was sent or recorded."""


def question() -> JsonObject:
    return {"result": {"resultType": "input_required", "inputRequests": {KEY: {"method": "roots/list"}}}}


def take_reply(request: Request) -> None:
    """If a modern request brings the reply to our question, its client has those roots. Raises `RpcError`."""
    replies = object_at(request.params, "inputResponses")
    if KEY in replies:
        request.client = replace(request.client, roots=checked_roots(replies[KEY]))
        request.params = {name: value for name, value in request.params.items() if name != "inputResponses"}


async def provide(request: Request, upstream: Upstream) -> None:
    """Returns once the request may go to this upstream. Raises `RootsWanted`."""
    client, roots = request.client, upstream.roots
    if "roots" not in client.capabilities:
        return
    if not client.modern and request.headers is not None and roots.unanswered:
        await _ask_on_own_stream(request, upstream)
    await roots.settle()
    if client.modern and _are_wanted(request, upstream):
        raise RootsWanted


def _are_wanted(request: Request, upstream: Upstream) -> bool:
    client, roots = request.client, upstream.roots
    if not roots.asked or (client.roots is not None and client.roots == roots.given):
        return False
    # Over HTTP a client has no connection, and nothing but its roots says which process is its own.
    return roots.needed_ahead or not client.connection


async def _ask_on_own_stream(request: Request, upstream: Upstream) -> None:
    """An HTTP client need not open its session's stream, where the server's question waits for it."""
    with anyio.move_on_after(_STREAM_WAIT):
        await upstream.roots.settle()
    if upstream.roots.unanswered:
        with suppress(ClientGone), anyio.move_on_after(_REPLY_WAIT):
            upstream.roots.supply(await request.asked("roots/list", {}))
