"""The definitions of our own `durable_*` tools, and which of them are offered.

A catalog lists a tool for each action. A wrapper lists one for all, under its server's name, since a client may have
many wrappers and shows its model every tool of each.
"""

from collections.abc import Collection, Sequence

from mcp_durable.catalog.entries import wrapped_identity
from mcp_durable.catalog.model import Catalog
from mcp_durable.core.control import PREFIX, wrapper_tool
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import State
from mcp_durable.schemas import Sanitized, sanitize

_TEXT = {"type": "string"}


def _define(description: str, required: list[str], *, read_only: bool = False, **properties: JsonObject) -> JsonObject:
    schema = {"type": "object", "properties": properties, **({"required": required} if required else {})}
    return {
        "description": description,
        "inputSchema": schema,
        **({"annotations": {"readOnlyHint": True}} if read_only else {}),
    }


CONTROL_TOOLS = {
    "wait": _define(
        "Get the result of an earlier call by its id, waiting while it is still running or held. It runs nothing.",
        ["call_id"],
        read_only=True,
        call_id=_TEXT,
        seconds={"type": "number", "description": "The longest to wait. Best left out."},
    ),
    "calls": _define(
        "List your recent tool calls with their ids and states, for instance to find work from before a restart.",
        [],
        read_only=True,
        state={"type": "string", "enum": [state.value for state in State]},
    ),
    "cancel": _define(
        "Cancel one call, or a delegate's envelope with all its calls. This undoes nothing that has already happened.",
        ["id"],
        id=_TEXT,
    ),
    "resolve": _define(
        "Settle a call whose outcome is unknown, once you have checked or asked the user. Never guess. "
        "run_again sends a call anew, at the risk of a duplicate.",
        ["call_id", "outcome", "evidence"],
        call_id=_TEXT,
        outcome={"type": "string", "enum": ["applied", "not_applied", "run_again"]},
        evidence={"type": "string", "description": "What you checked, and what it showed."},
    ),
    "start": _define(
        "Start a tool call in the background, now or at a later time, and return its id to wait for.",
        ["tool"],
        tool={"type": "string", "description": "The tool's name, as listed."},
        arguments={"type": "object"},
        not_before={"type": "string", "description": "An ISO 8601 time."},
    ),
    "delegate": _define(
        "Issue a token that gives another agent part of your authority. Cancel its id to stop that agent's work.",
        ["to", "scope"],
        to={"type": "string", "description": "The other agent's name."},
        scope={"type": "array", "items": _TEXT, "description": "Patterns over server/tool, such as bank/get_*."},
        max_calls={"type": "integer"},
        max_cost={"type": "number"},
        ttl={"type": "string", "description": "A duration such as 15m or 1h."},
    ),
}


_BY_DEFAULT = ("wait", "calls", "cancel", "resolve")
_WRAPPER_DESCRIPTION = "Manage this server's unfinished or uncertain calls, as a result tells you. Or list its calls."


def _offered(catalog: Catalog) -> Sequence[str]:
    chosen = catalog.settings.control_tools
    return _BY_DEFAULT if chosen is None else list(dict.fromkeys(chosen))


def offers(catalog: Catalog, action: str) -> bool:
    return action in _offered(catalog)


def wrapper_name(catalog: Catalog, taken: Collection[str]) -> str | None:
    """`None` for a catalog. It gives way to a tool of the server's own, whose names are `taken`."""
    if not catalog.wrapping:
        return None
    (entry,) = catalog.servers.values()
    # With no --name, the name comes from the program or the host, which two servers may have in common.
    is_named = entry.identity == wrapped_identity(entry.name, entry)
    name = wrapper_tool(entry.name if is_named else f"{entry.name}_{entry.identity[:6]}")
    while name in taken:
        name += "_"
    return name


def is_ours(catalog: Catalog, name: str, taken: Collection[str]) -> bool:
    """A wrapper answers to a catalog's names too."""
    if not name.startswith(PREFIX) or name in taken or not _offered(catalog):
        return False
    return name == wrapper_name(catalog, taken) or offers(catalog, name.removeprefix(PREFIX))


def action_of(catalog: Catalog, name: str, given: JsonObject, taken: Collection[str]) -> tuple[str, JsonObject]:
    """For a call to one of ours: what it asks for, and that action's arguments. Raises `DurableError`."""
    action = name.removeprefix(PREFIX)
    if name != wrapper_name(catalog, taken) or (offers(catalog, action) and "action" not in given):
        return action, _sanitized(catalog, name, CONTROL_TOOLS[action]).restore(given)
    arguments = dict(_sanitized(catalog, name, _wrapper_definition(catalog)).restore(given))
    if (action := arguments.pop("action", None)) not in _offered(catalog):
        raise DurableError(f"Nothing was done. The argument action must be one of {', '.join(_offered(catalog))}.")
    # One schema serves all actions, and some models fill in every property of it.
    known = CONTROL_TOOLS[action]["inputSchema"]["properties"]
    arguments.setdefault("id", arguments.get("call_id"))
    return action, {key: value for key, value in arguments.items() if key in known and value not in (None, "")}


def _wrapper_definition(catalog: Catalog) -> JsonObject:
    """It lists just the arguments that our results name. The others are taken too."""
    properties: JsonObject = {"action": {"type": "string", "enum": list(_offered(catalog))}, "call_id": _TEXT}
    description = _WRAPPER_DESCRIPTION
    for action in _offered(catalog):
        tool = CONTROL_TOOLS[action]
        if action == "resolve":
            properties |= {"outcome": tool["inputSchema"]["properties"]["outcome"], "evidence": _TEXT}
        elif action not in _BY_DEFAULT:  # no result tells a model of these
            properties |= tool["inputSchema"]["properties"]
            description += f" {action}: {tool['description']}"
    return _define(description, ["action"], **properties)


def _sanitized(catalog: Catalog, name: str, definition: JsonObject) -> Sanitized:
    return sanitize({"name": name, **definition}, catalog.settings.schema_profile)


def listed(catalog: Catalog, taken: Collection[str] = ()) -> list[JsonObject]:
    definitions = {PREFIX + action: CONTROL_TOOLS[action] for action in _offered(catalog)}
    if definitions and (name := wrapper_name(catalog, taken)):
        definitions = {name: _wrapper_definition(catalog)}
    tools = (_sanitized(catalog, name, definition).tool for name, definition in definitions.items())
    return [tool for tool in tools if tool]
