"""The upstreams as the journal knows them. Unlike a survey, this starts none."""

from dataclasses import asdict, dataclass, field

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.units import iso
from mcp_durable.core.workers import ServerHealth
from mcp_durable.journal import Tx
from mcp_durable.schemas import sanitize
from mcp_durable.tools import pins, places, troubles
from mcp_durable.tools.explaining import stored_rulebook
from mcp_durable.tools.places import Place
from mcp_durable.tools.troubles import Trouble

_MOST_CHANGES = 20


@dataclass
class KnownServer:
    id: str
    name: str
    listing: JsonObject = field(default_factory=dict)
    changes: list[JsonObject] = field(default_factory=list)
    served: bool = False
    """A live worker has it in its catalog."""
    places: list[Place] = field(default_factory=list)
    """Where it is served, or else where it last was."""
    reports: list[ServerHealth] = field(default_factory=list)
    """What live workers say of their connections to it."""
    trouble: Trouble | None = None
    """What was wrong with it when a worker last knew."""


def known_servers(tx: Tx) -> list[KnownServer]:
    """Those that ever listed their tools, that a worker has tried to reach, or that it skipped."""
    listings = {name.rpartition("/")[0]: stored for name, stored in tx.facts_under("listing").items()}
    known = {
        identity: KnownServer(identity, pinned["server"], listings.get(identity, {}), pins.changes(tx, identity))
        for identity, pinned in tx.facts_under("pins").items()
    }
    workers = [each.record for each in tx.workers.all() if each.alive]
    for report in (report for worker in workers for report in worker.servers):
        known.setdefault(report.identity, KnownServer(report.identity, report.name)).reports.append(report)
    for trouble in troubles.lingering(tx):
        known.setdefault(trouble.id, KnownServer(trouble.id, trouble.name)).trouble = trouble
    live = [worker.workspace for worker in workers if worker.workspace]
    for identity, last in places.last_served(tx).items():
        if server := known.get(identity):
            now = [Place(each.cwd, tuple(each.catalog), last.wrapping) for each in live if identity in each.upstreams]
            server.served, server.places = bool(now), list(dict.fromkeys(now)) or [last]
    return sorted(known.values(), key=lambda each: (each.name, each.id))


def _health(server: KnownServer) -> str:
    """An idle one starts when it is called."""
    if server.trouble:
        return "skipped" if server.trouble.skipped else "down"
    if any(each.up for each in server.reports):
        return "up"
    if any(each.problem for each in server.reports):
        return "down"
    return "idle" if server.served or server.reports else "not_served"


def standing(server: KnownServer) -> JsonObject:
    trouble = server.trouble
    problems = [each.problem for each in server.reports if each.problem]
    return {
        "id": server.id,
        "name": server.name,
        "health": _health(server),
        "problems": [trouble.problem] if trouble else list(dict.fromkeys(problems)),
        "seen_at": iso(trouble.at) if trouble else None,
        "workspaces": [trouble.workspace] if trouble else sorted({each.folder for each in server.places}),
    }


def described(server: KnownServer, settings: Settings) -> JsonObject:
    """Its tools. This takes a while for many."""
    rulebook = stored_rulebook(settings, server.name, server.listing)
    tools = {
        tool["name"]: sanitize(tool, settings.schema_profile)
        for tool in server.listing.get("tools", [])
        if isinstance(object_at(tool).get("name"), str) and not rulebook.judge(tool["name"], tool)[1].hide
    }
    info = object_at(server.listing, "peer", "info")
    return {
        "software": " ".join(str(info[part])[:200] for part in ("name", "version") if part in info),
        "revision": object_at(server.listing, "peer").get("revision"),
        "tools": sorted(tools) if server.listing else None,
        "repairs": [{"tool": name, **asdict(repair)} for name, tool in tools.items() for repair in tool.repairs],
        "withheld": [{"tool": name, "reason": tool.withheld} for name, tool in tools.items() if tool.withheld],
        "changes": [
            each for age, each in enumerate(reversed(server.changes)) if each["pending"] or age < _MOST_CHANGES
        ],
    }
