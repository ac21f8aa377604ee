"""Is it a new call, or a retry of an earlier one? One transaction decides, so two retries can never both run.

A caller's key decides alone. Otherwise it looks for the call with its tool-call id, then at its twins, and then for
the write that an earlier attempt of its run made in its place. A new call goes on to `authorize`, still in the same
transaction.
"""

from functools import partial

from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, losses, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.events import CallAccepted, Event
from mcp_durable.core.twins import Action
from mcp_durable.engine.callers import current_chain
from mcp_durable.engine.steps import authorize, by_step, by_twin, deliver, run_envelopes
from mcp_durable.engine.steps.application import Admission, Application, Doubt, recovered, seat
from mcp_durable.engine.steps.authorize import Draft, SendPermit
from mcp_durable.engine.steps.changes import change
from mcp_durable.engine.steps.deliver import OpenRequest
from mcp_durable.journal import NewCall, Tx


def admit(tx: Tx, asked: Application) -> Admission | Doubt:
    """Raises `BadToken` for a dead envelope, and `DeadRun`."""
    draft, request = asked.draft, asked.request
    request.call_id = None  # an earlier run of this step may not have been committed
    chain = _chain(tx, asked)
    decided: Admission | Doubt | None = None
    # A call outside its scope is denied before it can learn anything of other calls. A user who has lost a role
    # still learns what became of their own, since "nothing was sent" would be untrue of it.
    if len(chain) == 1 or not envelopes.out_of_scope(chain, draft.call.label, draft.arguments):
        decided = _earlier_call(tx, asked)
    if isinstance(decided, Doubt):
        return decided
    if decided is None:
        if tx.changed:  # recovery ran, and may have moved the counters
            chain = _chain(tx, asked)
        decided = _new_call(tx, asked, chain)
    elif decided.action is Action.BLOCK and decided.call.within(request.caller.subtrees):
        decided.call = _ask_for_settlement(tx, decided.call, asked.settings)
    if request.report:
        decided.call = deliver.unanswered(tx, request) or decided.call
    return decided


def read_ahead(tx: Tx, asked: Application) -> tuple[NewCall, SendPermit] | None:
    """The same from a glance, for a read that repeats no call and that nothing guards. Any other is left to `admit`."""
    chain = _chain(tx, asked)
    run_must_begin = chain[-1].path != asked.draft.call.envelope_path
    if run_must_begin or _earlier_call(tx, asked):
        return None
    if asked.draft.call.names_run:
        by_step.take_place(tx, asked)
    return authorize.read_ahead(tx, asked.draft, chain, _acceptance(tx, asked.draft, chain, asked.request))


def _chain(tx: Tx, asked: Application) -> list[Envelope]:
    """The caller's, and the run that it names if that has begun."""
    chain = current_chain(tx, asked.request.caller)
    if asked.draft.call.names_run and (run := run_envelopes.enter(tx, asked)):
        chain.append(run)
    return chain


def _new_call(tx: Tx, asked: Application, chain: list[Envelope]) -> Admission:
    if asked.draft.call.names_run:
        if not chain[-1].is_run:
            chain.append(run_envelopes.begin(tx, asked, chain[-1]))
        by_step.take_place(tx, asked)
    return Admission(Action.RUN, *accept(tx, asked.draft, chain, asked.settings, asked.request))


def accept(
    tx: Tx, draft: Draft, chain: Chain, settings: Settings, request: OpenRequest | None = None
) -> tuple[Call, SendPermit | None]:
    """Record a new call. With no request, it waits for any worker."""
    return authorize.new_call(tx, draft, chain, _acceptance(tx, draft, chain, request), settings.max_queue)


def _acceptance(tx: Tx, draft: Draft, chain: Chain, request: OpenRequest | None) -> list[Event]:
    """Complete the draft's call, and return its first events."""
    call = draft.call = replace(draft.call, created_at=tx.now)
    if call.checkpoint.epoch != chain[-1].epoch:
        call.checkpoint = replace(call.checkpoint, epoch=chain[-1].epoch)
    call.seal = call.seal_with(draft.body, tx.key, draft.body_digest)
    events: list[Event] = [CallAccepted(tx.now, call)]
    if request:
        call.owner, call.fence = request.joining.worker, 1
        events.append(deliver.seat(tx, request, call, "new", origin=True))
    return events


def _earlier_call(tx: Tx, asked: Application) -> Admission | Doubt | None:
    keyed = _by_key(tx, asked) if asked.draft.call.key else None
    # Only a caller's own new key says "run it". A rule's may be new because the rule is.
    return keyed if keyed or asked.key else _without_key(tx, asked)


def _by_key(tx: Tx, asked: Application) -> Admission | None:
    call = asked.draft.call
    if (first := recovered(tx, asked, partial(_keyed, tx, asked))) is None:
        return None
    action = twins.by_key(first, call, asked.target)
    if action is not Action.REFUSE:
        first = tx.record(first, seat(tx, asked, first, "key"))
    return Admission(action, first, by_key=True, same_request=twins.same_request(first, call))


def _keyed(tx: Tx, asked: Application) -> Call | None:
    kin_keys = (twins.key_digest(each.id, asked.key, tx.key) for each in asked.request.caller.kin if asked.key)
    return next(filter(None, map(tx.calls.keyed, (asked.draft.call.key or "", *kin_keys))), None)


def _without_key(tx: Tx, asked: Application) -> Admission | Doubt | None:
    if asked.draft.call.tool_call_id and (by_id := by_step.with_same_id(tx, asked)):
        return by_id
    recorded = by_step.recorded_write(tx, asked)
    if (decided := by_twin.decide(tx, asked, recorded)) or recorded is None:
        return decided
    return by_step.in_place_of(tx, asked, recorded)


def _ask_for_settlement(tx: Tx, twin: Call, settings: Settings) -> Call:
    probed = losses.asked_for(twin, tx.now, settings.twin_window)
    return change(tx, twin, probed) if probed else twin
