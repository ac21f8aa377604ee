"""The definitions of our own `durable_*` tools, and which of them a catalog offers."""

from collections.abc import Sequence

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import State
from mcp_durable.schemas import Sanitized, sanitize

_PREFIX = "durable_"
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
        "Start a tool call in the background, now or at a later time, and return its id for durable_wait.",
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


def _offered(catalog: Catalog) -> Sequence[str]:
    if catalog.settings.control_tools is not None:
        return catalog.settings.control_tools
    # Each wrapped server is a proxy of its own, and one list of calls for each would only crowd the client.
    return ("wait", "cancel", "resolve") if catalog.wrapping else ("wait", "calls", "cancel", "resolve")


def offers(catalog: Catalog, name: str) -> bool:
    return name in _offered(catalog)


def named(catalog: Catalog, listed_name: str) -> str | None:
    """Which of them a tool's name stands for, if any."""
    if listed_name.startswith(_PREFIX) and offers(catalog, name := listed_name.removeprefix(_PREFIX)):
        return name
    return None


def sanitized(catalog: Catalog, name: str) -> Sanitized:
    return sanitize({"name": _PREFIX + name, **CONTROL_TOOLS[name]}, catalog.settings.schema_profile)


def listed(catalog: Catalog) -> list[JsonObject]:
    tools = (sanitized(catalog, name).tool for name in dict.fromkeys(_offered(catalog)))
    return [tool for tool in tools if tool]
