"""Which receipts a run of events gives rise to.

The end of an envelope or a connection is not the end of its calls. Its receipts wait for those, so that they can
say how it all came out.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_durable.core import events, jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.units import iso
from mcp_durable.core.workers import worker_of
from mcp_durable.evidence import call_receipts
from mcp_durable.evidence.call_receipts import Setting
from mcp_durable.evidence.story import Transition
from mcp_durable.evidence.tallies import Share, Tallies, Tally, include, share_of
from mcp_durable.journal import LoggedEvent
from receipts import chain

_SURFACE = (
    "server",
    "client_surface",
    "core_version",
    "session_file_mode",
    "catalog_write_scope",
    "server_identity",
    "capability_diff",
)


class ReceiptDraft(NamedTuple):
    """A receipt before it has a place in the chain."""

    kind: str
    subject: str
    at: float
    fields: JsonObject


def _envelope_ack(total: Share, acks: Sequence[str]) -> str:
    """The weakest word that the subtree's upstreams gave."""
    if total.unconfirmed or "unconfirmed" in acks:
        return "unconfirmed"
    if "confirmed" in acks:
        return "confirmed"
    return "answered" if total.sent else "never_sent"


class Drafter:
    def __init__(self, tallies: Tallies, key: bytes) -> None:
        self._tallies = tallies
        self._key = key
        self._drafts: list[ReceiptDraft] = []
        self._at = 0.0

    def drafts(self, batch: Sequence[LoggedEvent], steps: Sequence[Transition]) -> list[ReceiptDraft]:
        by_seq = {step.seq: step for step in steps}
        for seq, subject, event in batch:
            self._at = event.at
            if seq in by_seq:
                self._call_moved(by_seq[seq])
            elif isinstance(event, events.ConnectionEnded):
                self._connection_ended(subject, event)
            elif isinstance(event, events.SurfaceChanged):
                self._add("surface", subject, {name: getattr(event, name) for name in _SURFACE})
            elif isinstance(event, events.EnvelopeEvent):
                self._envelope_moved(seq, subject, event)
        return self._drafts

    def _add(self, kind: str, subject: str, fields: JsonObject) -> None:
        self._drafts.append(ReceiptDraft(kind, subject, self._at, fields))

    def _call_moved(self, step: Transition) -> None:
        call = step.call
        before, after = share_of(step.before), share_of(call)
        tallies = {each: self._tallies.of(each) for each in ids_in(call.envelope_path)}
        for tally in tallies.values():
            tally.move(before, after)
            if isinstance(step.event, events.CallSent):
                include(tally.servers, call.server)
        cancelled = call_receipts.takes_cancel(step)
        if cancelled or step.concludes or step.hold_began or step.hold_ended:
            self._call_receipts(step, tallies, cancelled)
        if before.open != after.open:
            for envelope_id, tally in reversed(tallies.items()):
                for ending in tally.endings:
                    if step.first_seq < ending["seq"]:
                        ending["open"] += after.open - before.open
                        include(ending["acks"], call.terminal_ack)
                self._finish_envelope(envelope_id, tally)
        for connection in step.connections:
            self._connection_moved(connection, step, before, after)

    def _call_receipts(self, step: Transition, tallies: dict[str, Tally], cancelled: bool) -> None:
        call_id, own = step.call.id, tallies[step.call.envelope_id].total
        budgets = [
            {"envelope_id": envelope_id, "limits": tally.budget, "calls": tally.total.calls}
            for envelope_id, tally in tallies.items()
            if tally.budget
        ]
        envelopes = [envelope for each in tallies if (envelope := self._tallies.envelope(each))]
        setting = Setting(envelopes, own.writes, budgets[-1] if budgets else None, self._key)
        if step.hold_ended:
            self._add("suspension", call_id, call_receipts.suspension(step.hold_ended, step.hold_outcome, setting))
        if step.hold_began:
            self._add("suspension", call_id, call_receipts.suspension(step.hold_began, None, setting))
        if cancelled:
            self._add("cancellation", call_id, call_receipts.cancellation(step, setting, own.calls))
        if step.concludes:
            self._add("call", call_id, call_receipts.outcome(step, setting))

    def _envelope_moved(self, seq: int, envelope_id: str, event: events.EnvelopeEvent) -> None:
        tally, envelope = self._tallies.of(envelope_id), self._tallies.envelope(envelope_id)
        tally.epoch, tally.budget = event.epoch, {**tally.budget, **event.budget}
        ending: JsonObject = {"seq": seq, "open": tally.total.open, "acks": [], "cancel": None}
        match event:
            case events.EnvelopeIssued():
                self._delegation(envelope_id, tally, "issued", None)
            case events.EnvelopePaused():
                self._scope(envelope_id, tally, "paused", "retained")
            case events.EnvelopeEnded():
                tally.ended = True
                tally.endings.append(ending)
            case events.EnvelopeCancelled():
                tally.ended = envelope is None or envelope.parent_id is not None  # a root goes on
                tally.endings.append({**ending, "cancel": self._cancel_order(envelope_id, tally, event)})
        self._finish_envelope(envelope_id, tally)

    def _cancel_order(self, envelope_id: str, tally: Tally, event: events.EnvelopeCancelled) -> JsonObject:
        return {
            "subject": envelope_id,
            "requested_by": event.by,
            "requested_at": iso(event.at),
            "reason_digest": None if event.reason is None else jsontext.digest(event.reason, self._key),
            "cancellation_epoch": event.epoch,
            "run_step": tally.total.calls if event.run_step is None else event.run_step,
            "retry_after": event.retry_after,
        }

    def _finish_envelope(self, envelope_id: str, tally: Tally) -> None:
        for ending in [each for each in tally.endings if each["open"] <= 0]:
            tally.endings.remove(ending)
            total = tally.total
            ack = _envelope_ack(total, ending["acks"])
            if ending["cancel"]:
                outcome = {
                    "absorbed_at": iso(self._at),
                    "effect_cursor": total.writes,
                    "terminal_verdict": "effect_unknown" if total.unsettled else "stopped",
                    "terminal_ack": ack,
                }
                self._add("cancellation", envelope_id, {**ending["cancel"], **outcome})
            if tally.ended and not tally.endings:
                state = "cancelled" if ending["cancel"] else "ended"
                self._delegation(envelope_id, tally, state, ack)
                self._scope(envelope_id, tally, state, "unknown_effects" if total.unsettled else "clean")

    def _delegation(self, envelope_id: str, tally: Tally, state: str, ack: str | None) -> None:
        if (envelope := self._tallies.envelope(envelope_id)) is None:
            return
        fields = {
            "envelope_id": envelope_id,
            "parent_id": envelope.parent_id,
            "state": state,
            "delegator": envelope.delegator,
            "delegatee": envelope.delegatee,
            "tool_call_id": envelope.tool_call_id,
            "capability_scope": envelope.scope,
            "expires_at": None if envelope.expires_at is None else iso(envelope.expires_at),
            "cancellation_epoch": tally.epoch,
            "effect_cursor": tally.total.writes,
            "terminal_ack": ack,
        }
        self._add("delegation", envelope_id, fields)

    def _scope(self, envelope_id: str, tally: Tally, state: str, verdict: str) -> None:
        total = tally.total
        runtime = [envelope_id, state, tally.epoch, tally.budget, tally.servers, total]
        fields = {
            "scope_id": envelope_id,
            "state": state,
            "runtime_state_digest": chain.digest(jsontext.canonical(runtime)),
            "service_graph": sorted(tally.servers),
            "turn_cursor": total.calls,
            "step_budget": tally.budget or None,
            "effect_cursor": total.writes,
            "disposal_verdict": verdict,
        }
        self._add("scope", envelope_id, fields)

    def _connection_moved(self, connection: str, step: Transition, before: Share, after: Share) -> None:
        is_new = connection == step.newcomer
        tally = self._tallies.of(connection) if is_new else self._tallies.find(connection)
        if tally is None:  # it is finalized
            return
        tally.move(Share() if is_new else before, after)
        tally.envelope = tally.envelope or step.call.envelope_id
        include(tally.lineage, *step.connections)
        include(tally.workers, *map(worker_of, filter(None, (step.call.owner, *step.call.requests.values()))))
        self._finish_connection(connection, tally)

    def _connection_ended(self, connection: str, event: events.ConnectionEnded) -> None:
        tally = self._tallies.of(connection)
        include(tally.lineage, connection)
        include(tally.workers, worker_of(event.worker))
        ending = {
            "disconnected_at": iso(self._at),
            "truncated": event.truncated,
            "disconnect_epoch": self._tallies.of(tally.envelope).epoch if tally.envelope else None,
        }
        tally.endings = tally.endings or [ending]
        self._finish_connection(connection, tally)

    def _finish_connection(self, connection: str, tally: Tally) -> None:
        if not tally.endings or (total := tally.total).open or total.awaited:
            return
        verdict = "undelivered" if total.undelivered else "clean"
        if total.unsettled:
            verdict = "unknown_effects"
        fields = {
            "connection_id": connection,
            **tally.endings[0],
            "session_lineage": tally.lineage,
            "worker_set": sorted(tally.workers),
            "reconnect_state": "rejoined" if len(tally.lineage) > 1 else "none",
            "draft_commit": total.undelivered,
            "effect_cursor": self._tallies.of(tally.envelope).total.writes if tally.envelope else None,
            "finalization_verdict": verdict,
        }
        self._add("finalization", connection, fields)
        self._tallies.forget(connection)
