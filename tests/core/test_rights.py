"""Roles, denials, limits and approvers, as pure rules."""

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from mcp_durable.catalog import lapses
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import allowances, envelopes, gate, holds, patterns
from mcp_durable.core.conditions import Condition, evaluate
from mcp_durable.core.errors import Refusal
from mcp_durable.core.fold import apply
from mcp_durable.core.gate import Situation, ToolState
from mcp_durable.core.grants import Grant
from mcp_durable.core.limits import Excess
from mcp_durable.core.rights import Rights
from mcp_durable.core.rules import Rule
from mcp_durable.core.units import DAY
from mcp_durable.gateway.http.issuer import roles_in
from tests.core.kit import NOW, TARGET, call_after, draft, happening

ROOT = envelopes.root("e_root", "oauth:ann", 0)
NOT_INTERNS = {"deny": {"when": {"path": "$.roles", "equals": "intern"}}}


def granting(**roles):
    return Settings.model_validate({"roles": roles}).roles


def situation(newest=(), roles=None, rule=None, arguments=None):
    tool = ToolState(Rule.model_validate(rule or {}), TARGET, "tool", roles=roles)
    return Situation(NOW, [replace(ROOT, roles=newest)], arguments or {}, tool)


@pytest.mark.parametrize(
    ("claims", "path", "expected"),
    [
        ({"roles": ["b", "a", 7, "a"]}, "roles", ("a", "b")),
        ({"_claim_names": {"groups": "src1"}}, "groups", ()),
        ({"realm_access": {"roles": ["a"]}}, "realm_access.roles", ("a",)),
        (
            {"resource_access": {"mcp": {}, "mcp.example.com": {"roles": ["a"]}}},
            "resource_access.mcp.example.com.roles",
            ("a",),
        ),
        (
            {"https://example.com/roles": ["a"], "permissions": ["b"]},
            ["https://example.com/roles", "permissions"],
            ("a", "b"),
        ),
        (
            {"urn:zitadel:iam:org:project:roles": {"a": {"1": "example.com"}}},
            "urn:zitadel:iam:org:project:roles",
            ("a",),
        ),
        ({"groups": "Former Admins"}, "groups", ("Former Admins",)),
        ({"scope": "a b"}, "scope", ("a", "b")),
        ({"realm_access": ["roles"]}, "realm_access.roles", ()),
    ],
)
def test_roles_are_found_where_issuers_put_them(claims, path, expected):
    assert roles_in(claims, path) == expected


@pytest.mark.parametrize(
    ("path", "test", "expected"),
    [
        ("$.roles", {"equals": "intern"}, True),
        ("$.roles", {"equals": "boss"}, False),
        ("$.roles", {"not_equals": "intern"}, False),
        ("$.roles", {"not_equals": "boss"}, True),
        ("$.roles", {"one_of": ["boss", "sales"]}, True),
        ("$.roles", {"matches": "sal*"}, True),
        ("$.roles", {"equals": ["intern"]}, False),
        ("$.roles", {"at_least": 1}, None),
        ("$.principal", {"equals": "oauth:ann"}, True),
        ("$.principal", {"equals": "ann"}, True),
        ("$.principal", {"not_equals": "ann"}, False),
        ("$.principal", {"one_of": ["bob", "ann"]}, True),
        ("$.principal", {"matches": "a*"}, True),
        ("$.principal", {"matches": "local:*"}, False),
    ],
)
def test_conditions_on_the_caller(path, test, expected):
    assert evaluate(Condition(path=path, **test), envelopes.facts([ROOT], ["intern", "sales"], {})) is expected


@pytest.mark.parametrize(
    ("durable", "said"),
    [
        ({"roles": {"a": {"scope": ["*"], "to": "ann"}}}, "whoever has it"),
        ({"roles": {"a": {}}}, "scope"),
        ({"tools": {"*": {"approval": {"by": ["finance"]}}}}, "role:NAME"),
        ({"tools": {"*": {"approval": {"by": ["role:a"], "elicit": True}}}}, "keep one of the two"),
        ({"tools": {"*": {"deny": {"when": {"path": "$.output.ok", "equals": True}}}}}, "not known before"),
        ({"tools": {"*": {"max_concurrent": 0}}}, "greater than or equal to 1"),
        ({"tools": {"*": {"max_concurrent": True}}}, "valid integer"),
        ({"tools": {"*": {"rate_limit": {"requests": 1, "per": 0}}}}, "greater than 0"),
    ],
)
def test_a_setting_that_could_mislead_does_not_load(durable, said):
    with pytest.raises(ValidationError, match=said):
        Settings.model_validate(durable)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*", True), ("b*", True), ("*charge", True), ("ba?k/x", True), ("*/x", True), ("wiki/*", False), ("w*", False)],
)
def test_whether_a_pattern_reaches_a_server(pattern, expected):
    assert patterns.reaches(pattern, "bank") is expected


@pytest.mark.parametrize(
    ("accepted", "newest", "rule", "is_sent"),
    [
        (("clerk",), ("clerk",), None, True),
        (("clerk",), ("boss",), None, True),
        (("clerk",), (), None, False),
        ((), ("clerk",), None, False),
        (("clerk",), ("clerk", "intern"), NOT_INTERNS, False),
        (("clerk", "intern"), ("clerk",), NOT_INTERNS, False),
    ],
)
def test_a_held_call_needs_its_own_roles_and_the_newest(accepted, newest, rule, is_sent):
    at = situation(newest, granting(clerk={"scope": ["bank/charge"]}, boss={"scope": ["*"]}), rule)
    assert (gate.obstacle(call_after("joined held approved", roles=accepted), at) is None) is is_sent


def test_a_new_call_goes_by_its_own_token_and_a_re_send_does_not():
    keyed = {"idempotency_arg": "request_id"}
    at = situation((), granting(clerk={"scope": ["bank/*"]}), keyed)
    assert gate.obstacle(draft(roles=("clerk",)), at) is None
    assert "outside the scope" in gate.resend_obstacle(call_after("sent lost", rule=keyed, roles=("clerk",)), at)


def test_a_denial_fails_closed_only_for_those_whom_it_may_mean():
    when = [{"path": "$.roles", "equals": "intern"}, {"path": "$.arguments.amount", "greater_than": 50}]
    at = situation(rule={"deny": {"when": when}})
    assert gate.obstacle(draft(roles=("clerk",)), at) is None
    assert "is missing" in gate.obstacle(draft(roles=("intern",)), at).reason


def test_another_spelling_of_a_key_does_not_get_past_a_denial_or_a_role():
    large, sly = {"path": "$.arguments.amount", "greater_than": 100}, {"amount": 1, "Amount": 5000}
    small = granting(clerk={"scope": [{"tool": "*", "when": {"path": "$.arguments.amount", "at_most": 100}}]})
    for at in (situation(rule={"deny": {"when": large}}, arguments=sly), situation(roles=small, arguments=sly)):
        assert "may take the key" in gate.obstacle(draft(roles=("clerk",)), at).reason


@pytest.mark.parametrize(
    ("rule", "role", "goes"),
    [
        ({}, {}, True),
        ({"rate_limit": {"requests": 9}}, {}, False),
        ({"max_concurrent": 9}, {}, False),
        ({"deny": True}, {}, False),
        ({}, {"max_calls": 9}, False),
    ],
)
def test_a_guarded_read_goes_neither_ahead_of_its_record_nor_without_one(rule, role, goes):
    read = draft(effect_class="read", roles=("clerk",))
    at = situation(roles=granting(clerk={"scope": ["*"], **role}), rule=rule)
    assert gate.may_be_recorded_later(read, at) is gate.may_go_unrecorded(read, at) is goes


def test_budgets_of_several_roles_add_up_and_are_renewed():
    roles = granting(a={"scope": ["*"], "max_calls": 1}, b={"scope": ["*"], "max_calls": 1, "ttl": 60})
    root, outcomes = ROOT, []
    for now in (NOW, NOW + 1, NOW + 2, NOW + 61):
        name, charged = allowances.spend(root, roles, draft(), now)
        denied = allowances.overspent(charged, roles, draft(paid_by=name, created_at=now), now)
        root = root if denied else charged
        outcomes.append(denied.retry_at if denied else name)
    assert outcomes == ["a", "b", NOW + 61, "b"]
    assert allowances.refund(root, draft(paid_by="b", created_at=NOW + 1)) == root


def test_a_role_reaches_no_deeper_than_its_max_depth():
    roles = granting(teller={"scope": ["bank/*"], "max_depth": 0}, reader={"scope": ["bank/balance"]})

    def delegated(held, scope):
        chain = [replace(ROOT, roles=held)]
        parent = Rights.of(chain, roles).parent_of_child(chain)
        return Rights.of([*chain, envelopes.child(parent, Grant(scope=scope), "e_child", "helper", NOW)], roles)

    assert delegated(("reader", "teller"), ["bank/balance"]).lists("bank/balance")
    for held in (("teller",), ("reader", "teller")):
        with pytest.raises(Refusal):
            delegated(held, ["bank/charge"])


def test_an_approval_must_suit_the_rule_as_it_was_and_as_it_is():
    def is_sent(then, now, *approver):
        call = call_after("joined held", happening("approved", approver=approver), rule={"approval": then})
        step = gate.obstacle(call, situation(rule={"approval": now}))
        assert step is None or apply(call, step).approval is None
        return step is None

    finance = {"by": ["role:finance", "oauth:*@audit.test"]}
    assert is_sent(finance, finance, "oauth:fay", "role:finance")
    assert is_sent(True, finance, "oauth:al@audit.test")
    assert not is_sent(True, finance, "local:root")
    assert not is_sent(finance, True, "local:root")
    assert not is_sent({"elicit": True}, finance)


def test_a_call_that_never_gets_room_expires():
    call, now = call_after("joined held approved"), NOW
    while call.open:
        call = apply(call, holds.lapse(call, now) or holds.over_limit(call, Excess("full", now + 3600), now))
        now = call.due_at or now
    assert (call.state, now) == ("failed", NOW + 3600 + DAY)


def test_losing_trust_lifts_no_role_denial_or_limit():
    own = {"deny": True, "rate_limit": {"requests": 1}, "max_concurrent": 1, "approval": {"by": ["role:a"]}}
    lax = {"deny": False, "rate_limit": {"requests": 9}, "max_concurrent": None, "approval": {"elicit": True}}
    others = Settings.model_validate({"roles": {"a": {"scope": ["bank/*"]}}, "tools": {"*": own}})
    trusted = Settings.model_validate({"roles": {"a": {"scope": ["*"]}}, "tools": {"*": lax}})
    settings = lapses.stricter(trusted, others)
    rule = Rule.model_validate(settings.rule_for("bank", "charge").written())
    assert (len(rule.deny), rule.rate_limit.requests, rule.max_concurrent.calls) == (1, 1, 1)
    assert (rule.approval.by, settings.roles) == (["role:a"], {})
