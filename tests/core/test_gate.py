"""What stops a queued call, how holds end, and whose turn it is."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcp_durable.core import envelopes, gate
from mcp_durable.core.events import apply
from mcp_durable.core.gate import Contender, Outage, Situation
from mcp_durable.core.rules import read_rule
from mcp_durable.core.states import PauseReason
from tests.core.kit import NOW, call_after

ROOT = envelopes.root("e_root", "ann", 0)
DOWN = Outage(PauseReason.UPSTREAM_UNAVAILABLE, "it is down")
LARGE = {"approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}}}


def outcome(call, root=None, rule=None, arguments=None, **facts):
    at = Situation(NOW, [replace(ROOT, **root or {})], arguments or {}, read_rule(rule or {}), **facts)
    step = gate.obstacle(call, at)
    return step and step.data.get("pause_reason", step.kind)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, None),
        ({"root": {"epoch": 1}}, "cancelled"),
        ({"root": {"epoch": 1, "standing": "paused"}, "crowded": True}, "cancelled"),
        ({"root": {"standing": "cancelled"}}, "cancelled"),
        ({"root": {"expires_at": NOW}}, "cancelled"),
        ({"root": {"retry_at": NOW + 1}}, "denied"),
        ({"root": {"budget": {"max_calls": 1}, "calls": 1}}, None),
        ({"root": {"budget": {"max_calls": 1}, "calls": 2}}, "denied"),
        ({"rule": {"hide": True}}, "denied"),
        ({"root": {"standing": "paused"}}, "paused"),
        ({"rule": LARGE, "arguments": {"amount": 100}}, None),
        ({"rule": LARGE, "arguments": {"amount": 101}}, "approval"),
        ({"rule": LARGE, "arguments": {"amount": "5"}}, "approval"),
        ({"rule": LARGE}, "approval"),
        ({"crowded": True}, "backpressure"),
        ({"changed": {"tool": "new"}}, "tool_changed"),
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
    assert outcome(approved, changed={"entry": "new"}) == "tool_changed"
    assert outcome(approved, outage=DOWN) == "upstream_unavailable"


@pytest.mark.parametrize("reason", [each for each in PauseReason if each is not PauseReason.JOB])
def test_every_hold_ends(reason):
    call = call_after(gate.hold(reason, NOW, "why", expires_at=NOW + 60))
    assert gate.lapse(call, NOW + 59) is None
    assert apply(call, gate.lapse(call, NOW + 60)).state == ("denied" if reason == "approval" else "failed")


PATHS = ["/r/", "/r/a/", "/r/a/x/", "/r/b/"]
STANDINGS = [("queued", None), ("queued", "backpressure"), ("queued", "approval"), ("running", None), ("parked", "job")]


@given(
    st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from(STANDINGS)), max_size=10),
    st.dictionaries(st.sampled_from("raxb"), st.integers(0, 3)),
)
def test_room_is_never_exceeded_never_wasted_and_given_in_order(drawn, limits):
    contenders = [Contender(str(number), path, *standing) for number, (path, standing) in enumerate(drawn)]
    allowed = gate.with_room(contenders, limits, {})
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
    assert gate.with_room(contenders, {"r": 1}, {"a": "outer"}) == {"outer", "x"}
