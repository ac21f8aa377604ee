"""Recovery is a function of the journal, needs doing once, and never queues a write again."""

import functools
import itertools

import pytest

from mcp_durable.core import losses
from mcp_durable.core.fold import apply
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.units import DAY
from mcp_durable.journal import codec
from tests.core.kit import NOW, call_after, checkpoint, happening, histories

PROBE = {"tool": "find", "after": 5, "applied_if": {"path": "$.output.found", "equals": True}}


def recovered(call, worker="w_1", stopped=True, written_since=False):
    events = losses.orphaned(call, worker, NOW + 50, stopped=stopped, written_since=written_since)
    return events, functools.reduce(apply, events, call)


def test_recovery_of_any_history():
    for (_, calls), stopped in itertools.product(histories(1200), (True, False)):
        before = calls[-1]
        events, call = recovered(before, stopped=stopped)
        reread = codec.decode_call(codec.encode(before))
        assert recovered(reread, stopped=stopped) == (events, call)
        assert recovered(call, stopped=stopped) == ([], call)
        assert recovered(before, "w_stranger") == ([], before)
        assert "w_1" not in (call.owner, *call.requests.values())
        assert call.requests == {span: worker for span, worker in before.requests.items() if worker != "w_1"}
        assert call.effect is before.effect
        assert before.owner != "w_1" or call.phase is not Phase.RUNNING
        if before.effect_class == "write" and before.phase is not Phase.QUEUED:
            assert call.phase is not Phase.QUEUED


ELSEWHERE = happening("joined", span_id="other", worker="w_2", origin=False)


@pytest.mark.parametrize(
    ("steps", "effect_class", "written_since", "phase"),
    [
        (["joined sent"], "write", False, Phase.UNKNOWN),
        (["joined sent", happening("parked", job=None)], "write", False, Phase.UNKNOWN),
        (["joined sent parked"], "write", False, Phase.PARKED),
        (["joined held"], "write", False, Phase.QUEUED),
        (["joined", happening("held", pause_reason="upstream_unavailable")], "write", False, Phase.FAILED),
        (["joined sent"], "read", False, Phase.FAILED),
        (["joined sent", ELSEWHERE], "read", True, Phase.QUEUED),
        (["joined sent", ELSEWHERE], "idempotent", False, Phase.QUEUED),
        (["joined sent", ELSEWHERE], "idempotent", True, Phase.FAILED),
        (["joined", ELSEWHERE, "sent interrupted " * losses.MOST_RETRIES, "sent"], "read", False, Phase.FAILED),
    ],
)
def test_what_becomes_of_a_dead_workers_call(steps, effect_class, written_since, phase):
    assert recovered(call_after(*steps, effect_class=effect_class), written_since=written_since)[1].phase is phase


def test_a_cancel_that_was_never_confirmed_leaves_the_effect_unknown():
    call = recovered(call_after("sent cancelled"))[1]
    assert (call.terminal_ack, call.effect) == ("unconfirmed", Effect.UNKNOWN)


def test_the_sender_is_known_to_have_stopped_only_on_evidence_and_for_a_child_process():
    for transport, stopped in itertools.product(("stdio", "http"), (True, False)):
        call = call_after("sent", checkpoint=checkpoint({"reconcile": PROBE}, transport=transport))
        call = recovered(call, stopped=stopped)[1]
        assert (call.sender_stopped, call.due_at) == (stopped and transport == "stdio", NOW + 55)


def test_a_call_is_re_sent_only_under_a_key_uncancelled_and_within_the_window():
    keyed = {"idempotency_arg": "request_id"}
    assert losses.may_resend(call_after("sent lost", rule=keyed), NOW + 1, DAY)
    assert not losses.may_resend(call_after("sent lost", rule=keyed), NOW + DAY, DAY)
    assert not losses.may_resend(call_after("sent lost cancelled", rule=keyed), NOW + 1, DAY)
    assert not losses.may_resend(call_after("sent parked lost", rule=keyed), NOW + 1, DAY)
    assert not losses.may_resend(call_after("sent lost"), NOW + 1, DAY)


def test_callers_stop_waiting_for_probes_and_then_the_probes_stop():
    call, waited_for = recovered(call_after("sent", rule={"reconcile": PROBE}))[1], 0
    for _ in range(100):
        if call.due_at:
            waited_for += call.settling
            call = apply(call, losses.unsettled(call, call.due_at, "nothing", DAY, resends=False))
    assert (waited_for, call.due_at, call.phase) == (losses.TRIES_WORTH_WAITING_FOR, None, Phase.UNKNOWN)
