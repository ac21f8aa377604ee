"""Is it the retry of a twin? This gathers what the journal knows of its twins, and `core.twins` says what they mean.

It is a part of `admit`'s transaction.
"""

from mcp_durable.core import races, runs, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.sessions import URGENT_FOR
from mcp_durable.core.twins import Action, Arrival
from mcp_durable.engine.steps import deliver
from mcp_durable.engine.steps.application import Admission, Application, Doubt, seat
from mcp_durable.engine.steps.deliver import OpenRequest
from mcp_durable.engine.steps.recover import recover_dead_workers
from mcp_durable.journal import TreePing, Tx


def decide(tx: Tx, asked: Application, recorded: Call | None) -> Admission | Doubt | None:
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
        return _doubt(tx, asked, found, unsure=being_written or _may_have_overtaken(tx, asked, found, waiting))
    if not twins.stands_in(twin, request.caller.subtrees, asked.target):
        return Admission(action, twin)
    given_up = [span_id for span_id in twin.requests if action is Action.JOIN and span_id in arrival.given_up]
    leaving = [deliver.given_up(tx, span_id) for span_id in given_up]
    twin = tx.record(twin, *leaving, seat(tx, asked, twin, action.name.lower()))
    return Admission(action, twin, foreign=twin.run_id != call.run_id, given_up=given_up)


def _twins(tx: Tx, asked: Application) -> list[Call]:
    call, caller, joining = asked.draft.call, asked.request.caller, asked.request.joining
    within = caller.envelope.path if caller.delegated else "/"
    attendant = "" if call.rule.dedupe == "always" else joining.worker
    # On its own pipe, a client gets an earlier answer before any later one. Another stream may have stalled.
    may_stall = not (call.is_read or races.keeps_order(joining))
    digests = [call.twin]
    for each in caller.kin:
        digests.append(twins.twin_digest(each.principal, call.server, call.tool, call.arguments_digest, tx.key))
    found: list[Call] = []
    for digest in digests:
        found += tx.calls.twins(digest, within=within, run_id=call.run_id, attendant=attendant, ended=may_stall)
    if not found or all(twins.in_window(twin, tx.now - asked.settings.twin_window) for twin in found):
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


def _may_have_overtaken(tx: Tx, asked: Application, found: list[Call], waiting: dict[str, list[RequestJoined]]) -> bool:
    writes = (twin for twin in found if twin.effect_class is EffectClass.WRITE)
    requests = [each for twin in writes for each in waiting.get(twin.id, ())]
    joining = asked.request.joining
    if races.may_have_overtaken(requests, joining, asked.waited):
        return True
    # A cancel that has reached one replica may take longer to reach the one that has its request.
    may_be_retry = races.may_have_overtaken(requests, joining, 0) and asked.waited < URGENT_FOR
    return may_be_retry and tx.sessions.has_urgent_letters(asked.request.caller.chain[0].id)


def _doubt(tx: Tx, asked: Application, found: list[Call], *, unsure: bool) -> Doubt | None:
    """Running is the one decision that cannot be taken back.

    So it waits for the word of the other workers that it rests on, and while it is `unsure` how a twin's request ends.
    """
    if asked.later:
        return None
    others = races.doubted(found, asked.request.joining.worker) if asked.silent is None else ()
    if others or unsure:
        return Doubt([tx.workers.ping_about(other, asked.request.caller.tree) for other in others])
    return None


def silent_among(tx: Tx, pings: list[TreePing]) -> tuple[set[str], bool]:
    """The workers that have not answered, and whether any of them lives.

    One that is taken for dead is silent too. By the next transaction it may count as alive again, since an outage
    gives every worker a new lease, and its request must not then pass for one that still waits.
    """
    silent = {ping.worker_id for ping in pings if not tx.workers.is_answered(ping)}
    return silent, any(each.alive and each.id in silent for each in tx.workers.all())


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
