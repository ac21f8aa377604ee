"""A step that is done again: finding the call that a tool-call id or an attempt points to, and keeping count of both.

These are parts of `admit`'s transaction. `core.runs` says what the earlier call means for the new one.
"""

from msgspec.structs import replace

from mcp_durable.core import envelopes, runs
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import CallErrored, CallUndelivered, EnvelopeIssued
from mcp_durable.core.states import Effect, Phase
from mcp_durable.journal import Tx

_URL_ELICITATION_REQUIRED = -32042


class DeadRun(Refusal):
    code = "dead_run"


# Runs


def living_run(tx: Tx, call: Call) -> Envelope | None:
    """The run that a new call names, unless this is its first. Raises `DeadRun`."""
    run = tx.envelopes.get(call.envelope_id)
    if run and (why := envelopes.death([run], tx.now)):
        raise DeadRun(f"The run {run.run!r} takes no more calls: {why}. Nothing was sent. Stop this work.")
    return run


def begin_run(tx: Tx, parent: Envelope, call: Call) -> Envelope:
    assert call.run
    run = runs.envelope(parent, call.run, tx.now)
    tx.envelopes.insert(run)
    tx.append(run.id, EnvelopeIssued(tx.now, run.epoch, by=parent.delegatee, effect_cursor=0))
    return run


# Attempts


def note_attempt(tx: Tx, run: Envelope, attempt: str | None, twin: str) -> Envelope:
    """An attempt that is new becomes the run's latest. An earlier one that is still alive does not take that back."""
    if attempt in (None, run.attempt) or tx.runs.knows_attempt(run.id, attempt or ""):
        return run
    tx.runs.reach(run.id, attempt or "", twin, 0)
    tx.envelopes.update(run := replace(run, attempt=attempt))
    return run


def is_counted(call: Call) -> bool:
    """A key says by itself which call it is, and reads always run."""
    return call.names_run and not (call.is_read or call.key)


def recorded_write(tx: Tx, call: Call, attempt: str | None) -> Call | None:
    """The next of the run's equal writes that this attempt has yet to make."""
    if not (attempt and is_counted(call)):
        return None
    reached = tx.runs.reached(call.run_id, attempt, call.twin)
    return next(filter(runs.keeps_its_place, tx.runs.writes_after(call.run_id, call.twin, reached)), None)


def next_ordinal(tx: Tx, call: Call, attempt: str | None) -> int | None:
    if not is_counted(call):
        return None
    reached = tx.runs.reached(call.run_id, attempt, call.twin) if attempt else 0  # its calls may have been pruned
    return max(reached, tx.runs.last_ordinal(call.run_id, call.twin)) + 1


def note_made(tx: Tx, call: Call, attempt: str | None) -> None:
    if attempt and call.ordinal:
        tx.runs.reach(call.run_id, attempt, call.twin, call.ordinal)


# Tool-call ids


def with_same_id(tx: Tx, call: Call, caller: str, attempt: str | None) -> Call | None:
    """The earlier call that has this one's tool-call id, tool and arguments, unless it has freed the id."""
    first = tx.runs.with_id(call.tool_call_id or "", call.envelope_id, call.twin)
    if first is None or not runs.keeps_its_id(first, caller) or _asked_for_a_retry(tx, first):
        return None
    if attempt and attempt != first.run_attempt and (first.is_read or first.effect is Effect.COMPENSATED):
        return None
    return first


def _asked_for_a_retry(tx: Tx, call: Call) -> bool:
    """After this error a client sends the same request again, once its user has visited a page."""
    if call.phase is not Phase.FAILED or not call.answered:
        return False
    events = (logged.event for logged in tx.events_of(call.id))
    return any(isinstance(each, CallErrored) and each.code == _URL_ELICITATION_REQUIRED for each in events)


def supersede(tx: Tx, call: Call) -> None:
    """A step of a run is done again, and is another call this time.

    So what that step did before never reached the agent's checkpoint, and a later equal write is its retry.
    """
    for earlier in tx.runs.others_with_id(call.tool_call_id or "", call.envelope_id, call.twin):
        if not (earlier.is_read or earlier.superseded) and runs.keeps_its_place(earlier):
            tx.record(earlier, CallUndelivered(tx.now, "its step was done again, another way", superseded=True))
