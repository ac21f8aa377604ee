"""The listings that a catalog's client is shown. Every upstream's pages come as one, so no cursor is ours."""

from collections.abc import Mapping

from mcp_durable.catalog.clients import profile_of
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rights import Rights
from mcp_durable.engine.engine import ClientIdentity, Engine, Tool, View, apps
from mcp_durable.gateway import control_tools, logins
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.methods.lists import CatalogLists, list_fields
from mcp_durable.gateway.ownership import Ownership
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_PARAMS, RpcError


async def list_tools(engine: Engine, audience: Audience, ownership: Ownership, request: Request) -> JsonObject:
    _refuse_cursor(request)
    await engine.refresh_catalog()
    directory = engine.directory
    with audience.listing():
        view = await directory.listing(request.viewpoint)
    directory.note_seen(view, request.client.name)
    directory.warn_of_idle_rules(view)
    result = list_fields([server.extras for server in view.servers])
    tools = as_listed(view.tools, request.rights, request.client) + control_tools.listed(engine.catalog)
    for index, listed in enumerate(tools):
        if tool := view.tools.get(listed["name"]):
            tools[index] = ownership.in_tool(request.viewpoint, tool.entry.name, listed)
    if logins.can_log_in(request):
        tools += logins.stand_ins(view, engine.rights(request.caller))
    result["tools"] = tools + _for_pages(view, tools, request.client)
    return _signed(result, request)


def _for_pages(view: View, tools: list[JsonObject], client: ClientIdentity) -> list[JsonObject]:
    if apps.EXTENSION not in object_at(client.capabilities, "extensions"):
        return []
    listed = {tool["name"]: tool for tool in tools}
    meant = {name: only for name, (only, *others) in view.for_pages.items() if not others and only in listed}
    return [apps.for_pages_alone(listed[only], name) for name, only in meant.items()]


async def list_others(lists: CatalogLists, request: Request) -> JsonObject:
    _refuse_cursor(request)
    return _signed(await lists.list_all(request, request.method.removesuffix("/list")), request)


def as_listed(named: Mapping[str, Tool], rights: Rights, client: ClientIdentity) -> list[JsonObject]:
    offered = {name: tool for name, tool in named.items() if not tool.withheld}
    tools = [tool.listed(name) for name, tool in offered.items() if rights.lists(tool.label)]
    if client.revision == revisions.LEGACY[0]:
        offer_all = profile_of(client.name).tasks_only_on_request
        tools = [_with_task_support(tool, offer_all=offer_all) for tool in tools]
    return tools


def _with_task_support(tool: JsonObject, *, offer_all: bool) -> JsonObject:
    """Any call can be a task, and none has to be. But some clients make a task of every call that can be one."""
    execution = object_at(tool, "execution")
    if offer_all or execution.get("taskSupport") in ("optional", "required"):
        return {**tool, "execution": {**execution, "taskSupport": "optional"}}
    return tool


def _refuse_cursor(request: Request) -> None:
    if request.params.get("cursor"):
        raise RpcError(INVALID_PARAMS, "That cursor was not issued here. List again without one.")


def _signed(result: JsonObject, request: Request) -> JsonObject:
    if request.client.modern:
        result["_meta"] = {**object_at(result, "_meta"), revisions.SERVER_INFO: revisions.IDENTITY}
    elif result.get("_meta") == {}:
        del result["_meta"]
    return {"result": result}
