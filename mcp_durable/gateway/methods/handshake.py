"""What a catalog says of itself in `initialize` and `server/discover`: the sum of its upstreams.

A slow upstream does not hold up the handshake: until it has answered, we claim whatever it might offer.
"""

from contextlib import suppress

import anyio

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import ClientIdentity, Engine, ServerTools
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions

_WAIT = 1.2  # some clients allow 3 s for the handshake, the proxy's own start included

_RELAYED: JsonObject = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
}


def with_our_tasks(capabilities: JsonObject, client: ClientIdentity) -> JsonObject:
    """Any call can be a task of ours. An upstream's own tasks are followed on the client's behalf."""
    capabilities = {name: value for name, value in capabilities.items() if name != "tasks"}
    if client.modern:
        capabilities["extensions"] = {**object_at(capabilities, "extensions"), revisions.TASKS_EXTENSION: {}}
    elif client.revision == revisions.LEGACY[0]:
        capabilities["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
    return capabilities


def _capabilities(servers: list[ServerTools], request: Request) -> JsonObject:
    """Until an upstream has answered it may offer anything, and so may one that joins the catalog later."""
    peers = [each.peer for each in servers if each.peer]
    offered = {name: object_at(peer.capabilities, name) for peer in peers for name in peer.capabilities}
    capabilities = {name: {**offered.get(name, {}), **ours} for name, ours in _RELAYED.items()}
    for name in ("experimental", "extensions"):
        if merged := {key: each for peer in peers for key, each in object_at(peer.capabilities, name).items()}:
            capabilities[name] = merged
    return with_our_tasks(capabilities, request.client)


def _instructions(servers: list[ServerTools], request: Request) -> str:
    said = {
        each.name: each.peer.instructions
        for each in servers
        if each.peer and each.peer.instructions and request.rights.reaches(each.name)
    }
    if len(servers) == 1:
        return "".join(said.values())
    return "\n\n".join(f"# {server} (the tools named {server}__*)\n\n{words}" for server, words in said.items())


async def meet_upstreams(engine: Engine, request: Request) -> list[ServerTools]:
    """Start them, and give those that have not answered yet a moment to."""

    async def meet(server: ServerTools) -> None:
        with suppress(DurableError):
            await server.upstream.ready(_WAIT)
        with anyio.move_on_after(0.1):
            await server.copy_loaded.wait()

    servers = engine.directory.view(request.viewpoint).servers
    async with anyio.create_task_group() as meeting:
        for server in servers:
            if not server.fresh and not engine.catalog.wrapping:
                server.refresh(request.client)
            if not server.upstream.peer and not server.overdue:
                meeting.start_soon(meet, server)
    return servers


async def introduce(engine: Engine, request: Request) -> JsonObject:
    servers = await meet_upstreams(engine, request)
    result: JsonObject = {"capabilities": _capabilities(servers, request)}
    if instructions := _instructions(servers, request):
        result["instructions"] = instructions
    if request.client.modern:
        result |= {"supportedVersions": [revisions.MODERN], "_meta": {revisions.SERVER_INFO: revisions.IDENTITY}}
    else:
        result |= {"protocolVersion": request.client.revision, "serverInfo": revisions.IDENTITY}
    return {"result": result}


async def ping(request: Request) -> JsonObject:
    return {"result": {}}
