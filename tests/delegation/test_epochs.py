"""Cancelling an envelope stops all beneath it, for good, and nothing else."""

from tests.delegation.kit import grant
from tests.holds.kit import (
    EVERY_CONTROL_TOOL,
    JOB,
    begin,
    collect,
    comes_to,
    events,
    refs,
    refusal,
    standing,
    stands,
    words,
)


def test_a_cancel_reaches_a_grandchild_spares_a_sibling_and_outlasts_a_restart(proxy):
    rules = {"bank/refund": {"approval": True}, "bank/start_job": {"job": JOB}}
    proxy.configure(tools=rules, control_tools=EVERY_CONTROL_TOOL)
    client, gate = proxy.connect(), proxy.gate()
    parent, sibling = grant(client, "parent"), grant(client, "sibling")
    grandchild = grant(client, "grandchild", grant(client, "child", parent))
    slow = {"gate": gate.path, "effect_at": "end"}
    running, held = (
        begin(client, "bank__charge", grandchild.meta, ref="stopped", **slow),
        begin(client, "bank__refund", grandchild.meta),
    )
    job = begin(client, "bank__start_job", grandchild.meta, gate=gate.path)
    spared, spared_held = (
        begin(client, "bank__charge", sibling.meta, ref="spared", **slow),
        begin(client, "bank__refund", sibling.meta),
    )
    comes_to(client, job, "job")
    proxy.ledger.wait_for("received", 2, tool="charge")

    record = proxy.cli("cancel", parent.id, "--reason", "wrong plan", "--wait", "20s")
    acknowledgements = {each["id"]: each["terminal_ack"] for each in record["cancelled"]}
    assert acknowledgements == {running: "unconfirmed", held: "never_sent", job: "confirmed"}
    assert (record["state"], record["epoch"]) == ("cancelled", 1)
    assert [each["reason"] for each in proxy.ledger.entries("cancelled", tool="charge")] == ["wrong plan"]
    gate.open()
    assert standing(collect(client, spared)) == "completed"
    proxy.kill_all()

    client = proxy.connect()
    for dead in (parent, grandchild):
        assert "token is dead" in words(client.call("bank__charge", {"ref": "late"}, dead.meta))
    assert "cancelled" in refusal(proxy, "approve", held)
    assert "cancelled" in refusal(proxy, "resume", parent.id)
    assert stands(client, spared_held) == "approval"
    client.call("bank__charge", {"ref": "again"}, sibling.meta)
    assert refs(proxy) == ["spared", "again"]


def test_nothing_is_checkpointed_after_a_cancel_has_returned(proxy):
    proxy.configure(control_tools=EVERY_CONTROL_TOOL)
    root, other = proxy.connect(), proxy.connect()
    helper = grant(root, "helper")
    other.tools()
    pending = [other.start("bank__charge", {"ref": str(n)}, helper.meta) for n in range(100)]
    proxy.ledger.wait_for("effect")
    root.call("durable_cancel", {"id": helper.id})
    pending += [other.start("bank__charge", {"ref": "after"}, helper.meta) for _ in range(20)]
    for each in pending:
        each.result()

    calls, ended_at = proxy.calls(), proxy.cli("envelopes")[1]["ended_at"]
    assert all(call["sent_at"] <= ended_at for call in calls if call["sent_at"])
    assert set(refs(proxy)) <= {call["arguments"]["ref"] for call in calls} - {"after"}


def test_a_root_goes_on_under_a_new_epoch_after_retry_after(proxy):
    proxy.configure(tools={"bank/refund": {"approval": True}}, control_tools=EVERY_CONTROL_TOOL)
    client = proxy.connect()
    old, held = grant(client, "old"), begin(client, "bank__refund")
    root = proxy.show(held)["envelope_id"]
    assert "for an envelope" in refusal(proxy, "cancel", held, "--retry-after", "1h", status=2)
    proxy.cli("cancel", root, "--retry-after", "1h")
    assert events(proxy.show(held), "cancelled")[0]["data"]["epoch"] == 1

    client.call("durable_cancel", {"id": root})  # an agent cannot lift it so
    for meta in (None, grant(client, "new").meta):
        assert "refused until" in words(client.call("bank__charge", {"ref": "early"}, meta))
    proxy.cli("cancel", root, "--retry-after", "0")
    client.call("bank__charge", {"ref": "after"})
    assert "token is dead" in words(client.call("bank__charge", {}, old.meta))
    assert refs(proxy) == ["after"]
    assert proxy.ledger.entries("received")[0]["_meta"]["mcp-durable/delegation"]["cancellation_epoch"] == 3
