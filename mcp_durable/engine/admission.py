"""Taking a new call in: its key or its twins, then its budgets and the gate. One transaction decides all of it."""

import time
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, jsontext, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import Event, event
from mcp_durable.core.gate import Situation
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import Rule
from mcp_durable.core.states import Effect, Kind, PauseReason
from mcp_durable.core.twins import Action, Arrival
from mcp_durable.engine import ids, recovery
from mcp_durable.engine.callers import current_chain
from mcp_durable.engine.changes import calls_ahead, cancel_call, change
from mcp_durable.engine.checkpoint import Permission, pass_gate
from mcp_durable.engine.live import Ticket
from mcp_durable.journal import Tx


class Draft(Struct):
    """A call before it is accepted."""

    call: Call
    request: JsonObject
    rule: Rule
    detached: bool = False
    upstream_up: bool = False
    body: bytes = b""
    """The request as it is stored."""

    def __post_init__(self) -> None:
        self.body = jsontext.encode(self.request)

    @property
    def arguments(self) -> JsonObject:
        return self.request.get("arguments") or {}


class Admission(Struct):
    action: Action
    call: Call
    """The new call, or the earlier one that stands in its way or in its place."""
    permission: Permission | None = None
    by_key: bool = False
    conflict: bool = False


class Doubt(Struct):
    """No decision yet: these workers were pinged, and must show life first."""

    pings: dict[str, int]


def seat(tx: Tx, call: Call, ticket: Ticket, worker: str, how: str, *, origin: bool = False) -> Event:
    ticket.call_id = call.id
    return event(Kind.JOINED, tx.now, **ticket.span, worker=worker, how=how, origin=origin or None)


def depart(tx: Tx, ticket: Ticket, waited: float) -> Call | None:
    """A request ends unanswered. Its cancel is the call's only when no other request waits."""
    call, gone = tx.calls.get(ticket.call_id) if ticket.call_id else None, ticket.gone
    if call is None or gone is None:
        return call
    if (span_id := ticket.span["span_id"]) in call.requests:  # a lapsed lease unseats it, and its cancel still counts
        after = round(waited, 3) if gone.timed_out else None
        call = tx.record(call, event(Kind.LEFT, tx.now, span_id=span_id, reason=gone.reason, timed_out_after=after))
    outlasts = gone.disconnect and (call.key is not None or call.rule.on_disconnect == "finish")
    if not gone.cancel or outlasts or not call.open:
        return call
    if call.requests and recovery.recover(tx):
        call = tx.changed[call.id]
    by = ticket.caller.envelope.delegatee
    return cancel_call(tx, call, by=by, reason=gone.reason) if call.open and not call.requests else call


def accept(
    tx: Tx, draft: Draft, chain: Chain, settings: Settings, seated: tuple[Ticket, str] | None = None
) -> tuple[Call, Permission | None]:
    """Record a new call. `seated` is its request and this worker; without one it waits for any worker."""
    call = replace(draft.call, created_at=tx.now, checkpoint={**draft.call.checkpoint, "epoch": chain[-1].epoch})
    call.seal = call.seal_with(ids.payload_digest(draft.body, tx.key), tx.key)
    if seated:
        call.owner, call.fence = seated[1], 1
    charged = chain if call.compensates else envelopes.spend(chain, call.twin, call.cost)
    ahead = calls_ahead(tx, call, chain)
    at = Situation(tx.now, charged, draft.arguments, draft.rule, ahead is not None, starting=not draft.upstream_up)
    step, permission, charged = pass_gate(tx, call, at, draft.request, len(draft.body))
    in_line = step.data.get("pause_reason") is PauseReason.BACKPRESSURE and not call.compensates
    if in_line and (ahead or 0) >= settings.max_queue:
        why = f"{ahead} calls already wait their turn, and the limit is {settings.max_queue} (max_queue)"
        step = event(Kind.DENIED, tx.now, by="policy", reason=why)
    if step.kind in (Kind.SENT, Kind.HELD):
        for each in charged:
            tx.envelopes.update(each)
    events = [Event(Kind.ACCEPTED, tx.now, call.stored()), step]
    if seated:
        events.insert(1, seat(tx, call, *seated, "new", origin=True))
    call, rule = change(tx, call, *events), draft.rule
    needed = rule.record != "digests" or step.kind is Kind.HELD or rule.reconcile or rule.idempotency_arg or rule.job
    if needed and not call.purged:
        tx.calls.add_payload(call.id, "request", draft.body)
    return call, permission


def _by_key(tx: Tx, draft: Draft, ticket: Ticket, worker: str) -> Admission | None:
    first = tx.calls.keyed(draft.call.key or "")
    if first and first.owner not in (None, worker) and recovery.recover(tx):
        first = tx.calls.keyed(draft.call.key or "")
    if first is None:
        return None
    if (first.label, first.arguments_digest) != (draft.call.label, draft.call.arguments_digest):
        return Admission(Action.TELL, first, by_key=True, conflict=True)
    action = Action.JOIN if first.open else Action.BLOCK if first.state == "unknown" else Action.REPLAY
    return Admission(action, tx.record(first, seat(tx, first, ticket, worker, "key")), by_key=True)


def _by_twin(
    tx: Tx, draft: Draft, ticket: Ticket, worker: str, settings: Settings, silent: Collection[str] | None
) -> Admission | Doubt | None:
    call, dedupe = draft.call, draft.rule.dedupe
    if dedupe == "off":
        return None

    def look() -> list[Call]:
        return tx.calls.twins(
            call.twin, tx.now - settings.twin_window, unless_attended_by="" if dedupe == "always" else worker
        )

    if not (found := look()):
        return None
    if any(twin.owner not in (None, worker) or twin.requests for twin in found) and recovery.recover(tx):
        found = look()
    last_write = tx.calls.last_write(call.upstream, call.principal)
    arrival = Arrival(
        tx.now, call.envelope_path, settings.replay_window, last_write, dedupe, draft.detached, silent or ()
    )
    action, twin = twins.decide(found, arrival)
    if twin is None:
        # Running is the one decision that cannot be taken back, and so the one that needs the others' word.
        doubted = twins.doubted(found, worker) if silent is None and not draft.detached else ()
        return Doubt({other: tx.workers.ping(other) for other in doubted}) if doubted else None
    if twin.within(call.envelope_path):
        twin = tx.record(twin, seat(tx, twin, ticket, worker, action.name.lower()))
    return Admission(action, twin)


def _overtaken(tx: Tx, draft: Draft, ticket: Ticket, settings: Settings) -> Admission | None:
    """A request whose caller left before it was accepted may come after its own retry, and must not run as well."""
    if not ticket.gone or draft.rule.dedupe == "off" or draft.detached:
        return None
    arrived = tx.now - (time.monotonic() - ticket.arrived)
    retry = tx.calls.recent_twin(draft.call.twin, arrived - settings.replay_window)
    return Admission(Action.TELL, retry) if retry and (retry.open or retry.effect is not Effect.NONE) else None


def admit(
    tx: Tx, draft: Draft, ticket: Ticket, worker: str, settings: Settings, silent: Collection[str] | None
) -> Admission | Doubt:
    """`silent` is `None` until the workers in doubt have been asked. Raises `BadToken` for a dead envelope."""
    ticket.call_id = None
    chain = current_chain(tx, ticket.caller)
    decided: Admission | Doubt | None = None
    # A call outside its scope is denied before it can learn anything of other calls.
    if not envelopes.out_of_scope(chain, draft.call.label, draft.arguments):
        if draft.call.key:
            decided = _by_key(tx, draft, ticket, worker)
        else:
            decided = _overtaken(tx, draft, ticket, settings) or _by_twin(tx, draft, ticket, worker, settings, silent)
    if decided is None:
        if tx.changed:  # recovery ran, and may have moved the counters
            chain = current_chain(tx, ticket.caller)
        decided = Admission(Action.RUN, *accept(tx, draft, chain, settings, (ticket, worker)))
    if ticket.gone and isinstance(decided, Admission):
        decided.call = depart(tx, ticket, 0) or decided.call
    return decided
