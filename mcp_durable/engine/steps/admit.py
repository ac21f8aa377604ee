"""Is it a new call, or a retry of an earlier one? One transaction decides, so two retries can never both run.

It looks up the request's key or its twins, and `core.twins` says what they mean. A new call goes on to `authorize`,
still in the same transaction.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, losses, twins
from mcp_durable.core.calls import Call, Target
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import CallAccepted, Event, RequestJoined
from mcp_durable.core.twins import Action, Arrival
from mcp_durable.engine.callers import current_chain
from mcp_durable.engine.steps import authorize, deliver
from mcp_durable.engine.steps.authorize import Draft, SendPermit
from mcp_durable.engine.steps.changes import change
from mcp_durable.engine.steps.deliver import OpenRequest
from mcp_durable.engine.steps.recover import recover_dead_workers
from mcp_durable.journal import Tx


class Admission(Struct):
    action: Action
    call: Call
    """The new call, or the earlier one that stands in its way or in its place."""
    permit: SendPermit | None = None
    by_key: bool = False
    same_request: bool = True
    """Under a key, the earlier call has the same tool and arguments."""


class Doubt(Struct):
    """No decision yet. It is to be asked for again in a moment."""

    pings: dict[str, int]
    """Workers that must show life first."""


class Application(Struct):
    """A request that asks for a call."""

    draft: Draft
    request: OpenRequest
    later: bool
    """It asks for the background or a later time."""
    settings: Settings
    silent: Collection[str] | None = None
    """The workers that did not answer a ping. `None` until those in doubt have been asked."""

    @property
    def target(self) -> Target:
        assert self.draft.tool.target, "a request's tool was found in the catalog"
        return self.draft.tool.target


def admit(tx: Tx, asked: Application) -> Admission | Doubt:
    """Raises `BadToken` for a dead envelope."""
    draft, request = asked.draft, asked.request
    request.call_id = None  # an earlier run of this step may not have been committed
    chain = current_chain(tx, request.caller)
    decided: Admission | Doubt | None = None
    # A call outside its scope is denied before it can learn anything of other calls.
    if len(chain) == 1 or not envelopes.out_of_scope(chain, draft.call.label, draft.arguments):
        decided = _by_key(tx, asked) if draft.call.key else _by_twin(tx, asked)
    if isinstance(decided, Doubt):
        return decided
    if decided is None:
        if tx.changed:  # recovery ran, and may have moved the counters
            chain = current_chain(tx, request.caller)
        decided = Admission(Action.RUN, *accept(tx, draft, chain, asked.settings, request))
    elif decided.action is Action.BLOCK and decided.call.within(draft.call.envelope_path):
        decided.call = _ask_for_settlement(tx, decided.call, asked.settings)
    if request.report:
        decided.call = deliver.unanswered(tx, request) or decided.call
    return decided


def accept(
    tx: Tx, draft: Draft, chain: Chain, settings: Settings, request: OpenRequest | None = None
) -> tuple[Call, SendPermit | None]:
    """Record a new call. With no request, it waits for any worker."""
    call = draft.call = replace(draft.call, created_at=tx.now)
    if call.checkpoint.epoch != chain[-1].epoch:
        call.checkpoint = replace(call.checkpoint, epoch=chain[-1].epoch)
    call.seal = call.seal_with(draft.body, tx.key)
    events: list[Event] = [CallAccepted(tx.now, call)]
    if request:
        call.owner, call.fence = request.joining.worker, 1
        events.append(deliver.seat(tx, request, call, "new", origin=True))
    return authorize.new_call(tx, draft, chain, events, settings.max_queue)


def _by_key(tx: Tx, asked: Application) -> Admission | None:
    call, request = asked.draft.call, asked.request
    first = tx.calls.keyed(call.key or "")
    if first and first.owner not in (None, request.joining.worker) and recover_dead_workers(tx):
        first = tx.calls.keyed(call.key or "")
    if first is None:
        return None
    action = twins.by_key(first, call, asked.target)
    if action is not Action.REFUSE:
        first = tx.record(first, deliver.seat(tx, request, first, "key"))
    return Admission(action, first, by_key=True, same_request=twins.same_request(first, call))


def _by_twin(tx: Tx, asked: Application) -> Admission | Doubt | None:
    call, request, worker = asked.draft.call, asked.request, asked.request.joining.worker
    if call.rule.dedupe == "off":
        return None
    if request.report and not asked.later and (retry := _overtaken_by(tx, asked, request.report.at)):
        return Admission(Action.REFUSE, deliver.overtaken(tx, request, retry))
    if not (found := _twins(tx, asked)):
        return None
    if any(twin.owner not in (None, worker) or twin.requests for twin in found) and recover_dead_workers(tx):
        found = _twins(tx, asked)
    unwritten = _unwritten_answers(tx, found, request)
    stalled = {span_id for span_id, since in unwritten.items() if tx.now - since >= twins.STALLED_AFTER}
    action, twin = twins.decide(found, _arrival(tx, asked, stalled))
    if twin is None:
        return _doubt(tx, asked, found, being_written=stalled != unwritten.keys())
    if twins.stands_in(twin, call.envelope_path, asked.target):
        twin = tx.record(twin, deliver.seat(tx, request, twin, action.name.lower()))
    return Admission(action, twin)


def _twins(tx: Tx, asked: Application) -> list[Call]:
    call, since = asked.draft.call, tx.now - asked.settings.twin_window
    if call.rule.dedupe == "always":
        return tx.calls.twins(call.twin, since)
    # On its own pipe, a client gets an earlier answer before any later one. Another stream may have stalled.
    joining = asked.request.joining
    may_stall = not (call.is_read or twins.keeps_order(joining))
    return tx.calls.twins(call.twin, since, unless_attended_by=joining.worker, or_ended=may_stall)


def _joins(tx: Tx, call: Call) -> list[RequestJoined]:
    return [logged.event for logged in tx.events_of(call.id) if isinstance(logged.event, RequestJoined)]


def _unwritten_answers(tx: Tx, found: list[Call], request: OpenRequest) -> dict[str, float]:
    unwritten: dict[str, float] = {}
    for twin in found:
        if twin.answered and twin.requests and not twin.is_read:
            unwritten |= twins.unwritten_since(twin, _joins(tx, twin), request.joining.started_at)
    return unwritten


def _arrival(tx: Tx, asked: Application, stalled: set[str]) -> Arrival:
    call, joining = asked.draft.call, asked.request.joining
    return Arrival(
        now=tx.now,
        envelope_path=call.envelope_path,
        target=asked.target,
        replay_window=asked.settings.replay_window,
        last_write=tx.calls.last_write(call.server, call.principal),
        dedupe=call.rule.dedupe,
        detached=asked.later,
        silent=asked.silent or (),
        connection=joining.connection,
        arrived_at=joining.started_at,
        stalled=stalled,
    )


def _doubt(tx: Tx, asked: Application, found: list[Call], *, being_written: bool) -> Doubt | None:
    """Running is the one decision that cannot be taken back.

    So it waits to see whether a twin's answer gets out, and for the word of the other workers that it rests on.
    """
    if asked.later:
        return None
    others = twins.doubted(found, asked.request.joining.worker) if asked.silent is None else ()
    if others or being_written:
        return Doubt({other: tx.workers.ping(other) for other in others})
    return None


def _overtaken_by(tx: Tx, asked: Application, left_at: float) -> Call | None:
    """A request whose caller left before it was admitted may come after its own retry, and must not run as well."""
    request = asked.request
    since = max(request.sent_after, request.joining.started_at - asked.settings.replay_window)
    if (twin := tx.calls.recent_twin(asked.draft.call.twin, since)) is None:
        return None
    twin_request = next(iter(_joins(tx, twin)), None)
    return twin if twins.may_be_retry_of(twin, twin_request, request.joining, left_at) else None


def _ask_for_settlement(tx: Tx, twin: Call, settings: Settings) -> Call:
    probed = losses.asked_for(twin, tx.now, settings.twin_window)
    return change(tx, twin, probed) if probed else twin
