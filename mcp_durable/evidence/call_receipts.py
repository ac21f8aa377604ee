"""The fields of the receipts that one call gives rise to. Pure, and with no free text in them."""

from dataclasses import dataclass

from mcp_durable.core import jsontext, records
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import CallDenied
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Effect, PauseReason, Phase
from mcp_durable.core.units import iso
from mcp_durable.evidence import story
from mcp_durable.evidence.story import HoldStart, Transition

_RESUME_CONDITIONS = {
    PauseReason.APPROVAL: "approved",
    PauseReason.INPUT: "client_replied",
    PauseReason.JOB: "job_ended",
    PauseReason.TIMER: "time_reached",
    PauseReason.PAUSED: "resumed",
    PauseReason.BACKPRESSURE: "turn_reached",
    PauseReason.LIMITED: "turn_reached",
    PauseReason.UPSTREAM_UNAVAILABLE: "upstream_available",
    PauseReason.REAUTH_REQUIRED: "logged_in",
    PauseReason.TOOL_CHANGED: "change_accepted",
}


@dataclass
class Setting:
    """Where a call's envelope stood."""

    envelopes: Chain
    effect_cursor: int
    loop_budget: JsonObject | None
    key: bytes

    def digest(self, value: object) -> str | None:
        return None if value is None else jsontext.digest(value, self.key)


def _response_state(call: Call) -> str:
    if call.answered:
        return "error" if call.is_error else "result"
    return "unanswered" if call.attempts or call.doubted else "never_sent"


def _verdict(call: Call, at: Setting) -> JsonObject | None:
    if (verdict := call.verdict) is None:
        return None
    return {
        "outcome": verdict.outcome,
        "by": verdict.by,
        "automatic": verdict.automatic,
        "evidence_digest": at.digest(verdict.evidence),
        "successor": verdict.successor,
        "overridden": verdict.overridden,
    }


def outcome(step: Transition, at: Setting) -> JsonObject:
    call, checkpoint = step.call, step.call.checkpoint
    return {
        "invocation_id": call.id,
        "server": call.server,
        "tool": call.tool,
        "envelope_id": call.envelope_id,
        "run": call.run,
        "parent_ref": story.parent_ref(call, at.envelopes),
        "approval_ref": story.approval_ref(call),
        "approved_by": call.approval.by if call.approval else None,
        "denied_by": step.event.by if isinstance(step.event, CallDenied) else None,
        "terminal_state": call.state,
        "effect": call.effect,
        "verdict": _verdict(call, at),
        "truncated": step.truncated,
        "usage_so_far": records.usage(call),
        "arguments_digest": call.arguments_digest,
        "answer_digest": call.answer_digest,
        "effect_digest": story.effect_digest(call),
        "effect_cursor": at.effect_cursor,
        "replay_ref": call.id,
        "trace_id": call.trace.trace_id,
        "workspace_trust": checkpoint.trust,
        "task_isolation": checkpoint.isolation or "shared",
        "credential_origin": checkpoint.credentials or None,
        "loop_budget": at.loop_budget,
        "tool_response_state": _response_state(call),
    }


def _on_expiry(call: Call) -> str:
    if call.pause_reason is PauseReason.APPROVAL:
        return "deny"
    if call.pause_reason is PauseReason.JOB and call.rule.job:
        return call.rule.job.on_timeout
    return "cancel" if call.phase is Phase.PARKED else "fail"


def suspension(hold: HoldStart, verdict: str | None, at: Setting) -> JsonObject:
    call, checkpoint = hold.call, hold.call.checkpoint
    return {
        "execution_id": call.id,
        "run": call.run,
        "job_ref": at.digest(call.job.ref) if call.job else None,
        "pause_reason": call.pause_reason,
        "held_at": iso(hold.at),
        "checkpoint_ref": call.seal,
        "capability_set": at.envelopes[-1].scope if at.envelopes else None,
        "cancellation_epoch": checkpoint.epoch,
        "effect_cursor": at.effect_cursor,
        "resume_condition": _RESUME_CONDITIONS[PauseReason(call.pause_reason or "")],
        "resume_preconditions": {
            "arguments_digest": call.arguments_digest,
            "tool_digest": checkpoint.tool,
            "entry_digest": checkpoint.entry,
            "envelope_id": call.envelope_id,
            "not_before": records.moment(call.not_before),
        },
        "timeout_policy": {"expires_at": records.moment(call.expires_at), "on_expiry": _on_expiry(call)},
        "terminal_verdict": verdict,
        "replay_ref": call.id,
    }


def takes_cancel(step: Transition) -> bool:
    """The fate of a cancel becomes known here, or changes with a late answer."""
    call, before = step.call, step.before
    if call.phase is Phase.UNKNOWN:
        return call.cancel is not None and before.cancel is None
    return call.terminal_ack is not None and call.terminal_ack != before.terminal_ack


def cancellation(step: Transition, at: Setting, calls: int) -> JsonObject:
    call, cancel = step.call, step.call.cancel
    assert cancel, "only a call that was cancelled takes a cancel"
    ack = call.terminal_ack or "unconfirmed"
    verdicts = {Effect.UNKNOWN: "effect_unknown", Effect.APPLIED: "too_late"}
    return {
        "subject": call.id,
        "requested_by": cancel.by,
        "requested_at": iso(cancel.at),
        "reason_digest": at.digest(cancel.reason),
        "cancellation_epoch": call.checkpoint.epoch if cancel.epoch is None else cancel.epoch,
        "run_step": calls if cancel.run_step is None else cancel.run_step,
        # With no word from the upstream, all that is known is when the proxy stopped.
        "absorbed_at": iso(cancel.at if ack == "unconfirmed" else step.at),
        "effect_cursor": at.effect_cursor,
        "retry_after": None,
        "terminal_verdict": verdicts.get(call.effect, "stopped"),
        "terminal_ack": ack,
    }
