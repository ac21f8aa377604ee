"""Untying calls from workers that are gone, and what time alone does to the rest. Any process may do this."""

from pathlib import Path

from mcp_durable.core import gate, losses
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, apply, event
from mcp_durable.engine.changes import change, end_envelope, written_since
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.journal import Journal, Tx, WorkerRow
from mcp_durable.platform.processes import servers_stopped

CONNECTION_ENDED = "connection_ended"


def _orphaned(tx: Tx, call: Call, worker: str, *, locked: bool) -> list[Event]:
    home = next((each.record.get("home") for each in tx.workers.all() if each.id == worker), None)
    locked = locked and home is not None and servers_stopped(Path(home), worker, call.server)
    return losses.orphaned(call, worker, tx.now, locked=locked, written_since=written_since(tx, call))


def untie(tx: Tx, worker: WorkerRow, *, locked: bool) -> None:
    for found in tx.calls.tied_to(worker.id):
        call = tx.changed.get(found.id, found)
        if events := _orphaned(tx, call, worker.id, locked=locked):
            change(tx, call, *events)
        reach(CrashPoint.DURING_RECOVERY)
    for connection in worker.record.get("connections", []):
        tx.append(
            connection, event(CONNECTION_ENDED, tx.now, worker=worker.id, reason="its worker ended", truncated=True)
        )
    tx.workers.remove(worker.id)


def recover(tx: Tx) -> bool:
    """Whether any worker was found dead."""
    dead = [worker for worker in tx.workers.all() if not worker.alive]
    for worker in dead:
        untie(tx, worker, locked=not tx.leases)
    return bool(dead)


def as_recovered(tx: Tx, calls: list[Call]) -> list[Call]:
    """The calls as recovery would leave them, for a reader that could not write."""
    dead = {worker.id for worker in tx.workers.all() if not worker.alive}

    def recovered(call: Call) -> Call:
        for each in _orphaned(tx, call, call.owner, locked=not tx.leases) if call.owner in dead and call.owner else []:
            call = apply(call, each)
        return call

    return [recovered(call) for call in calls]


def _lapsed(tx: Tx) -> list[Call]:
    return [call for call in tx.calls.unowned_due(tx.now) if gate.lapse(call, tx.now)]


def tidy_now(tx: Tx) -> None:
    recover(tx)
    for envelope in tx.envelopes.expired(tx.now):
        end_envelope(tx, tx.envelopes.get(envelope.id) or envelope, "its envelope expired")
    for found in _lapsed(tx):
        call = tx.changed.get(found.id, found)
        if happened := gate.lapse(call, tx.now):
            change(tx, call, happened)


def untidy(tx: Tx) -> bool:
    return any(not worker.alive for worker in tx.workers.all()) or bool(tx.envelopes.expired(tx.now) or _lapsed(tx))


async def tidy(journal: Journal) -> None:
    """Looks before it writes, since there is seldom anything to do."""
    if await journal.read(untidy):
        await journal.write(tidy_now)
        reach(CrashPoint.AFTER_RECOVERY)
