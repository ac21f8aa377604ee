"""Undoing is a call of its own: durable, in order, and at most once."""

from tests.holds.kit import ENVELOPE, race, refs, refusal, words
from tests.support.proxy import call_id, eventually


def refund_rule(**more):
    return {"bank/charge": {"compensate": {"tool": "refund", "arguments": {"ref": "$.output.ref", **more}}}}


def statuses(report):
    return [each["status"] for each in report["calls"]]


def test_racing_commands_undo_a_call_once_with_no_worker_alive(proxy):
    proxy.configure(tools={**refund_rule(), "bank/refund": {"approval": True}})
    client = proxy.connect()
    id = call_id(client.call("bank__charge", {"ref": "a"}))
    read, no_undo = (call_id(client.call(tool)) for tool in ("bank__balance", "bank__set_limit"))
    unknown = call_id(client.call("bank__charge", {"ref": "b", "fault": "exit_after"}))
    proxy.kill_all()

    (planned,) = proxy.cli("compensate", id, "--dry-run")["calls"]
    assert planned["undo"] == {"tool": "refund", "arguments": {"ref": "a"}}
    assert not proxy.processes()
    assert race(proxy, 3, "compensate", id) == [0, 1, 1]
    assert proxy.show(id)["effect"] == "compensated"
    for other, why in ((read, "not applied"), (no_undo, "no compensate rule"), (unknown, "settled first")):
        assert why in refusal(proxy, "compensate", other)

    proxy.cli("resolve", unknown, "applied", "--evidence", "in the ledger")
    assert "$.output.ref" in refusal(proxy, "compensate", unknown)
    assert refs(proxy, "refund") == ["a"]


def test_an_envelope_is_undone_latest_first_and_goes_on_after_a_crash(proxy):
    rules = refund_rule(gate="$.arguments.undo_gate")
    proxy.configure(tools=rules, max_queue=0)
    helper = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*", "--max-calls", "6")
    client, gate, opened = proxy.connect(), proxy.gate(), proxy.gate()
    opened.open()

    def call(tool, **arguments):
        return call_id(client.call(tool, {"undo_gate": opened.path, **arguments}, {ENVELOPE: helper["token"]}))

    ids = [call("bank__charge", ref="a"), call("bank__set_limit"), call("bank__charge", ref="b")]
    ids += [call("bank__charge", ref="lost", fault="exit_after"), call("bank__charge", ref="c", undo_gate=gate.path)]
    call("bank__balance")
    client.call("bank__charge", {"ref": "not the helper's"})
    assert "Only an operator" in refusal(proxy, "compensate", ids[0], env={"MCP_DURABLE_ENVELOPE": helper["token"]})
    proxy.cli("cancel", helper["id"])

    plan = proxy.cli("compensate", helper["id"], "--dry-run")
    assert [each["id"] for each in plan["calls"]] == ids[::-1]
    assert statuses(plan) == ["to_undo", "unknown", "to_undo", "no_undo", "to_undo"]
    begun = proxy.cli("compensate", helper["id"], "--wait", "0")
    proxy.ledger.wait_for("effect", tool="refund")
    assert "Only an operator" in words(client.call("durable_cancel", {"id": begun["calls"][2]["compensation"]}))
    assert refs(proxy, "refund") == ["c"]
    proxy.kill_all()

    report = proxy.cli("compensate", helper["id"], status=1)
    assert statuses(report) == ["unknown", "unknown", "undone", "no_undo", "undone"]
    proxy.cli("resolve", report["calls"][0]["compensation"], "applied", "--evidence", "the refund is in the ledger")
    table = proxy.run("compensate", helper["id"])
    shown = [line.partition("  ")[0] for line in table.stdout.splitlines()]
    assert (table.returncode, shown.count("undone"), shown.count("no undo")) == (0, 3, 1)
    assert refs(proxy, "refund") == ["c", "b", "a"]


def test_a_lost_undo_is_not_sent_again_until_it_is_known_not_to_have_happened(proxy):
    proxy.configure(tools=refund_rule(fault="exit_before", fault_times=1))
    id = call_id(proxy.connect().call("bank__charge", {"ref": "a"}))
    (lost,) = proxy.cli("compensate", id, status=1)["calls"]
    assert lost["status"] == "unknown"
    assert lost["compensation"] in refusal(proxy, "compensate", id)
    assert len(proxy.ledger.entries("received", tool="refund")) == 1

    proxy.cli("resolve", lost["compensation"], "not_applied", "--evidence", "no refund in the ledger")
    assert statuses(proxy.cli("compensate", id)) == ["undone"]
    eventually(lambda: refs(proxy, "refund") == ["a"])
