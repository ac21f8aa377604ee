"""Is it a new call, or a retry of an earlier one? One transaction decides, so two retries can never both run.

A key decides alone. Otherwise it looks for the call with the request's tool-call id, then at its twins, and then for
the write that an earlier attempt of its run made in its place. `core.twins` and `core.runs` say what those mean. A new
call goes on to `authorize`, still in the same transaction.
"""

from collections.abc import Callable, Collection
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, losses, races, runs, twins
from mcp_durable.core.calls import Call, Target
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.events import CallAccepted, CallUndelivered, Event, RequestJoined
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.twins import Action, Arrival
from mcp_durable.engine.callers import current_chain
from mcp_durable.engine.steps import authorize, deliver, repeats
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
    by_step: bool = False
    """The earlier call has this one's tool-call id, or its place in an attempt."""
    foreign: bool = False
    """The earlier call blocks this one from another run, so its answer will never be this one's."""
    same_request: bool = True
    """Under a key, the earlier call has the same tool and arguments."""
    given_up: Collection[str] = ()
    """The earlier call's requests, by span id, whose place this one has taken."""


class Doubt(Struct):
    """No decision yet. It is to be asked for again in a moment."""

    pings: dict[str, int]
    """Workers that must show life first."""


class Application(Struct):
    """A request that asks for a call."""

    draft: Draft
    request: OpenRequest
    key: str | None
    later: bool
    """It asks for the background or a later time."""
    settings: Settings
    attempt: str | None = None
    """Of the run that it names."""
    latest_attempt: str | None = None
    """That run's, as this transaction finds it."""
    silent: Collection[str] | None = None
    """The workers that did not answer a ping. `None` until those in doubt have been asked."""
    waited: float = 0
    """How long it has been kept waiting for a decision."""

    @property
    def target(self) -> Target:
        assert self.draft.tool.target, "a request's tool was found in the catalog"
        return self.draft.tool.target


def admit(tx: Tx, asked: Application) -> Admission | Doubt:
    """Raises `BadToken` for a dead envelope, and `DeadRun`."""
    draft, request = asked.draft, asked.request
    request.call_id = None  # an earlier run of this step may not have been committed
    chain = _chain(tx, asked)
    decided: Admission | Doubt | None = None
    # A call outside its scope is denied before it can learn anything of other calls.
    if len(chain) == 1 or not envelopes.out_of_scope(chain, draft.call.label, draft.arguments):
        decided = _by_key(tx, asked) if draft.call.key else _without_key(tx, asked)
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


def _chain(tx: Tx, asked: Application) -> list[Envelope]:
    """The caller's, and the run that it names if that has begun."""
    chain, call = current_chain(tx, asked.request.caller), asked.draft.call
    if call.names_run and (run := repeats.living_run(tx, call)):
        chain.append(repeats.note_attempt(tx, run, asked.attempt, call.twin))
        asked.latest_attempt = chain[-1].attempt
    return chain


def _new_call(tx: Tx, asked: Application, chain: list[Envelope]) -> Admission:
    draft, call = asked.draft, asked.draft.call
    if call.names_run:
        if not chain[-1].is_run:
            chain.append(repeats.note_attempt(tx, repeats.begin_run(tx, chain[-1], call), asked.attempt, call.twin))
        call.run_attempt = asked.attempt or chain[-1].attempt
        call.ordinal = repeats.next_ordinal(tx, call, asked.attempt)
        repeats.note_made(tx, call, asked.attempt)
    return Admission(Action.RUN, *accept(tx, draft, chain, asked.settings, asked.request))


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


def _recovered(tx: Tx, asked: Application, find: Callable[[], Call | None]) -> Call | None:
    """The earlier call, as it stands once it is known whether its worker lives."""
    first = find()
    if first and first.owner not in (None, asked.request.joining.worker) and recover_dead_workers(tx):
        return find()
    return first


def _seat(tx: Tx, asked: Application, earlier: Call, how: str, *, origin: bool = False) -> RequestJoined:
    """The event by which the request waits for an earlier call, which from now on is this step of its run too."""
    call, joined = asked.draft.call, deliver.seat(tx, asked.request, earlier, how, origin=origin)
    if earlier.run_id != call.run_id:
        return joined
    if call.tool_call_id and how != "tell":  # a refusal of ours is no answer to give again
        tx.runs.add_id(call.tool_call_id, call.envelope_id, earlier)
    attempt = asked.attempt if asked.attempt == asked.latest_attempt else None
    return replace(joined, tool_call_id=call.tool_call_id, run_attempt=attempt)


def _by_key(tx: Tx, asked: Application) -> Admission | None:
    call = asked.draft.call
    if (first := _recovered(tx, asked, partial(_keyed, tx, asked))) is None:
        return None
    action = twins.by_key(first, call, asked.target)
    if action is not Action.REFUSE:
        first = tx.record(first, _seat(tx, asked, first, "key"))
    return Admission(action, first, by_key=True, same_request=twins.same_request(first, call))


def _keyed(tx: Tx, asked: Application) -> Call | None:
    kin_keys = (twins.key_digest(each.id, asked.key, tx.key) for each in asked.request.caller.kin if asked.key)
    return next(filter(None, map(tx.calls.keyed, (asked.draft.call.key or "", *kin_keys))), None)


def _without_key(tx: Tx, asked: Application) -> Admission | Doubt | None:
    call = asked.draft.call
    if call.tool_call_id and (decided := _by_tool_call_id(tx, asked)):
        return decided
    if not asked.attempt:
        return _by_twin(tx, asked, None)
    recorded = _recovered(tx, asked, partial(repeats.recorded_write, tx, call, asked.attempt))
    if decided_by_twin := _by_twin(tx, asked, recorded):
        return decided_by_twin
    if recorded is None:
        return None
    return _as_step(tx, asked, tx.changed.get(recorded.id, recorded), "attempt")


def _by_tool_call_id(tx: Tx, asked: Application) -> Admission | None:
    call, caller = asked.draft.call, asked.request.caller.envelope.delegatee
    if call.names_run:
        repeats.supersede(tx, call)
    first = _recovered(tx, asked, partial(repeats.with_same_id, tx, call, caller, asked.attempt))
    return _as_step(tx, asked, first, "id") if first else None


def _as_step(tx: Tx, asked: Application, first: Call, how: str) -> Admission | None:
    """The request takes over from the one that began the earlier call."""
    action = runs.action(first, asked.request.caller.subtrees, asked.target)
    if action is Action.REFUSE:
        return Admission(action, first)
    repeats.note_made(tx, first, asked.attempt)
    if action is Action.RUN:
        return None
    events: list[Event] = [_seat(tx, asked, first, how, origin=True)]
    if how == "attempt" and first.delivered:  # should this response be lost, its retry is not the next equal write
        events.insert(0, CallUndelivered(tx.now, "its run began again"))
    return Admission(action, tx.record(first, *events), by_step=True)


def _by_twin(tx: Tx, asked: Application, recorded: Call | None) -> Admission | Doubt | None:
    """With a `recorded` write to fall back on, only what this attempt has already made can be a twin."""
    call, request, worker = asked.draft.call, asked.request, asked.request.joining.worker
    if call.rule.dedupe == "off":
        return None
    if request.report and not asked.later and (retry := _overtaken_by(tx, asked, request.report.at)):
        return Admission(Action.REFUSE, deliver.overtaken(tx, request, retry))
    if not (found := _twins(tx, asked)):
        return None
    may_have_died = any(twin.owner not in (None, worker) or twin.requests for twin in found)
    if (may_have_died or any(twin.run_id != call.run_id for twin in found)) and recover_dead_workers(tx):
        found = _twins(tx, asked)
    found = [twin for twin in found if twins.concerns(twin, call.run_id)]
    if recorded:
        found = [twin for twin in found if runs.comes_before(twin, recorded)]
    set_back_after = tx.clock.set_back_after
    waiting = _waiting_requests(tx, found, set_back_after)
    unwritten = _unwritten_answers(found, waiting, request)
    arrival = _arrival(tx, asked, found, waiting, unwritten)
    arrival.set_back_after = set_back_after
    action, twin = twins.decide(found, arrival)
    if twin is None:
        being_written = any(span_id not in arrival.unheard for span_id in unwritten)
        return _doubt(tx, asked, found, unsure=being_written or _may_have_overtaken(asked, found, waiting))
    if not twins.stands_in(twin, request.caller.subtrees, asked.target):
        return Admission(action, twin)
    given_up = [span_id for span_id in twin.requests if action is Action.JOIN and span_id in arrival.given_up]
    leaving = [deliver.given_up(tx, span_id) for span_id in given_up]
    twin = tx.record(twin, *leaving, _seat(tx, asked, twin, action.name.lower()))
    return Admission(action, twin, foreign=twin.run_id != call.run_id, given_up=given_up)


def _twins(tx: Tx, asked: Application) -> list[Call]:
    call, caller, joining = asked.draft.call, asked.request.caller, asked.request.joining
    find = partial(tx.calls.twins, within=caller.envelope.path if caller.delegated else "/", run_id=call.run_id)
    if call.rule.dedupe != "always":
        # On its own pipe, a client gets an earlier answer before any later one. Another stream may have stalled.
        may_stall = not (call.is_read or races.keeps_order(joining))
        find = partial(find, attendant=joining.worker, ended=may_stall)
    found = find(call.twin)
    for each in caller.kin:
        found += find(twins.twin_digest(each.principal, call.server, call.tool, call.arguments_digest, tx.key))
    if all(twins.in_window(twin, tx.now - asked.settings.twin_window) for twin in found):
        return found
    since = tx.clock.ago(tx.now, asked.settings.twin_window)
    return [twin for twin in found if twins.in_window(twin, since)]


def _waiting_requests(tx: Tx, found: list[Call], set_back_after: int) -> dict[str, list[RequestJoined]]:
    """By the id of each twin that is no read."""
    waiting: dict[str, list[RequestJoined]] = {}
    for twin in found:
        for seq, _, event in tx.events_of(twin.id) if twin.requests and not twin.is_read else ():
            if isinstance(event, RequestJoined) and event.span_id in twin.requests:
                joined = races.long_ago(event) if seq <= set_back_after else event
                waiting.setdefault(twin.id, []).append(joined)
    return waiting


def _unwritten_answers(
    found: list[Call], waiting: dict[str, list[RequestJoined]], request: OpenRequest
) -> dict[str, float]:
    unwritten: dict[str, float] = {}
    for twin in found:
        if twin.answered:
            unwritten |= races.unwritten_since(twin, waiting.get(twin.id, ()), request.joining.started_at)
    return unwritten


def _arrival(
    tx: Tx, asked: Application, found: list[Call], waiting: dict[str, list[RequestJoined]], unwritten: dict[str, float]
) -> Arrival:
    call, caller, joining = asked.draft.call, asked.request.caller, asked.request.joining
    everyone = [each for requests in waiting.values() for each in requests]
    stalled = {span_id for span_id, since in unwritten.items() if tx.now - since >= races.STALLED_AFTER}
    turned_away = {each.span_id for each in everyone if each.how in ("tell", "block")}
    return Arrival(
        now=tx.now,
        subtrees=caller.subtrees,
        target=asked.target,
        replay_window=asked.settings.replay_window,
        last_write=tx.calls.last_write(call.server, call.principal, *(each.principal for each in caller.kin)),
        milestones={} if asked.later else {twin.id: tx.milestones(twin) for twin in found},
        dedupe=call.rule.dedupe,
        is_read=call.is_read,
        detached=asked.later,
        silent=asked.silent or (),
        connection=joining.connection,
        arrived_at=joining.started_at,
        unheard=stalled | turned_away,
        given_up=() if asked.request.reports_leaving else races.given_up_in_silence(everyone, joining),
    )


def _may_have_overtaken(asked: Application, found: list[Call], waiting: dict[str, list[RequestJoined]]) -> bool:
    open_writes = (twin for twin in found if twin.open and twin.effect_class is EffectClass.WRITE)
    requests = [each for twin in open_writes for each in waiting.get(twin.id, ())]
    return races.may_have_overtaken(requests, asked.request.joining, asked.waited)


def _doubt(tx: Tx, asked: Application, found: list[Call], *, unsure: bool) -> Doubt | None:
    """Running is the one decision that cannot be taken back.

    So it waits for the word of the other workers that it rests on, and while it is `unsure` how a twin's request ends.
    """
    if asked.later:
        return None
    others = races.doubted(found, asked.request.joining.worker) if asked.silent is None else ()
    if others or unsure:
        return Doubt({other: tx.workers.ping(other) for other in others})
    return None


def _overtaken_by(tx: Tx, asked: Application, left_at: float) -> Call | None:
    """A request whose caller left before it was admitted may come after its own retry, and must not run as well."""
    request = asked.request
    since = request.joining.started_at - asked.settings.replay_window
    if since < request.sent_after <= request.joining.started_at:  # or the clock was set back
        since = request.sent_after
    if (twin := tx.calls.recent_twin(asked.draft.call.twin, since, asked.draft.call.run_id)) is None:
        return None
    twin_request = next(iter(deliver.joins(tx, twin)), None)
    return twin if races.may_be_retry_of(twin, twin_request, request.joining, left_at) else None


def _ask_for_settlement(tx: Tx, twin: Call, settings: Settings) -> Call:
    probed = losses.asked_for(twin, tx.now, settings.twin_window)
    return change(tx, twin, probed) if probed else twin
