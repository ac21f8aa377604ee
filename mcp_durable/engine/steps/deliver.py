"""Was it delivered? This module alone records how a request that waited for a call came to its end.

A transport reports what it saw (`core.delivery.Report`), and decides nothing. A call counts as delivered only when a
response that told its outcome was written whole, in time. Each step is harmless to repeat, since it is owed until it
is committed.
"""

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import delivery, races, stalls
from mcp_durable.core.calls import Call
from mcp_durable.core.delivery import Ending, Report
from mcp_durable.core.events import CallUndelivered, RequestJoined, RequestLeft, RequestResponded
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.steps import line
from mcp_durable.engine.steps.changes import cancel_call
from mcp_durable.engine.steps.recover import recover_dead_workers
from mcp_durable.journal import Tx


class OpenRequest(Struct, eq=False, kw_only=True):
    """A client's request, as the transactions see it."""

    caller: Caller
    joining: RequestJoined
    """The event that seats it, but for when and how."""
    sent_after: float
    """The earliest that its client can have sent it."""
    reports_leaving: bool
    """Its client is known never to give up in silence."""
    call_id: str | None = None
    """Set by the transaction that seats it, so that any later one knows."""
    report: Report | None = None
    """How it ended, once it has."""


def seat(tx: Tx, request: OpenRequest, call: Call, how: str, *, origin: bool = False) -> RequestJoined:
    """The event by which a request begins to wait for a call."""
    request.call_id = call.id
    return replace(request.joining, at=tx.now, how=how, origin=origin)


def joins(tx: Tx, call: Call) -> list[RequestJoined]:
    """Every request that has waited for it, oldest first."""
    return [logged.event for logged in tx.events_of(call.id) if isinstance(logged.event, RequestJoined)]


def demand_for(tx: Tx, read: Call) -> stalls.Demand:
    """Who has come to depend on a running read since it was last sent."""
    since = read.running_since or tx.now
    retries = [each for each in joins(tx, read) if each.how in ("join", "key") and each.at >= since]
    demand = stalls.Demand(
        waiting=[each.at for each in retries if each.span_id in read.requests],
        gone=[each.at for each in retries if each.span_id not in read.requests],
    )
    path = read.envelope_path
    if tx.calls.anyone_in_line(path) and (top := line.outermost_limit(read, tx.envelopes.chain(path))):
        demand.holds_up_line = any(each.pause_reason == PauseReason.BACKPRESSURE for each in tx.calls.open_within(top))
    if demand.holds_up_line:
        in_line = [each for each in tx.calls.twins(read.twin) if each.pause_reason is PauseReason.BACKPRESSURE]
        demand.waiting += [each.created_at for each in in_line if each.created_at >= since]
    return demand


def given_up(tx: Tx, span_id: str) -> RequestLeft:
    """The event that unseats a request whose client has sent it again, and said nothing of giving up."""
    return RequestLeft(tx.now, span_id, "its client sent the call again")


def begun_again(tx: Tx) -> CallUndelivered:
    """The event for an answer that only an earlier attempt of its run has had."""
    return CallUndelivered(tx.now, "its run began again")


def superseded(tx: Tx) -> CallUndelivered:
    """The event for an answer that never reached its agent's checkpoint, since its step is now another call."""
    return CallUndelivered(tx.now, "its step was done again, another way", superseded=True)


def handed_off(tx: Tx, request: OpenRequest, at: float) -> None:
    """The promise that the call goes on. It is committed before it is made."""
    call, joined = _call_of(tx, request), request.joining
    if call and joined.span_id in call.requests:
        promise = RequestResponded(tx.now, joined.span_id, handed_off=True, connection=joined.connection, left_at=at)
        tx.record(call, promise)


def written(tx: Tx, request: OpenRequest, report: Report, known: Call | None, *, told: bool) -> None:
    """`known` is the call as the request last saw it. `told`: the response said how the call came out."""
    span_id = request.joining.span_id
    responded = RequestResponded(tx.now, span_id, told, False, report.error_type, report.error_code)
    if known and span_id in known.requests and tx.record_if_current(known, responded):
        return
    call = _call_of(tx, request)
    if call and span_id in call.requests:
        tx.record(call, responded)
    elif call and told and not call.delivered:  # a task's poll, or a request that is seated no more
        tx.record(call, RequestResponded(tx.now, delivered=True))


def unanswered(tx: Tx, request: OpenRequest) -> Call | None:
    """The caller left, timed out or cancelled. A cancel is the call's only when no other request waits."""
    call, report = _call_of(tx, request), request.report
    if call is None or report is None:
        return call
    if request.joining.span_id in call.requests:  # a lapsed lease unseats it, and its cancel still counts
        call = tx.record(call, _leaving(tx, call, request.joining, report))
    if not delivery.cancels(report, call):
        return call
    if call.requests and recover_dead_workers(tx):
        call = tx.changed.get(call.id, call)
    if call.open and not call.requests:
        return cancel_call(tx, call, by=request.caller.envelope.delegatee, reason=report.reason)
    return call


def came_back(tx: Tx, request: OpenRequest, span_id: str) -> None:
    """A request that had left waits again, under a new span.

    It is not the call's origin again. What it is told may be a hand-off, and then its retry must still join.
    """
    call = _call_of(tx, request)
    if call and request.report is None and request.joining.span_id not in call.requests:
        request.joining = replace(request.joining, span_id=span_id)
        tx.record(call, seat(tx, request, call, "resume"))


def overtaken(tx: Tx, request: OpenRequest, retry: Call) -> Call:
    """The request is not run, and its retry's history says so. It has no say in that call, not even a cancel."""
    assert request.report, "only a request that has ended can be overtaken"
    joined = replace(request.joining, at=tx.now, how="overtaken")
    return tx.record(retry, joined, RequestLeft(tx.now, joined.span_id, request.report.reason))


def interrupted(tx: Tx, worker_id: str, connection_id: str, caller: Caller, report: Report) -> None:
    """After Ctrl-C: cancel what this connection left under way, at a timeout or a hand-off."""
    for found in tx.calls.tied_to(worker_id):
        call = tx.changed.get(found.id, found)
        if delivery.yields_to_interrupt(call) and any(each.connection == connection_id for each in joins(tx, call)):
            cancel_call(tx, call, by=caller.envelope.delegatee, reason=report.reason)


def is_quiet(tx: Tx, call_id: str, seconds: float) -> bool:
    """Nothing has been recorded of it for that long."""
    return all(tx.now - logged.event.at > seconds for logged in tx.events_of(call_id)[-1:])


def polled(tx: Tx, call_id: str) -> None:
    """A poll is never seated, and was told no outcome."""
    if (call := tx.calls.get(call_id)) and call.open:
        tx.record(call, RequestResponded(tx.now))


def taken_back(tx: Tx, call_id: str, why: str) -> None:
    """The answer was written, and its client never read it or threw it away."""
    call = tx.calls.get(call_id)
    if call and not call.open and call.delivered:
        tx.record(call, CallUndelivered(tx.now, why))


def _call_of(tx: Tx, request: OpenRequest) -> Call | None:
    return tx.calls.get(request.call_id) if request.call_id else None


def _leaving(tx: Tx, call: Call, joined: RequestJoined, report: Report) -> RequestLeft:
    left = RequestLeft(tx.now, joined.span_id, report.reason)
    if report.ending is Ending.TIMED_OUT:
        waited = round(report.at - joined.started_at, 3)
        left = replace(left, timed_out_after=waited, retry_timed_out=joined.span_id != call.origin)
    if races.keeps_order(joined):
        left = replace(left, connection=joined.connection, left_at=report.at)
    return left
