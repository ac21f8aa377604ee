"""What the proxy says of itself in `initialize` and `server/discover`: the sum of its upstreams."""

import asyncio
from contextlib import suppress

from mcp_durable.core import patterns
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.directory import Directory
from mcp_durable.engine.shelf import Shelf
from mcp_durable.gateway.connection import Request
from mcp_durable.wire import revisions

_WAIT = 1.2  # some clients allow 3 s for the handshake, the proxy's own start included

_RELAYED: JsonObject = {
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
}


async def _met(shelf: Shelf) -> None:
    with suppress(DurableError):
        await shelf.upstream.ready(_WAIT)
    await asyncio.wait([shelf.loaded], timeout=0.1)


def _capabilities(shelves: list[Shelf], request: Request, *, wrapping: bool) -> JsonObject:
    """Until an upstream has answered it may offer anything, and so may one that joins the catalog later."""
    peers = [shelf.peer for shelf in shelves if shelf.peer]
    certain = wrapping and len(peers) == len(shelves)
    offered = {name: {**object_at(peer.capabilities, name)} for peer in peers for name in peer.capabilities}
    capabilities = {name: value for name, value in offered.items() if wrapping and name != "tasks"}
    capabilities["tools"] = {**offered.get("tools", {}), "listChanged": True}
    for name, ours in _RELAYED.items():
        if not certain:
            capabilities[name] = {**offered.get(name, {}), **ours}
        elif name in offered and "listChanged" in ours:
            capabilities[name]["listChanged"] = True
    for name in ("experimental", "extensions"):
        if merged := {key: each for peer in peers for key, each in object_at(peer.capabilities, name).items()}:
            capabilities[name] = merged
    if request.client.modern:
        capabilities["extensions"] = {**capabilities.get("extensions", {}), revisions.TASKS_EXTENSION: {}}
    elif request.client.revision == revisions.LEGACY[0]:
        capabilities["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
    return capabilities


def _instructions(shelves: list[Shelf], request: Request) -> str:
    def in_scope(server: str) -> bool:
        permits = request.caller.envelope.permits
        return any(patterns.matches(permit.tool.partition("/")[0], server) for permit in permits)

    said = {
        shelf.upstream.entry.name: shelf.peer.instructions
        for shelf in shelves
        if shelf.peer and shelf.peer.instructions and in_scope(shelf.upstream.entry.name)
    }
    if len(shelves) == 1:
        return "".join(said.values())
    return "\n\n".join(f"# {server} (the tools named {server}__*)\n\n{words}" for server, words in said.items())


async def introduce(directory: Directory, request: Request) -> JsonObject:
    shelves = directory.view(request.viewpoint).shelves
    for shelf in shelves:
        if not shelf.fresh:
            shelf.refresh(request.client)
    await asyncio.gather(*(_met(shelf) for shelf in shelves if not shelf.upstream.peer and not shelf.overdue))
    result: JsonObject = {"capabilities": _capabilities(shelves, request, wrapping=directory.catalog.wrapping)}
    if instructions := _instructions(shelves, request):
        result["instructions"] = instructions
    if request.client.modern:
        return {**result, "supportedVersions": [revisions.MODERN], "_meta": {revisions.SERVER_INFO: revisions.IDENTITY}}
    return {**result, "protocolVersion": request.client.revision, "serverInfo": revisions.IDENTITY}
