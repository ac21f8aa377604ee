"""Each action leaves the same record, whichever surface it came from."""

from tests.console.kit import applied, awaiting_approval, running, unknown

COMPARED = ("state", "effect", "pause_reason", "attempts", "terminal_ack", "actions")
# What a request did while it waited, and which worker held the call, differ by timing alone.
INCIDENTAL = ("joined", "responded", "left", "adopted", "disowned")
WHY = "Checked by hand"


def surfaces(proxy, console, client):
    def on_console(action, subject, outcome=None):
        if action == "compensate":
            return console.act(action, subject, plan=console.act("plan", subject)["digest"])
        return console.act(action, subject, **({"outcome": outcome, "evidence": WHY} if outcome else {}))

    def on_cli(action, subject, outcome=None):
        return proxy.cli(action, subject, *([outcome, "--evidence", WHY] if outcome else []))

    def by_tool(action, subject, outcome=None):
        arguments = {"call_id": subject, "outcome": outcome, "evidence": WHY} if outcome else {"id": subject}
        assert not client.call(f"durable_{action}", arguments).get("isError")

    return {"console": on_console, "cli": on_cli, "tools": by_tool}


def essence(console, call):
    """The record, less its ids, its times and the actor's name."""
    record = console.get("call", id=call)
    verdict = record["verdict"] or {}
    return {
        **{name: record[name] for name in COMPARED},
        "verdict": (verdict.get("outcome"), verdict.get("evidence")),
        "events": [(each["kind"], sorted(each["data"])) for each in record["events"] if each["kind"] not in INCIDENTAL],
    }


def test_each_action_on_a_call(proxy, console):
    client = proxy.connect()
    acts, operators = surfaces(proxy, console, client), ["console", "cli"]

    def paused(client, ref):
        return console.act("pause", awaiting_approval(client, ref))["id"]

    cases = [
        (["approve"], operators, awaiting_approval, {"state": "completed"}, 1),
        (["deny"], operators, awaiting_approval, {"state": "denied"}, 0),
        (["pause"], operators, awaiting_approval, {"pause_reason": "paused"}, 0),
        (["resume"], operators, paused, {"pause_reason": "approval"}, 0),
        (["compensate"], operators, applied, {"effect": "compensated"}, 2),
        (["cancel"], acts, awaiting_approval, {"terminal_ack": "never_sent"}, 0),
        (["resolve", "applied"], acts, unknown, {"state": "completed", "effect": "applied"}, 1),
        (["resolve", "not_applied"], acts, unknown, {"state": "failed", "effect": "none"}, 1),
        (["resolve", "run_again"], acts, unknown, {"state": "failed"}, 2),
    ]
    for (action, *outcome), offered, make, end, effects in cases:
        records = []
        for surface in offered:
            call = make(client, ref := f"{surface} {action} {outcome}")
            acts[surface](action, call, *outcome)
            console.wait_for(call, **end)
            assert len(proxy.ledger.wait_for("effect", effects, arguments={"ref": ref})) == effects
            records.append(essence(console, call))
        assert records == [records[0]] * len(offered), action

    listed = [each["id"] for each in proxy.calls()]
    assert [each["id"] for each in console.get("calls")["calls"]] == listed
    assert [each["id"] for each in client.call("durable_calls")["structuredContent"]["calls"]] == listed[:20]
    shown, detail = proxy.show(call), console.get("call", id=call)
    same = shown.keys() & detail.keys() - {"arguments", "rule"}
    assert {name: detail[name] for name in same} == {name: shown[name] for name in same}


def test_each_action_on_an_envelope(proxy, console):
    client, histories = proxy.connect(), {}
    for surface, act in surfaces(proxy, console, client).items():
        envelope = proxy.cli("delegate", "--to", "agent", "--scope", "bank/*")
        meta = {"mcp-durable/envelope": envelope["token"]}
        calls = applied(client, surface, meta), awaiting_approval(client, surface, meta)
        histories[surface] = history = {}
        for action in ["cancel"] if surface == "tools" else ["pause", "resume", "cancel", "compensate"]:
            act(action, envelope["id"])
            console.wait_for(calls[0], effect="compensated" if action == "compensate" else "applied")
            (tree,) = console.get("envelopes")["trees"]
            record = next(each for each in tree["envelopes"] if each["id"] == envelope["id"])
            history[action] = record["state"], record["epoch"], record["spent"], [essence(console, c) for c in calls]
    assert histories["console"] == histories["cli"]
    assert histories["tools"]["cancel"] == histories["cli"]["cancel"]
    assert [each[0] for each in histories["cli"].values()] == ["paused", "active", "cancelled", "cancelled"]
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects("refund")] == ["console", "cli"]


def test_an_action_that_comes_too_late_says_so(proxy, console):
    client = proxy.connect()
    slow, lost = running(proxy, client, "slow"), unknown(client, "lost")
    assert console.act("cancel", slow)["notes"] == []
    assert "already been cancelled" in console.act("cancel", slow)["notes"][0]
    verdict = {"outcome": "applied", "evidence": WHY}
    root = console.act("resolve", lost, **verdict)["envelope_id"]
    assert "already been settled" in console.act("resolve", lost, **verdict)["notes"][0]
    assert console.act("resolve", lost, 409, outcome="not_applied", evidence=WHY)["error"]["code"] == "moved_on"

    plan = console.act("plan", root)
    applied(client, "after the plan was read")
    assert console.act("compensate", root, 409, plan=plan["digest"])["error"]["code"] == "moved_on"
    assert not any(each["compensates"] for each in console.get("calls")["calls"])
