"""Which worker owns a call: freeing the calls of one that is gone, and giving waiting work to one that can do it.

Any process may recover a dead worker, since what happens to its calls is a pure function of the journal
(`core.losses`). The same tidying ends what time alone has ended: expired envelopes and holds.
"""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from mcp_durable.core import holds, losses
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import CallAdopted, CallDisowned, CallResumed, ConnectionEnded, Event
from mcp_durable.core.fold import apply
from mcp_durable.core.states import Effect, PauseReason
from mcp_durable.core.workers import WorkerRecord, may_reclaim
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.steps.changes import change, end_envelope, owned, written_since
from mcp_durable.journal import CallFilter, Journal, Tx, WorkerRow, tree_of
from mcp_durable.platform.processes import forget_servers, servers_stopped

_MOST_LAPSING = 1000


def recover_dead_workers(tx: Tx) -> bool:
    """Whether there were any."""
    dead = [worker for worker in tx.workers.all() if not worker.alive]
    for worker in dead:
        # A lapsed lease shows nothing: that worker may only be frozen, or on another machine.
        recover_worker(tx, worker, ended=not tx.leases)
    return bool(dead)


def recover_worker(tx: Tx, worker: WorkerRow, *, ended: bool) -> None:
    """`ended`: it is certain to be gone, so what it left in its home tells whether its servers are too."""
    tx.lock_everything()
    home = Path(worker.record.home) if ended and worker.record.home else None
    has_stopped = cache(lambda server: home is not None and servers_stopped(home, worker.id, server))
    for found in tx.calls.tied_to(worker.id):
        call = tx.changed.get(found.id, found)
        stopped = call.owner == worker.id and call.effect is Effect.UNKNOWN and has_stopped(call.server)
        if events := _orphaned(tx, call, worker.id, stopped=stopped):
            change(tx, call, *events)
        reach(CrashPoint.DURING_RECOVERY)
    for connection in worker.record.connections:
        tx.append(connection, ConnectionEnded(tx.now, worker.id, "its worker ended", truncated=True))
    tx.workers.remove(worker.id)
    if home:  # should this not be committed, the next recovery only knows less
        forget_servers(home, worker.id)


def as_recovered(tx: Tx, calls: list[Call]) -> list[Call]:
    """The calls as recovery would leave them, for a reader that could not write."""
    dead = {worker.id for worker in tx.workers.all() if not worker.alive}

    def recovered(call: Call) -> Call:
        if call.owner in dead:
            for each in _orphaned(tx, call, call.owner, stopped=False):
                call = apply(call, each)
        return call

    return [recovered(call) for call in calls]


def _orphaned(tx: Tx, call: Call, worker_id: str, *, stopped: bool) -> list[Event]:
    return losses.orphaned(call, worker_id, tx.now, stopped=stopped, written_since=written_since(tx, call))


# What time alone does


class Untidiness(NamedTuple):
    dead_workers: bool
    expired: list[Envelope]
    lapsed: list[Call]


def untidiness(tx: Tx, workers: Sequence[WorkerRow], within: tuple[str, ...] = ("/",)) -> Untidiness | None:
    expired = [each for each in tx.envelopes.expired(tx.now) if each.path.startswith(within)]
    lapsed = [call for call in _lapsed(tx) if call.within(within)]
    found = Untidiness(not all(each.alive for each in workers), expired, lapsed)
    return found if any(found) else None


def tidy_now(tx: Tx) -> None:
    recover_dead_workers(tx)
    for envelope in tx.envelopes.expired(tx.now):
        _expire(tx, envelope.id)
    for call in _lapsed(tx):
        _lapse(tx, call.id)


def _expire(tx: Tx, envelope_id: str) -> None:
    if envelope := tx.envelopes.get(envelope_id):
        end_envelope(tx, envelope, "its envelope expired")


def _lapse(tx: Tx, call_id: str) -> None:
    call = tx.calls.get(call_id)
    if call and call.owner is None and (lapsed := holds.lapse(call, tx.now)):
        change(tx, call, lapsed)


async def tidy_up(journal: Journal, found: Untidiness, patience: float | None = None) -> None:
    """A dead worker takes the whole journal. Anything else takes one tree, which is waited for with that patience."""
    if found.dead_workers:
        await journal.write(tidy_now)
    else:
        steps = [(partial(_expire, envelope_id=each.id), each.path) for each in found.expired]
        steps += [(partial(_lapse, call_id=each.id), each.envelope_path) for each in found.lapsed]
        await journal.write_each(((step, tree_of(path)) for step, path in steps), patience)
    reach(CrashPoint.AFTER_RECOVERY)


async def tidy(journal: Journal, within: tuple[str, ...] = ("/",)) -> None:
    """Looks before it writes, since there is seldom anything to do. `within`: the subtrees that matter just now."""
    trees = tuple(path if path == "/" else f"/{tree_of(path)}/" for path in within)
    if found := await journal.read(lambda tx: untidiness(tx, tx.workers.all(), trees)):
        await tidy_up(journal, found)


def let_time_pass(tx: Tx, known: Call) -> None:
    """The same for a call that has an owner, which does it itself."""
    if (call := owned(tx, known)) and (lapsed := holds.lapse(call, tx.now)):
        change(tx, call, lapsed)


def _lapsed(tx: Tx) -> list[Call]:
    return [call for call in tx.calls.lapsing(tx.now, _MOST_LAPSING) if holds.lapse(call, tx.now)]


# Taking waiting work, and giving it up


def adopt(tx: Tx, call_id: str, worker_id: str) -> Call | None:
    call = tx.calls.get(call_id)
    if call is None or call.owner is not None or call.due_at is None or _is_for_another(tx, call, worker_id):
        return call
    return tx.record(call, CallAdopted(tx.now, worker_id))


def hand_over(tx: Tx, known: Call) -> bool:
    """Give up a call whose very server and credentials another worker has, and its owner has not."""
    call = owned(tx, known)
    if call is None or call.owner is None or not _is_for_another(tx, call, call.owner):
        return False
    tx.record(call, CallDisowned(tx.now, call.owner))
    return True


def can_be_passed_on(call: Call, worker_id: str) -> bool:
    return call.owner == worker_id and holds.is_at_rest(call) and not holds.is_unwanted(call)


def pass_on(tx: Tx, known: Call, worker_id: str) -> None:
    """For a replica that is stopping, and would not take the call's next step."""
    if (call := owned(tx, known)) and can_be_passed_on(call, worker_id):
        tx.record(call, CallDisowned(tx.now, worker_id))


def _is_for_another(tx: Tx, call: Call, worker_id: str) -> bool:
    reaching = {each.id for each in tx.workers.all() if each.alive and each.record.reaches(call)}
    return bool(reaching) and worker_id not in reaching


def match_catalog(tx: Tx, worker_id: str, record: WorkerRecord) -> None:
    """For a worker whose servers are new or changed: give up what it cannot serve, and take back what it can."""
    for call in tx.calls.tied_to(worker_id):
        if call.owner == worker_id and holds.is_at_rest(call) and not record.serves(call):
            tx.record(call, CallDisowned(tx.now, worker_id))
    for call in reversed(tx.calls.find(CallFilter(pause_reason=PauseReason.TOOL_CHANGED))):
        if may_reclaim(record, call, tx.now):
            change(tx, call, CallAdopted(tx.now, worker_id), CallResumed(tx.now, by="proxy"))
