"""A request may land on any replica."""

import base64
import json
from collections import Counter
from pathlib import Path

from receipts.keys import new_private_key
from tests.replicas.team import BACKGROUND, keyed
from tests.support.collector import Collector
from tests.support.postgres import query
from tests.support.protocol import MODERN
from tests.support.proxy import call_id, call_meta, eventually

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


def test_three_replicas_race_on_the_same_keys(team):
    replicas = team.start(3)
    keys = [f"order-{number}" for number in range(25)]
    racing = {
        key: [each.client.start("bank__charge", {"ref": key, "amount": 5}, keyed(key)) for each in replicas * 2]
        for key in keys
    }
    for key, requests in racing.items():
        results = [request.result() for request in requests]
        assert [result.get("structuredContent") for result in results] == [{"ref": key, "charged": 5}] * 6
        assert len({call_id(result) for result in results}) == 1
    assert Counter(effect["arguments"]["ref"] for effect in team.ledger.effects("charge")) == dict.fromkeys(keys, 1)


def test_a_budget_is_shared_and_a_cancelled_token_is_dead_everywhere(team):
    replicas = team.start(2)
    envelope = team.proxy.cli("delegate", "--to", "bot", "--scope", "bank/*", "--max-calls", "7")
    clients = [each.connect(MODERN, headers={"authorization": f"Bearer {envelope['token']}"}) for each in replicas]
    requests = [client.start("bank__charge", {"ref": str(n)}) for n, client in enumerate(clients * 10)]
    assert Counter(call_meta(each.result())["state"] for each in requests) == {"completed": 7, "denied": 13}
    assert len(team.ledger.effects("charge")) == 7
    team.proxy.cli("cancel", envelope["id"])
    assert [client.write("{}").status for client in clients] == [401, 401]


def test_a_call_begun_on_one_is_cancelled_from_another_and_its_neighbour_is_spared(team):
    first, second = team.start(2)
    gate = team.proxy.gate()
    slow = {"gate": gate.path, "effect_at": "end"}
    doomed, spared = (first.client.call("bank__charge", {"ref": ref, **slow}, BACKGROUND) for ref in "ab")
    team.ledger.wait_for("received", 2)
    assert not second.client.call("durable_cancel", {"id": call_id(doomed)}).get("isError")
    team.ledger.wait_for("cancelled", arguments={"ref": "a"})
    waiting = second.client.start("durable_wait", {"call_id": call_id(spared), "seconds": 25})
    gate.open()
    assert waiting.result()["structuredContent"]["ref"] == "b"
    assert team.proxy.show(call_id(doomed))["state"] == "cancelled"
    assert [effect["arguments"]["ref"] for effect in team.ledger.effects("charge")] == ["b"]


def test_a_task_is_polled_and_cancelled_on_another(team):
    first, second = (replica.connect(MODERN, capabilities=TASKS) for replica in team.start(2))
    gates = team.proxy.gate(), team.proxy.gate()
    kept, dropped = (
        {"taskId": first.call("bank__charge", {"ref": ref, "gate": gate.path}, BACKGROUND)["taskId"]}
        for ref, gate in zip("ab", gates, strict=True)
    )
    team.ledger.wait_for("received", 2)

    def task(which):
        return second.send("tasks/get", which).result()

    assert task(kept)["status"] == "working"
    second.send("tasks/cancel", dropped).result()
    team.ledger.wait_for("cancelled", arguments={"ref": "b"})
    gates[0].open()
    eventually(lambda: task(kept)["status"] == "completed")
    assert (task(kept)["result"]["structuredContent"]["ref"], task(dropped)["status"]) == ("a", "cancelled")


def test_a_question_asked_through_one_is_answered_through_another(team):
    replicas = team.start(2)
    first, second = (replica.connect(MODERN, capabilities={"elicitation": {"form": {}}}) for replica in replicas)
    arguments = {"method": "elicitation/create", "params": {"message": "Name?", "requestedSchema": NAME_FORM}}
    asked = first.call("bank__ask", arguments)
    reply = {"action": "accept", "content": {"name": "Ada"}}
    continuation = {
        "inputResponses": dict.fromkeys(asked["inputRequests"], reply),
        "requestState": asked["requestState"],
    }
    assert second.call("bank__ask", arguments, **continuation)["structuredContent"] == {"replies": [reply]}
    assert len(team.ledger.effects("ask")) == 1


def test_a_held_call_outlives_its_replica_and_runs_once_when_approved(team):
    first, *others = team.start(3, tools={"bank/charge": {"approval": True}})
    held = first.client.call("bank__charge", {"ref": "a", "amount": 500}, BACKGROUND)
    assert call_meta(held)["pause_reason"] == "approval"
    first.process.kill()
    waits = [each.client.start("durable_wait", {"call_id": call_id(held), "seconds": 50}) for each in others]
    team.proxy.cli("approve", call_id(held))
    assert [wait.result(60)["structuredContent"]["charged"] for wait in waits] == [500, 500]
    assert len(team.ledger.effects("charge")) == 1


def test_a_retry_on_another_replica_joins_the_call_whose_client_timed_out(team):
    first, second = (replica.connect() for replica in team.start(2))
    gate = team.proxy.gate()
    arguments = {"ref": "a", "gate": gate.path}
    pending = first.start("bank__charge", arguments)
    team.ledger.wait_for("effect")
    pending.cancel("Request timed out")
    retry = second.start("bank__charge", arguments)
    record = team.only_call()
    eventually(lambda: json.dumps(team.proxy.show(record["id"])["events"]).count('"joined"') == 2)
    gate.open()
    assert call_id(retry.result()) == record["id"]
    assert len(team.ledger.effects("charge")) == 1


def verified_receipts(proxy, key):
    """The payloads of an export, once it has verified."""
    export, public = proxy.root / "export.jsonl", proxy.root / "public.pem"
    export.write_text(proxy.run("receipts", "export").stdout)
    public.write_text(key)
    assert proxy.cli("receipts", "verify", export, "--key", public)["ok"]
    return [json.loads(base64.b64decode(json.loads(line)["payload"])) for line in export.read_text().splitlines()]


def test_replicas_make_one_receipt_chain_and_export_each_span_once(team, proxy):
    (key := proxy.root / "receipts.pem").write_bytes(new_private_key())
    with Collector() as backend:
        replicas = team.start(3, receipts_key=str(key), telemetry={"endpoint": backend.url})
        public = proxy.run("receipts", "key").stdout
        requests = [each.client.start("bank__charge", {"ref": str(n)}) for n, each in enumerate(replicas * 15)]
        ids = sorted(call_id(request.result()) for request in requests)
        backend.wait_for_spans(3 * len(ids))
        for replica in replicas:
            replica.process.terminate()
        assert [replica.process.wait(30) for replica in replicas] == [0, 0, 0]
        assert sorted(span.call_id for span in backend.spans("execute_tool")) == ids
        assert set(Counter(span.id for span in backend.spans()).values()) == {1}
    assert sorted(each["invocation_id"] for each in verified_receipts(proxy, public) if each["kind"] == "call") == ids


def test_a_journal_written_on_sqlite_goes_on_after_migrate(team, proxy):
    database, proxy.store = proxy.store, None
    bank, rules = {"bank": proxy.bank(transport="http")}, {"bank/refund": {"approval": True}}
    proxy.configure(bank, tools=rules)
    alone = proxy.serve_http()
    client = alone.connect(MODERN)
    charged = client.call("bank__charge", {"ref": "a", "amount": 5}, keyed("order-1"))
    held = client.call("bank__refund", {"ref": "a"}, BACKGROUND)
    assert proxy.cli("migrate", "--to", database, status=1)["error"]["code"] == "workers_alive"
    alone.process.terminate()
    alone.process.wait(30)
    public = proxy.run("receipts", "key").stdout
    *chain, _ = verified_receipts(proxy, public)
    before = proxy.show(call_id(charged))

    key = str(proxy.home / "receipts.key")
    proxy.configure(bank, tools=rules, store=database, receipts_key=key)
    moved = proxy.cli("migrate")
    assert (moved["rows"]["calls"], list(moved["left_behind"])) == (2, [key])
    assert proxy.show(call_id(charged)) == before
    client = team.add().client
    assert call_id(client.call("bank__charge", {"ref": "a", "amount": 5}, keyed("order-1"))) == call_id(charged)
    proxy.cli("approve", call_id(held))
    assert client.call("durable_wait", {"call_id": call_id(held)})["structuredContent"]["refunded"]
    assert [effect["tool"] for effect in team.ledger.effects()] == ["charge", "refund"]
    continued = verified_receipts(proxy, public)
    assert continued[: len(chain)] == chain
    assert [each["invocation_id"] for each in continued if each["kind"] == "call"] == [call_id(charged), call_id(held)]


def test_the_example_catalog_serves_with_its_store_and_demands_a_token(proxy, database):
    example = json.loads((Path(__file__).parents[2] / "config/team.example.json").read_text())
    example["mcpServers"]["bank"]["url"] = proxy.bank(transport="http")["url"]
    (key := proxy.root / "receipts.pem").write_bytes(new_private_key())
    proxy.configure(example["mcpServers"], **example["durable"] | {"receipts_key": str(key)})
    proxy.env |= {"STORE_URL": database, "BANK_TOKEN": "bank-secret"}
    replica = proxy.serve_http()
    assert replica.connect(MODERN, handshake=False).write("{}").status == 401
    token = proxy.cli("delegate", "--to", "bot", "--scope", "bank/*")["token"]
    client = replica.connect(MODERN, headers={"authorization": f"Bearer {token}", "host": "mcp.example.com"})
    assert client.call("bank__charge", {"ref": "a", "amount": 5})["structuredContent"]["charged"] == 5
    assert query(database, "SELECT state FROM calls") == [("completed",)]
