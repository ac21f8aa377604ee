"""What stops a queued call, how holds end, and whose turn it is."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcp_durable.core import envelopes, gate, holds
from mcp_durable.core.backpressure import Contender, with_room
from mcp_durable.core.envelopes import Standing
from mcp_durable.core.events import CallHeld
from mcp_durable.core.fold import apply
from mcp_durable.core.gate import Outage, Situation, ToolState
from mcp_durable.core.rules import EffectClass, Rule
from mcp_durable.core.states import PauseReason
from tests.core.kit import NOW, TARGET, call_after

ROOT = envelopes.root("e_root", "ann", 0)
DOWN = Outage(PauseReason.UPSTREAM_UNAVAILABLE, "it is down")
LARGE = {"approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}}}


ELSEWHERE = replace(TARGET, digest="another target")
KEYED = {"idempotency_arg": "request_id"}


def situation(root=None, rule=None, arguments=None, ahead=None, **tool):
    tool = ToolState(Rule.model_validate(rule or {}), **{"target": TARGET, "digest": "tool", **tool})
    return Situation(NOW, [replace(ROOT, **root or {})], arguments or {}, tool, ahead)


def outcome(call, **facts):
    step = gate.obstacle(call, situation(**facts))
    return step and (step.pause_reason if isinstance(step, CallHeld) else step.kind)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, None),
        ({"root": {"epoch": 1}}, "cancelled"),
        ({"root": {"epoch": 1, "standing": Standing.PAUSED}, "ahead": 0}, "cancelled"),
        ({"root": {"standing": Standing.CANCELLED}}, "cancelled"),
        ({"root": {"expires_at": NOW}}, "cancelled"),
        ({"root": {"retry_at": NOW + 1}}, "denied"),
        ({"root": {"budget": {"max_calls": 1}, "calls": 1}}, None),
        ({"root": {"budget": {"max_calls": 1}, "calls": 2}}, "denied"),
        ({"rule": {"hide": True}}, "denied"),
        ({"root": {"standing": Standing.PAUSED}}, "paused"),
        ({"rule": LARGE, "arguments": {"amount": 100}}, None),
        ({"rule": LARGE, "arguments": {"amount": 101}}, "approval"),
        ({"rule": LARGE, "arguments": {"amount": "5"}}, "approval"),
        ({"rule": LARGE}, "approval"),
        ({"ahead": 0}, "backpressure"),
        ({"digest": "new"}, "tool_changed"),
        ({"target": ELSEWHERE}, "tool_changed"),
        ({"target": replace(TARGET, credential="rotated")}, None),
        ({"outage": DOWN}, "failed"),
    ],
)
def test_obstacles(facts, expected):
    assert outcome(call_after("joined"), **facts) == expected


def test_an_approval_outlasts_its_rule_and_lifts_nothing_else():
    assert outcome(call_after("joined", rule={"approval": True})) == "approval"
    approved = call_after("joined held approved", rule={"approval": True})
    assert outcome(approved) is None
    assert outcome(approved, root={"epoch": 1}) == "cancelled"
    assert outcome(approved, target=ELSEWHERE) == "tool_changed"
    assert outcome(approved, outage=DOWN) == "upstream_unavailable"


def test_an_approval_is_asked_for_again_only_if_it_came_before_a_new_credential():
    approved = call_after("joined held approved", rule={"approval": True})
    assert outcome(approved, target=replace(TARGET, credential="rotated", credential_since=NOW - 1)) is None
    assert outcome(approved, target=replace(TARGET, credential="rotated", credential_since=NOW + 1)) == "approval"
    assert outcome(approved, target=replace(TARGET, credential_since=NOW + 1)) is None


@pytest.mark.parametrize(("accepted", "now"), [*itertools.product(EffectClass, EffectClass)])
def test_a_call_is_sent_as_the_more_cautious_of_what_its_tool_was_and_is(accepted, now):
    call = call_after("joined held", effect_class=accepted)
    sent, _ = gate.sending(call, situation(effect_class=now), "span", 1, None)
    assert apply(call, sent).effect_class == max(accepted, now, key=["read", "idempotent", "write"].index)


def test_an_interrupted_call_whose_tool_has_become_a_write_is_unknown():
    call = call_after("joined sent interrupted", effect_class="idempotent")
    assert outcome(call, effect_class=EffectClass.IDEMPOTENT) is None
    assert outcome(call, effect_class=EffectClass.WRITE) == "lost"


@pytest.mark.parametrize(
    "facts",
    [
        {"root": {"epoch": 1}},
        {"root": {"expires_at": NOW}},
        {"root": {"standing": Standing.ENDED}},
        {"root": {"standing": Standing.PAUSED}},
        {"rule": {**KEYED, "hide": True}},
        {"rule": {**KEYED, "approval": True}},
        {"rule": {}},
        {"digest": "new"},
        {"target": ELSEWHERE},
        {"target": replace(TARGET, credential="rotated")},
        {"outage": DOWN},
    ],
    ids=str,
)
def test_a_re_send_needs_all_that_a_first_send_does(facts):
    call = call_after("sent lost", rule=KEYED)
    assert gate.resend_obstacle(call, situation(rule=KEYED)) is None
    assert gate.resend_obstacle(call, situation(**{"rule": KEYED, **facts}))


@pytest.mark.parametrize("reason", [each for each in PauseReason if each is not PauseReason.JOB])
def test_every_hold_ends(reason):
    call = call_after(holds.hold(reason, NOW, "why", expires_at=NOW + 60))
    assert holds.lapse(call, NOW + 59) is None
    assert apply(call, holds.lapse(call, NOW + 60)).state == ("denied" if reason == "approval" else "failed")


PATHS = ["/r/", "/r/a/", "/r/a/x/", "/r/b/"]
STANDINGS = [("queued", None), ("queued", "backpressure"), ("queued", "approval"), ("running", None), ("parked", "job")]


@given(
    st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from(STANDINGS)), max_size=10),
    st.dictionaries(st.sampled_from("raxb"), st.integers(0, 3)),
)
def test_room_is_never_exceeded_never_wasted_and_given_in_order(drawn, limits):
    contenders = [Contender(str(number), path, *standing) for number, (path, standing) in enumerate(drawn)]
    allowed = with_room(contenders, limits, {})
    let_go = [each for each in contenders if each.phase == "queued" and each.id in allowed]
    under_way = [each for each in contenders if each.phase != "queued"]

    def full(calls):
        taken = Counter(name for each in calls for name in each.envelope_path.split("/"))
        return {name for name, most in limits.items() if taken[name] >= most}

    for each in contenders:
        if each.phase == "queued":
            older = [other for other in let_go if int(other.id) < int(each.id)]
            has_room = not full(under_way + older) & set(each.envelope_path.split("/"))
            assert (each.id in allowed) == (has_room and each.pause_reason != "approval")


def test_a_call_that_delegated_lends_its_room_to_one_call_beneath_it():
    waiting = [Contender(name, path, "queued", None) for name, path in (("b", "/r/b/"), ("x", "/r/a/"), ("y", "/r/a/"))]
    contenders = [Contender("outer", "/r/", "running", None), *waiting]
    assert with_room(contenders, {"r": 1}, {"a": "outer"}) == {"outer", "x"}
