"""An approval is a person's, is bound to the exact call, and is used once."""

import json
import threading
import time

import pytest

from tests.holds.kit import (
    EVERY_CONTROL_TOOL,
    begin,
    collect,
    comes_to,
    edit_journal,
    events,
    race,
    reconfigure,
    refs,
    refusal,
    standing,
    stands,
    words,
)
from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id, eventually

ASK = {"bank/charge": {"approval": True}}
ELICIT = {"bank/charge": {"approval": {"elicit": True}}}
ELICITS = {"capabilities": {"elicitation": {}}}

FORGE_REQUEST = "UPDATE history SET payload = ? WHERE subject = ? AND slot = 'request'"


def test_four_approvals_race_after_every_process_was_killed(proxy, store):
    proxy.configure(tools=ASK)
    id = begin(proxy.connect(), "bank__charge", ref="a", amount=500)
    proxy.kill_all()
    assert not proxy.ledger.entries("received")

    assert race(proxy, 4, "approve", id, "--reason", "checked") == [0, 1, 1, 1]
    proxy.ledger.wait_for("effect", timeout=60)  # on PostgreSQL, the dead worker's lease must lapse first
    eventually(lambda: not proxy.processes(), message="the summoned worker to leave")
    assert collect(proxy.connect(), id)["structuredContent"] == {"ref": "a", "charged": 500}
    approval = proxy.show(id)["approval"]
    assert approval["reason"] == "checked"
    assert approval["by"]
    assert len(proxy.ledger.entries("received")) == 1


def test_a_condition_fails_closed_and_only_an_operator_decides(proxy):
    over_100 = {"when": {"path": "$.arguments.amount", "greater_than": 100}}
    proxy.configure(tools={"bank/charge": {"approval": over_100}}, control_tools=EVERY_CONTROL_TOOL, hand_off_after=1)
    client = proxy.connect()
    assert standing(collect(client, begin(client, "bank__charge", ref="small", amount=100))) == "completed"

    sly = "big\x1b[2K\u202e"
    held = client.call("bank__charge", {"ref": sly, "amount": 101})
    big = call_id(held)
    assert (held["isError"], standing(held)) == (True, "approval")
    assert f"mcp-durable approve {big}" in words(held)
    assert call_id(client.call("bank__charge", {"ref": sly, "amount": 101})) == big
    as_text, missing = begin(client, "bank__charge", ref="text", amount="5"), begin(client, "bank__charge", ref="none")
    started = call_id(client.call("durable_start", {"tool": "bank__charge", "arguments": {"amount": 900}}))
    assert {stands(client, each) for each in (as_text, missing, started)} == {"approval"}

    assert not [tool for tool in client.tools() if "approve" in tool["name"]]
    for outcome in ("applied", "run_again", "approved"):
        assert client.call("durable_resolve", {"call_id": big, "outcome": outcome, "evidence": "trust me"})["isError"]
    token = client.call("durable_delegate", {"to": "me", "scope": ["*"]})["structuredContent"]["token"]
    assert "Only an operator" in refusal(proxy, "approve", big, env={"MCP_DURABLE_ENVELOPE": token})
    assert stands(client, big) == "approval"

    proxy.cli("deny", as_text, "--reason", "not a number")
    denied = collect(client, as_text)
    assert (standing(denied), "not a number" in words(denied)) == ("denied", True)
    assert "It is denied" in refusal(proxy, "approve", as_text)
    client.call("durable_cancel", {"id": missing})
    assert "It is cancelled" in refusal(proxy, "approve", missing)
    assert "no call" in refusal(proxy, "approve", "c_nothing")
    assert "limit is 2000" in refusal(proxy, "approve", big, "--reason", "x" * 2001)

    shown = proxy.run("approve", big).stdout
    assert json.loads(shown[shown.index("{") :]) == {"ref": sly, "amount": 101}
    assert shown.isascii()
    assert standing(collect(client, big)) == "completed"
    assert "It is completed" in refusal(proxy, "approve", big)
    assert stands(client, begin(client, "bank__charge", ref=sly, amount=101)) == "approval"
    assert refs(proxy) == ["small", sly]


@pytest.mark.parametrize("revision", ["2025-06-18", MODERN])
def test_the_clients_own_prompt_decides_where_the_rule_allows(proxy, revision):
    proxy.configure(tools={**ELICIT, "bank/refund": {"approval": True}}, hand_off_after=2)
    asked, actions = [], iter(["accept", "decline", "cancel"])

    def person(params):
        asked.append(params["message"])
        return {"action": next(actions)}

    client = proxy.connect(revision, handlers={"elicitation/create": person}, **ELICITS)
    results = [client.call("bank__charge", {"ref": ref, "amount": 7}) for ref in ("yes", "no", "later")]
    assert [standing(each) for each in results] == ["completed", "denied", "approval"]
    assert '"ref": "yes"' in asked[0]
    assert "elicitation" in proxy.show(call_id(results[0]))["approval"]["by"]

    token = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*")["token"]
    delegated = client.start("bank__charge", {"ref": "delegate"}, {"mcp-durable/envelope": token})
    not_allowed = client.start("bank__refund", {"ref": "yes"})
    assert [standing(each.result()) for each in (delegated, not_allowed)] == ["approval"] * 2
    assert not any("inputRequests" in each.result() for each in (delegated, not_allowed))
    assert (len(asked), refs(proxy), refs(proxy, "refund")) == (3, ["yes"], [])


def test_a_request_state_is_good_once_for_its_own_call_and_caller(proxy):
    proxy.configure(tools=ELICIT)
    client = proxy.connect(MODERN, **ELICITS)
    token = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*")["token"]
    arguments = {"ref": "a", "amount": 5}
    asked = client.call("bank__charge", arguments)
    state, accept = asked["requestState"], {key: {"action": "accept"} for key in asked["inputRequests"]}

    def answer(state=state, arguments=arguments, meta=None):
        return client.call("bank__charge", arguments, meta, requestState=state, inputResponses=accept)

    for wrong in (
        {"state": state[:-1] + ("0" if state[-1] != "0" else "1")},
        {"arguments": {**arguments, "amount": 5000}},
        {"meta": {"mcp-durable/envelope": token}},
    ):
        with pytest.raises(RpcError, match="not issued for this request"):
            answer(**wrong)
    assert not refs(proxy)
    assert standing(answer()) == "completed"
    with pytest.raises(RpcError, match="already used"):
        answer()
    assert refs(proxy) == ["a"]


def test_an_open_prompt_counts_for_nothing_once_the_rule_or_an_operator_has_moved_on(proxy):
    proxy.configure(tools=ELICIT)
    decided = threading.Event()
    person = {"elicitation/create": lambda params: decided.wait(60) and {"action": "accept"}}
    client = proxy.connect(handlers=person, **ELICITS)
    denied, tightened = (client.start("bank__charge", {"ref": ref}) for ref in "ab")
    eventually(lambda: len(client.questions) == 2)
    ids = {call["arguments"]["ref"]: call["id"] for call in proxy.calls()}
    proxy.cli("deny", ids["a"])
    assert standing(denied.result()) == "denied"
    reconfigure(proxy, client, tools=ASK)
    decided.set()
    assert standing(tightened.result()) == "approval"
    assert not proxy.ledger.entries("received")


def test_reminders_and_expiry_with_and_without_a_worker(proxy):
    brief = {"expires": "2s", "remind_every": "400ms", "escalate_after": "1s"}
    proxy.configure(tools={"bank/charge": {"approval": brief}})
    client = proxy.connect()
    watched = begin(client, "bank__charge", ref="watched")
    expired = collect(client, watched)
    assert (standing(expired), "expired" in words(expired)) == ("denied", True)
    reminders = events(proxy.show(watched), "reminded")
    assert 2 <= len(reminders) <= 6
    assert sum(each["data"].get("escalated", False) for each in reminders) == 1

    reminding = {"bank/refund": {"approval": {"remind_every": "1s"}}}
    reconfigure(proxy, client, tools={"bank/charge": {"approval": brief}, **reminding})
    alone, waiting = begin(client, "bank__charge", ref="alone"), begin(client, "bank__refund", ref="waiting")
    expires_at = time.time() + 2
    client.close()
    eventually(lambda: not proxy.processes(), message="a worker does not stay for an approval")
    eventually(lambda: time.time() > expires_at)
    assert "expired" in refusal(proxy, "approve", alone)
    record = proxy.show(waiting)
    assert (record["pause_reason"], bool(events(record, "reminded"))) == ("approval", True)
    assert not proxy.ledger.entries("received")


def test_policy_and_envelope_are_checked_again_at_release(proxy):
    proxy.configure(tools={**ASK, "bank/refund": {"approval": True}})
    client = proxy.connect()
    helper = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*")
    hidden = begin(client, "bank__refund", ref="hidden")
    limited = begin(client, "bank__charge", {"mcp-durable/envelope": helper["token"]}, ref="limited")
    later = begin(client, "bank__set_limit", {"mcp-durable/not-before": "2999-01-01T00:00:00Z"}, limit=1)
    reconfigure(proxy, client, tools={"bank/*": {"approval": True}, "bank/refund": {"hide": True}})
    proxy.cli("limit", helper["id"], "--max-calls", "0")

    for id, why in ((hidden, "hidden"), (limited, "max_calls is 0")):
        proxy.cli("approve", id)
        result = collect(client, id)
        assert (standing(result), why in words(result)) == ("denied", True)
    proxy.cli("pause", later)
    proxy.cli("resume", later)
    comes_to(client, later, "approval")
    assert not proxy.ledger.entries("received")


def test_a_changed_entry_or_tool_waits_for_resume_and_a_damaged_call_never_runs(proxy):
    extra = proxy.root / "tools.json"
    wire = {"name": "wire", "description": "Pay.", "inputSchema": {"type": "object", "properties": {}}}
    extra.write_text(json.dumps([wire]))
    rules = {"bank/*": {"approval": True}}
    proxy.configure({"bank": proxy.bank("--tools", extra)}, tools=rules)
    client = proxy.connect()
    moved, damaged = (begin(client, "bank__charge", ref=ref, amount=1) for ref in ("moved", "damaged"))
    redefined = begin(client, "bank__wire", to="ada")
    proxy.kill_all()
    forged = json.dumps({"arguments": {"ref": "damaged", "amount": 1000}}).encode()
    edit_journal(proxy, FORGE_REQUEST, forged, damaged)
    assert "damaged" in refusal(proxy, "approve", damaged)

    extra.write_text(json.dumps([{**wire, "description": "Pay twice."}]))
    proxy.cli("approve", redefined)
    assert "definition changed" in proxy.wait_for_state(redefined, "held", pause_reason="tool_changed")["reason"]
    assert not proxy.ledger.entries("received")
    proxy.cli("resume", redefined)
    proxy.wait_for_state(redefined, "completed")

    proxy.configure({"bank": {**proxy.bank("--tools", extra), "env": {"ACCOUNT": "another"}}}, tools=rules)
    proxy.cli("approve", moved)
    assert "entry changed" in proxy.wait_for_state(moved, "held", pause_reason="tool_changed")["reason"]
    assert not refs(proxy)
    proxy.cli("resume", moved)
    assert standing(collect(proxy.connect(), moved)) == "completed"
    assert refs(proxy) == ["moved"]
    assert proxy.cli("replay", moved)["verified"]


def test_a_call_whose_secret_only_its_client_has_waits_for_its_next_worker(proxy):
    proxy.configure({}, tools=ASK)
    wrapped = ["--name", "bank", "--", *proxy.bank_command()]
    client = proxy.connect(args=wrapped, env={"BANK_TOKEN": "a secret"})
    sound, damaged = (begin(client, "charge", ref=ref) for ref in ("sound", "damaged"))
    proxy.kill_all()
    for id in (sound, damaged):
        assert "waits for its next worker" in proxy.cli("approve", id)["notes"][0]
    assert not proxy.processes()
    edit_journal(proxy, FORGE_REQUEST, b'{"arguments": {"ref": "other"}}', damaged)

    client = proxy.connect(args=wrapped, env={"BANK_TOKEN": "a secret"})
    assert standing(collect(client, sound)) == "completed"
    comes_to(client, damaged, "tool_changed")
    assert "damaged" in refusal(proxy, "resume", damaged)
    assert refs(proxy) == ["sound"]
