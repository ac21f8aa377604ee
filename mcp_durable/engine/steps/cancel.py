"""Cancelling a call on someone's word, and recording what came of passing that on to a job.

A cancel is committed first and passed on afterwards, so it holds across a restart. What it sets off is in `changes`,
and a cancel that a request's end implies is in `deliver`.
"""

from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Ack, Call
from mcp_durable.core.events import CallAcknowledged, CallPolled
from mcp_durable.core.states import Phase
from mcp_durable.core.units import DAY
from mcp_durable.engine.steps.changes import cancel_call, change, owned
from mcp_durable.engine.steps.decide import checked_reason, require
from mcp_durable.engine.steps.record_outcome import in_flight
from mcp_durable.journal import Tx


def on_order(tx: Tx, call: Call, by: str, reason: str | None) -> Call:
    """Cancelling twice is no fault."""
    if call.phase is Phase.CANCELLED:
        return call
    stops_resending = call.phase is Phase.UNKNOWN and call.due_at and not call.cancel
    if not stops_resending:
        require(call, "cancel", "cancelled")
    return cancel_call(tx, call, by=by, reason=checked_reason(reason))


def if_open(tx: Tx, call_id: str, by: str, reason: str | None) -> None:
    """For a cancel that was passed on before it could be recorded."""
    if (call := tx.calls.get(call_id)) and call.open:
        cancel_call(tx, call, by=by, reason=reason)


def at_deadline(tx: Tx, known: Call, why: str) -> None:
    if (call := in_flight(tx, known)) and call.open:
        cancel_call(tx, call, by="deadline", reason=why)


def acknowledge(tx: Tx, known: Call, ack: Ack, why: str | None = None) -> None:
    """A job or a task is known to be cancelled, or there is no more to be learnt."""
    call = owned(tx, known)
    if call and call.phase is Phase.PARKED:
        call = cancel_call(tx, call, by="upstream", reason="its server cancelled it")
    if call and call.phase is Phase.CANCELLED and call.due_at:
        change(tx, call, CallAcknowledged(tx.now, ack, reason=why))


def pass_on_later(tx: Tx, known: Call, why: str) -> None:
    call = owned(tx, known)
    if call is None or not call.due_at:
        return
    if tx.now - (call.ended_at or tx.now) > DAY:
        acknowledge(tx, call, "unconfirmed", why)
    else:
        change(tx, call, CallPolled(tx.now, tx.now + backoff(call.tries, 0.5, 300), call.tries + 1, reason=why))
