"""Recording what a poll of a job or a task showed, when it did not show the end.

A parked call is never sent again. It ends with its job, at its timeout, or as `unknown` if it cannot be followed.
"""

from mcp_durable.core import holds, losses
from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call, Change
from mcp_durable.core.events import CallPolled
from mcp_durable.core.losses import Loss
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.core.units import spoken_duration
from mcp_durable.engine.steps.changes import cancel_call, change, owned, written_since
from mcp_durable.journal import Tx


def parked(tx: Tx, known: Call) -> Call | None:
    """The call, if it is still this worker's to follow."""
    call = owned(tx, known)
    if call and call.phase is Phase.PARKED and call.pause_reason is not PauseReason.PAUSED:
        return call
    return None


def poll_later(tx: Tx, known: Call, delay: float, *, failure: str | None = None, progress: float | None = None) -> None:
    call = parked(tx, known)
    if call is None or call.job is None or call.pause_reason in holds.WAITS_FOR_OTHERS:
        return
    kind, until = call.job.kind, call.job.until
    if until <= tx.now:
        _time_out(tx, call, f"its {kind} did not end within {spoken_duration(until - (call.sent_at or until))}")
        return
    if call.pause_reason is None:
        call = change(tx, call, holds.hold(PauseReason.JOB, tx.now, f"its {kind} is running", expires_at=until))
    tries = call.tries + 1 if failure else 0
    due_at = min(tx.now + backoff(tries, delay, 60), until)
    change(tx, call, CallPolled(tx.now, due_at, tries, progress, failure))


def _time_out(tx: Tx, call: Call, why: str) -> None:
    if call.job_rule and call.job_rule.on_timeout == "unknown":
        lose(tx, call, why)
    else:
        cancel_call(tx, call, by="timeout", reason=why)


def lose(tx: Tx, known: Call, why: str) -> None:
    call = owned(tx, known)
    if call and call.phase is Phase.PARKED:
        change(tx, call, *losses.answer_lost(call, tx.now, Loss(why, written_since(tx, call))))


def hold_for_change(tx: Tx, known: Call, target_digest: str) -> None:
    if call := parked(tx, known):
        why = "the server's entry changed while its work was under way, so that work is not being followed"
        change(tx, call, holds.hold(PauseReason.TOOL_CHANGED, tx.now, why, changed=Change(entry=target_digest)))
