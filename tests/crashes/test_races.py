"""Orders of events that are rare in use, each brought about on purpose."""

from tests.crashes.kit import outlast_grace, records
from tests.support.postgres import query
from tests.support.proxy import call_id, call_meta, eventually

KEY = {"mcp-durable/idempotency-key": "k"}


def kinds(record):
    return [each["kind"] for each in record["events"]]


def test_a_late_answer_does_not_take_back_a_key_that_a_retry_holds(proxy):
    gate, client = proxy.gate(), proxy.connect()
    arguments = {"gate": gate.path, "on_cancel": "answer"}
    first = client.start("bank__balance", arguments, KEY)
    proxy.ledger.wait_for("received")
    first.cancel("the user stopped it")
    proxy.ledger.wait_for("cancelled")
    retry = client.start("bank__balance", arguments, KEY)
    proxy.ledger.wait_for("received", 2)
    gate.open()
    second = call_id(retry.result())
    eventually(lambda: records(proxy)[0]["terminal_ack"] == "answered", interval=0.2)
    assert call_id(client.call("bank__balance", arguments, KEY)) == second
    assert call_meta(client.call("bank__charge", {"ref": "a"}))["effect"] == "applied"


def test_a_request_that_its_own_retry_overtook_is_not_run(proxy):
    """The first worker's bank is still starting, and no listing is stored, so the request is not yet accepted."""
    slow = proxy.gate()
    wait = 'while [ -n "$SLOW" ] && [ ! -e "$SLOW" ]; do sleep 0.05; done; exec "$@"'
    entry = {"command": "sh", "args": ["-c", wait, "sh", *proxy.bank_command()], "env": {"SLOW": "${SLOW:-}"}}
    proxy.configure({"bank": entry})
    first = proxy.connect(env={"SLOW": slow.path})
    first.start("bank__charge", {"ref": "a"}).cancel("Request timed out")
    first.request("ping")
    assert call_meta(proxy.connect().call("bank__charge", {"ref": "a"}))["effect"] == "applied"
    slow.open()
    first.call("bank__charge", {"ref": "b"})
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects()] == ["a", "b"]


def test_a_call_that_outlasts_the_twin_window_still_stops_its_retry(proxy):
    proxy.configure(twin_window="3s")
    client, arguments = proxy.connect(), {"ref": "a", "sleep": 3.1, "fault": "exit_after", "fault_times": 1}
    first = call_meta(client.call("bank__charge", arguments))
    assert first["state"] == "unknown"
    assert call_id(client.call("bank__charge", arguments)) == first["id"]
    assert len(proxy.ledger.effects()) == 1


def test_nobody_can_call_it_not_applied_while_it_is_being_sent_again(proxy):
    proxy.configure(tools={"bank/charge": {"idempotency_arg": "request_id"}})
    gate = proxy.gate()
    arguments = {"ref": "a", "gate": gate.path, "effect_at": "end", "fault": "exit_before", "fault_times": 1}
    pending = proxy.connect().start("bank__charge", arguments)
    lost = proxy.ledger.wait_for("received", 2)[0]["_meta"]["mcp-durable/call-id"]
    for verdict in ("not_applied", "run_again"):
        refused = proxy.cli("resolve", lost, verdict, "--evidence", "no such charge", status=1)
        assert "being sent again" in refused["error"]["message"]
    gate.open()
    assert call_meta(pending.result())["effect"] == "applied"
    assert len(proxy.ledger.effects()) == 1


def test_a_worker_that_lost_its_lease_still_heeds_its_clients_cancel(proxy, database):
    proxy.store = database
    proxy.configure(hand_off_after="1h", tools={"bank/charge": {"approval": True}})
    outlast_grace(proxy)
    client = proxy.connect()
    pending = client.start("bank__charge", {"ref": "a"})
    eventually(lambda: records(proxy), interval=0.2)

    def unseated():
        query(database, "UPDATE workers SET lease_until = 0")
        return "left" in kinds(records(proxy)[0])

    eventually(unseated, interval=0.2)
    pending.cancel("the user stopped it")
    eventually(lambda: records(proxy)[0]["state"] == "cancelled", interval=0.2)
    assert not proxy.ledger.entries("received")
