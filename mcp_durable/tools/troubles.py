"""What was last wrong with a server: it was down, or its catalog's entry was skipped.

A worker's row says the same, but goes with the worker, which is often gone by the time that anyone asks. A trouble is
kept until its server is seen up or has left its catalog, and for a week at most.
"""

from collections.abc import Collection, Sequence

import msgspec

from mcp_durable.catalog.model import Catalog
from mcp_durable.core import jsontext
from mcp_durable.core.calls import Stored
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import DAY, iso
from mcp_durable.journal import Tx

LOCK = "troubles"
_LIFE = 7 * DAY


class Trouble(Stored, frozen=True):
    id: str
    """The server's identity, or for one that was skipped, a digest of its name and the reason."""
    name: str
    problem: str
    skipped: bool = False
    fault: bool = True
    """False when the user meant it, as with a disabled server."""
    catalog: str = ""
    workspace: str = ""
    at: float = 0


def skipped_in(catalog: Catalog) -> list[Trouble]:
    return [
        Trouble(jsontext.digest([each.name, each.reason]), each.name, each.reason, skipped=True, fault=each.fault)
        for each in catalog.skipped
    ]


def _name_of(catalog: Catalog) -> str:
    """It outlasts an edit. A wrapped server has no file, and its identity changes when its command is mended."""
    wrapped = sorted(catalog.servers) if catalog.wrapping else []
    return jsontext.digest([str(catalog.workspace), *map(str, catalog.named_files), wrapped])


def _stored(tx: Tx) -> list[Trouble]:
    return [msgspec.convert(each, Trouble) for each in tx.facts_under(LOCK).values()]


def _open_workspaces(tx: Tx) -> set[str]:
    return {each.record.workspace.cwd for each in tx.workers.all() if each.alive and each.record.workspace}


def note(tx: Tx, catalog: Catalog, found: Sequence[Trouble], up: Collection[str]) -> None:
    """`found` is what is wrong in this catalog now. A server that is neither there nor `up` has not been tried yet."""
    name = _name_of(catalog)
    listed = {entry.identity for entry in catalog.servers.values()}
    stored = _stored(tx)
    open_in = _open_workspaces(tx) if stored else set()
    for each in stored:
        has_left = each.catalog == name and each.id not in listed
        is_mended = each.skipped and each.name in catalog.servers and each.workspace not in open_in
        if each.id in up or has_left or is_mended or (each.at < tx.now - _LIFE and each.workspace not in open_in):
            tx.drop_fact(f"{LOCK}/{each.id}")
    for each in found:
        placed = msgspec.structs.replace(each, catalog=name, workspace=str(catalog.workspace), at=tx.now)
        tx.set_fact(f"{LOCK}/{each.id}", jsontext.to_plain(placed))


def lingering(tx: Tx) -> list[Trouble]:
    """Those of servers that no live worker has a newer word on."""
    workers = [each.record for each in tx.workers.all() if each.alive]
    heard_of = {each.identity for worker in workers for each in worker.servers if each.up or each.problem}
    open_in = _open_workspaces(tx)
    current = (each for each in _stored(tx) if each.at >= tx.now - _LIFE or each.workspace in open_in)
    return sorted((each for each in current if each.id not in heard_of), key=lambda each: each.name)


def record(trouble: Trouble) -> JsonObject:
    return {
        "name": trouble.name,
        "health": "skipped" if trouble.skipped else "down",
        "problem": trouble.problem,
        "workspace": trouble.workspace,
        "at": iso(trouble.at),
    }
