"""The table of transitions, and what holds over every history that it allows."""

import copy
import itertools

import pytest

from mcp_durable.core.fold import apply, fold
from mcp_durable.core.states import NOTES, OPEN, TRANSITIONS, VERDICTS, Effect, IllegalEvent, Kind, Phase, after
from mcp_durable.journal import codec
from tests.core.kit import call_after, happening, histories

HISTORIES = list(histories(4000))


def test_the_histories_take_every_transition():
    taken = {(Phase.NEW, Kind.ACCEPTED, Phase.QUEUED)}
    for events, calls in HISTORIES:
        steps = zip(itertools.pairwise(calls), events[1:], strict=True)
        taken |= {(before.phase, each.kind, call.phase) for (before, call), each in steps if each.kind not in NOTES}
    assert taken == {(phase, kind, to) for phase, row in TRANSITIONS.items() for kind, to in row.items()}


def test_an_event_that_is_not_in_its_row_is_an_error_and_a_note_moves_nothing():
    for phase, kind in itertools.product(Phase, Kind):
        if kind in NOTES and phase is not Phase.NEW:
            assert after(phase, kind) is phase
        elif kind not in TRANSITIONS[phase]:
            with pytest.raises(IllegalEvent):
                after(phase, kind)


def test_only_a_queued_call_is_sent_and_the_ways_back_are_few():
    rows = [(phase, kind, to) for phase, row in TRANSITIONS.items() for kind, to in row.items()]
    assert {phase for phase, kind, _ in rows if kind is Kind.SENT} == {Phase.QUEUED}
    back = {kind for phase, kind, to in rows if to is Phase.QUEUED and phase not in (Phase.NEW, Phase.QUEUED)}
    assert back == {Kind.UNSENT, Kind.ASKED, Kind.INTERRUPTED}
    assert {phase for phase, _, to in rows if to in OPEN} == OPEN | {Phase.UNKNOWN}
    assert all(set(TRANSITIONS[phase].values()) - OPEN for phase in OPEN - {Phase.NEW})


def test_a_record_is_the_fold_of_its_events_as_both_are_stored():
    for events, calls in HISTORIES[:1000]:
        stored = codec.decode_events(codec.encode(events))
        assert fold(stored) == codec.decode_call(codec.encode(calls[-1])) == calls[-1]
        assert calls[-1].version == len(events)


def test_an_event_leaves_the_earlier_record_as_it_was():
    for events, calls in HISTORIES[:300]:
        for before, each in zip(calls, events[1:], strict=False):
            kept = copy.deepcopy(before)
            apply(before, each)
            assert before == kept


def test_what_holds_over_every_history():
    for events, calls in HISTORIES:
        kinds = [each.kind for each in events]
        assert sum(kind in (Kind.ANSWERED, Kind.ERRORED) for kind in kinds) <= 1
        assert sum(kind in VERDICTS for kind in kinds) <= 1
        if calls[0].effect_class == "write":
            assert kinds.count(Kind.SENT) <= 1 + kinds.count(Kind.UNSENT) + kinds.count(Kind.ASKED)
        for before, call in itertools.pairwise(calls):
            assert (call.ended_at is None) == call.open
            assert before.live_key or not call.live_key, "a freed key may be another call's"
            assert not call.is_read or call.effect is Effect.NONE


@pytest.mark.parametrize(
    ("steps", "then"),
    [
        ("sent", "interrupted"),
        ("sent lost", "resent"),
        ("held", "lost"),
        ("", "approved"),
        ("held approved", "approved"),
        ("cancelled", "applied"),
        ("sent cancelled applied", "not_applied"),
        ("sent answered", "errored"),
        ("sent cancelled", "compensated"),
    ],
)
def test_what_the_table_allows_and_the_record_refuses(steps, then):
    call = call_after(steps)
    assert then in TRANSITIONS[call.phase]
    with pytest.raises(IllegalEvent):
        apply(call, happening(then))


@pytest.mark.parametrize(
    ("steps", "state", "effect", "holds_key"),
    [
        ("held", "held", "none", True),
        ("sent", "running", "unknown", True),
        ("sent answered", "completed", "applied", True),
        ("sent errored", "failed", "failed", True),
        ("sent unsent failed", "failed", "none", False),
        ("held denied", "denied", "none", False),
        ("held cancelled", "cancelled", "none", False),
        ("sent cancelled", "cancelled", "unknown", True),
        ("sent cancelled answered", "cancelled", "applied", True),
        ("sent lost", "unknown", "unknown", True),
        ("sent lost cancelled", "unknown", "unknown", True),
        ("sent lost applied", "completed", "applied", True),
        ("sent lost not_applied", "failed", "none", False),
        ("sent lost run_again", "failed", "unknown", False),
        ("sent lost not_applied answered", "completed", "applied", False),
        ("sent answered compensated", "completed", "compensated", True),
    ],
)
def test_state_effect_and_key(steps, state, effect, holds_key):
    call = call_after(steps, key="key")
    assert (call.state, call.effect, call.live_key == "key") == (state, effect, holds_key)


def test_a_late_answer_flags_only_a_contrary_verdict():
    for verdict, answer in itertools.product(("applied", "not_applied"), ("answered", "errored")):
        contrary = (verdict == "applied") != (answer == "answered")
        assert call_after("sent lost", verdict, answer).verdict.overridden == contrary
