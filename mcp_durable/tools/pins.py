"""What the journal remembers of each upstream's tools: accepted definitions, changes, and what each client was shown.

A pinned tool whose definition changes stays withheld until a person accepts the change, across restarts and workers.
"""

import difflib
from collections.abc import Callable, Mapping

from mcp_durable import __version__
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext, patterns
from mcp_durable.core.events import SurfaceChanged, ToolAccepted, ToolChanged
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal import Tx

LOCK = "tools"
"""What the writes of this module lock."""
_VARIANTS = 8  # one server may describe a tool differently to each kind of client


def _diff(old: JsonObject, new: JsonObject) -> str:
    before, after = (
        jsontext.dumps(jsontext.loads(jsontext.canonical(each)), indent=1).splitlines() for each in (old, new)
    )
    return "\n".join(difflib.unified_diff(before, after, "accepted", "listed", lineterm="", n=2))


def _accept(pins: JsonObject, name: str, definition: JsonObject, digest: str) -> None:
    earlier = pins["accepted"].get(name, {}).get("digests", [])
    pins["accepted"][name] = {"definition": definition, "digests": [*earlier, digest][-_VARIANTS:]}
    pins["pending"].pop(name, None)


def _subject_of(tx: Tx, entry: ServerEntry) -> str:
    """Journals that were upgraded from format 2 hold pins under the catalog's real path, and those still count."""
    if tx.fact(f"pins/{entry.identity}") is None and tx.fact(f"pins/{entry.resolved_identity}") is not None:
        return entry.resolved_identity
    return entry.identity


def review(
    tx: Tx, entry: ServerEntry, tools: Mapping[str, tuple[JsonObject, str]], pinned: Callable[[str], bool]
) -> set[str]:
    """Record what changed among `tools` (definition and digest, by name). Returns those to withhold."""
    subject = _subject_of(tx, entry)
    pins = tx.fact(f"pins/{subject}") or {"server": entry.name, "accepted": {}, "pending": {}}
    withheld, dirty, was_pending = set(), subject != entry.identity, set(pins["pending"])
    for name, (definition, digest) in tools.items():
        known = pins["accepted"].get(name)
        if known and digest in known["digests"]:
            dirty |= pins["pending"].pop(name, None) is not None
            continue
        if known and pins["pending"].get(name, {}).get("digest") != digest:
            diff = _diff(known["definition"], definition)
            tx.append(entry.identity, ToolChanged(tx.now, entry.name, name, diff))
            pins["pending"][name] = {"definition": definition, "digest": digest, "diff": diff}
            dirty = True
        if known and pinned(name):
            withheld.add(name)
        else:
            _accept(pins, name, definition, digest)
            dirty = True
    if dirty:
        tx.set_fact(f"pins/{entry.identity}", pins)
    if was_pending - pins["pending"].keys():  # another workspace may be withholding them
        tx.concern.everyone = True
    if subject != entry.identity:
        tx.drop_fact(f"pins/{subject}")
    return withheld


def still_pending(tx: Tx, entry: ServerEntry) -> set[str]:
    return set((tx.fact(f"pins/{_subject_of(tx, entry)}") or {}).get("pending", ()))


def accept(tx: Tx, pattern: str, by: str) -> list[str]:
    """Accept the changed definitions that match a pattern over `server/tool`. Returns their names."""
    accepted = []
    for identity, pins in tx.facts_under("pins").items():
        for name, pending in list(pins["pending"].items()):
            if patterns.matches(pattern, label := f"{pins['server']}/{name}"):
                _accept(pins, name, pending["definition"], pending["digest"])
                tx.append(identity, ToolAccepted(tx.now, pins["server"], name, by))
                tx.set_fact(f"pins/{identity}", pins)
                tx.concern.everyone = True
                accepted.append(label)
    return accepted


def changes(tx: Tx, identity: str) -> list[JsonObject]:
    """Each recorded change of a definition, oldest first."""
    pending = (tx.fact(f"pins/{identity}") or {}).get("pending", {})
    changed = [each.event for each in tx.events_of(identity) if isinstance(each.event, ToolChanged)]
    return [
        {
            "server": each.server,
            "tool": each.tool,
            "diff": each.diff,
            "at": each.at,
            "pending": pending.get(each.tool, {}).get("diff") == each.diff,
        }
        for each in changed
    ]


def note_surface(tx: Tx, entry: ServerEntry, client: str, view: JsonObject, catalog_scope: str) -> None:
    """`view` is `server` (its identity as it gave it) and `tools` (digests, by the names that the client sees)."""
    fact = f"surface/{entry.identity}/{jsontext.digest(client)}"
    last = tx.fact(fact) or {"server": None, "tools": {}}
    if last == view:
        return
    old, new = last["tools"], view["tools"]
    diff = {
        "added": sorted(new.keys() - old.keys()),
        "removed": sorted(old.keys() - new.keys()),
        "changed": sorted(name for name in new.keys() & old.keys() if new[name] != old[name]),
    }
    tx.set_fact(fact, view)
    happened = SurfaceChanged(
        tx.now,
        server=entry.name,
        client_surface=client or None,
        core_version=__version__,
        session_file_mode="writable",  # this very write shows it
        catalog_write_scope=catalog_scope,
        server_identity=view["server"],
        capability_diff=diff,
    )
    tx.append(entry.identity, happened)
