"""Is it a step that is done again? This finds the call that its tool-call id or its place in an attempt points to.

It is a part of `admit`'s transaction. `core.runs` says what that call means for the request.
"""

from mcp_durable.core import runs
from mcp_durable.core.calls import Call
from mcp_durable.core.events import CallErrored, Event
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.twins import Action
from mcp_durable.engine.steps import deliver
from mcp_durable.engine.steps.application import Admission, Application, recovered, seat
from mcp_durable.journal import Tx

_URL_ELICITATION_REQUIRED = -32042


def _action(asked: Application, first: Call) -> Action:
    return runs.action(first, asked.request.caller.subtrees, asked.target)


def _take_over(tx: Tx, asked: Application, first: Call, how: str, *before: Event) -> Admission:
    """From the request that began the earlier call."""
    action = _action(asked, first)
    if action is Action.REFUSE:
        return Admission(action, first)
    _note_made(tx, asked, first)
    return Admission(action, tx.record(first, *before, seat(tx, asked, first, how, origin=True)), by_step=True)


# By tool-call id


def with_same_id(tx: Tx, asked: Application) -> Admission | None:
    call = asked.draft.call
    tool_call_id = call.tool_call_id or ""
    if call.names_run:
        _supersede(tx, tx.runs.others_with_id(tool_call_id, call.envelope_id, call.twin))
    first = recovered(tx, asked, lambda: tx.runs.with_id(tool_call_id, call.envelope_id, call.twin))
    if first is None or _has_freed_its_id(tx, asked, first):
        return None
    return _take_over(tx, asked, first, "id")


def _has_freed_its_id(tx: Tx, asked: Application, first: Call) -> bool:
    if asked.attempt not in (None, first.run_attempt) and (first.is_read or first.effect is Effect.COMPENSATED):
        return True
    if not runs.keeps_its_id(first, asked.request.caller.envelope.delegatee):
        return True
    return _action(asked, first) is Action.RUN or _asked_for_a_retry(tx, first)


def _asked_for_a_retry(tx: Tx, call: Call) -> bool:
    """After this error a client sends the same request again, once its user has visited a page."""
    if call.phase is not Phase.FAILED or not call.answered:
        return False
    events = (logged.event for logged in tx.events_of(call.id))
    return any(isinstance(each, CallErrored) and each.code == _URL_ELICITATION_REQUIRED for each in events)


def _supersede(tx: Tx, earlier: list[Call]) -> None:
    """A step of a run is done again, and is another call this time. A later equal write is then the first's retry."""
    for call in earlier:
        if runs.keeps_its_place(call) and not (call.is_read or call.superseded):
            tx.record(call, deliver.superseded(tx))


# By its place in an attempt


def _has_a_place(call: Call) -> bool:
    """A key says by itself which call it is, and reads always run."""
    return not (call.is_read or call.key)


def recorded_write(tx: Tx, asked: Application) -> Call | None:
    """The next of the run's equal writes that this attempt has yet to make."""
    call = asked.draft.call

    def find() -> Call | None:
        later = tx.runs.writes_after(call.run_id, call.twin, _reached(tx, asked))
        standing = filter(runs.keeps_its_place, later)
        return next((each for each in standing if _action(asked, each) is not Action.RUN), None)

    return recovered(tx, asked, find) if asked.attempt and _has_a_place(call) else None


def in_place_of(tx: Tx, asked: Application, recorded: Call) -> Admission:
    recorded = tx.changed.get(recorded.id, recorded)
    # Should this response be lost, its retry must not pass for the next equal write.
    undelivered = [deliver.begun_again(tx)] if recorded.delivered else []
    return _take_over(tx, asked, recorded, "attempt", *undelivered)


def take_place(tx: Tx, asked: Application) -> None:
    """For a new call of a run."""
    call = asked.draft.call
    call.run_attempt = asked.attempt or asked.latest_attempt
    if _has_a_place(call):
        # The calls that its attempt has reached may have been pruned.
        call.ordinal = max(_reached(tx, asked), tx.runs.last_ordinal(call.run_id, call.twin)) + 1
        _note_made(tx, asked, call)


def _reached(tx: Tx, asked: Application) -> int:
    call = asked.draft.call
    return tx.runs.reached(call.run_id, asked.attempt, call.twin) if asked.attempt else 0


def _note_made(tx: Tx, asked: Application, call: Call) -> None:
    if asked.attempt and call.ordinal:
        tx.runs.reach(call.run_id, asked.attempt, call.twin, call.ordinal)
