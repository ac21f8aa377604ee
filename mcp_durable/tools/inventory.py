"""The upstreams as the journal knows them. Unlike a survey, this starts none."""

from dataclasses import asdict, dataclass, field

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.workers import ServerHealth
from mcp_durable.journal import Tx
from mcp_durable.schemas import sanitize
from mcp_durable.tools import pins
from mcp_durable.tools.tool import rule_of

_MOST_CHANGES = 20


@dataclass
class KnownServer:
    id: str
    name: str
    listing: JsonObject = field(default_factory=dict)
    changes: list[JsonObject] = field(default_factory=list)
    served: bool = False
    """A live worker has it in its catalog."""
    reports: list[ServerHealth] = field(default_factory=list)
    """What live workers say of their connections to it."""


def known_servers(tx: Tx) -> list[KnownServer]:
    """Those that ever listed their tools, and those that a live worker has tried to reach."""
    listings = {name.rpartition("/")[0]: stored for name, stored in tx.facts_under("listing").items()}
    known = {
        identity: KnownServer(identity, pinned["server"], listings.get(identity, {}), pins.changes(tx, identity))
        for identity, pinned in tx.facts_under("pins").items()
    }
    for worker in (each.record for each in tx.workers.all() if each.alive):
        identities = worker.workspace.upstreams if worker.workspace else []
        served = {known[identity].name: known[identity] for identity in identities if identity in known}
        for server in served.values():
            server.served = True
        for report in worker.servers:
            name = report.name
            server = served.get(name) or known.setdefault(f"unlisted/{name}", KnownServer(name, name))
            server.reports.append(report)
    return sorted(known.values(), key=lambda each: (each.name, each.id))


def _health(server: KnownServer) -> str:
    """An idle one starts when it is called."""
    if any(each.up for each in server.reports):
        return "up"
    if any(each.problem for each in server.reports):
        return "down"
    return "idle" if server.served or server.reports else "not_served"


def described(server: KnownServer, settings: Settings) -> JsonObject:
    problems = list(dict.fromkeys(each.problem for each in server.reports if each.problem))
    tools = {
        tool["name"]: sanitize(tool, settings.schema_profile)
        for tool in server.listing.get("tools", [])
        if isinstance(object_at(tool).get("name"), str) and not rule_of(settings, server.name, tool["name"]).hide
    }
    info = object_at(server.listing, "peer", "info")
    return {
        "id": server.id,
        "name": server.name,
        "health": _health(server),
        "problems": problems,
        "software": " ".join(str(info[part])[:200] for part in ("name", "version") if part in info),
        "revision": object_at(server.listing, "peer").get("revision"),
        "tools": sorted(tools) if server.listing else None,
        "repairs": [{"tool": name, **asdict(repair)} for name, tool in tools.items() for repair in tool.repairs],
        "withheld": [{"tool": name, "reason": tool.withheld} for name, tool in tools.items() if tool.withheld],
        "changes": [
            each for age, each in enumerate(reversed(server.changes)) if each["pending"] or age < _MOST_CHANGES
        ],
    }
