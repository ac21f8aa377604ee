"""The chain that real workers leave."""

import hashlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from receipts import keys
from tests.evidence.kit import BACKGROUND, DOCS, JOB, TIMED_OUT, charge, exported, having, leave, pick
from tests.support.proxy import call_id, eventually


def key_ids(proxy):
    lines = (proxy.workspace / "receipts.jsonl").read_text().splitlines()
    return [json.loads(line)["signatures"][0]["keyid"] for line in lines]


def sealed_by_a_worker(proxy):
    eventually(lambda: proxy.cli("stats")["unsealed_events"] == 0, interval=0.3)


def test_a_call_receipt_says_what_happened_and_the_verifier_in_the_docs_accepts_it(proxy):
    bank = {**proxy.bank(), "env": {"BANK_TOKEN": "${TOKEN}"}}
    proxy.configure({"bank": bank}, tools={"bank/refund": {"approval": True}})
    proxy.env["TOKEN"] = "a-secret-value"
    client = proxy.connect()
    first, read = charge(client), call_id(client.call("bank__balance"))
    approved, denied = (call_id(client.call("bank__refund", {"ref": ref}, BACKGROUND)) for ref in "ab")
    proxy.cli("approve", approved)
    proxy.cli("deny", denied)
    approval = proxy.wait_for_state(approved, "completed")["approval"]
    receipts = exported(proxy)
    calls = {each["invocation_id"]: each for each in having(receipts, "call")}

    outcome = ("terminal_state", "effect", "tool_response_state", "truncated")
    assert pick(calls[first], *outcome, "effect_cursor") == ("completed", "applied", "result", False, 1)
    assert pick(calls[read], *outcome, "effect_cursor") == ("completed", "none", "result", False, 1)
    assert pick(calls[denied], *outcome, "effect_digest") == ("denied", "none", "never_sent", False, None)
    assert pick(calls[approved], "approval_ref", "approved_by", "effect_cursor") == (*pick(approval, "ref", "by"), 2)
    assert pick(calls[first], "workspace_trust", "task_isolation", "loop_budget") == ("named", "shared", None)
    assert calls[first]["credential_origin"] == ["env:TOKEN"]
    assert proxy.cli("replay", calls[first]["replay_ref"])["id"] == first
    bound = pick(calls[first], "server", "tool", "arguments_digest", "effect", "answer_digest")
    digest = hashlib.sha256(json.dumps(bound, separators=(",", ":")).encode()).hexdigest()
    assert calls[first]["effect_digest"] == f"sha256:{digest}"
    for id, verdict in ((approved, "approved"), (denied, "denied")):
        holds = having(receipts, "suspension", execution_id=id, pause_reason="approval")
        assert [each["terminal_verdict"] for each in holds] == [None, verdict]
    assert len(having(receipts, "suspension")) == 4, "a wait for a starting server is no suspension"

    (code,) = re.findall(r"```python\n(# verify\.py.*?)```", (DOCS / "receipts.md").read_text(), re.DOTALL)
    assert len(code.splitlines()) <= 20
    command = [sys.executable, "-c", code, "receipts.jsonl", "key.pem"]
    lines = (proxy.workspace / "receipts.jsonl").read_text().splitlines(keepends=True)
    for kept, status in ((lines, 0), (lines[1:], 1), (lines[:-1], 1), ([], 1)):
        (proxy.workspace / "receipts.jsonl").write_text("".join(kept))
        assert subprocess.run(command, cwd=proxy.workspace, capture_output=True).returncode == status


def test_a_kill_leaves_an_unknown_receipt_and_a_verdict_a_second_one(proxy):
    proxy.connect().start("bank__charge", {"ref": "a", "gate": proxy.gate().path})
    proxy.ledger.wait_for("effect")
    proxy.kill_all()
    receipts = exported(proxy)
    (lost,), (connection,) = having(receipts, "call"), having(receipts, "finalization")
    assert pick(lost, "terminal_state", "truncated", "tool_response_state") == ("unknown", True, "unanswered")
    assert pick(connection, "finalization_verdict", "truncated", "effect_cursor") == ("unknown_effects", True, 1)

    proxy.cli("resolve", lost["invocation_id"], "applied", "--evidence", "the statement")
    earlier, settled = having(exported(proxy), "call")
    assert earlier == lost
    assert (settled["effect"], settled["verdict"]["outcome"]) == ("applied", "applied")
    stats = proxy.cli("stats")
    assert (stats["interruptions"], stats["settlements"], stats["time_to_settle"]["count"]) == (1, 1, 1)


def test_an_envelopes_receipts_wait_for_the_calls_that_its_cancel_reached(proxy):
    proxy.configure(tools={"bank/start_job": {"job": JOB}})
    envelope = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*", "--max-calls", "5")
    id, client, meta = envelope["id"], proxy.connect(), {"mcp-durable/envelope": envelope["token"]}
    charge(client, "the parent's own")
    charged = charge(client, meta=meta)
    job = call_id(client.call("bank__start_job", {"gate": proxy.gate().path}, {**meta, **BACKGROUND}))
    proxy.wait_for_state(job, "held", pause_reason="job")
    for verb in ("pause", "resume", "cancel"):
        proxy.cli(verb, id)
    proxy.wait_for_state(job, "cancelled", terminal_ack="confirmed")
    receipts = exported(proxy)

    issued, ended = having(receipts, "delegation", envelope_id=id)
    granted = ("delegatee", "capability_scope", "cancellation_epoch", "effect_cursor")
    assert (pick(issued, *granted), issued["terminal_ack"]) == (("helper", ["bank/*"], 0, 0), None)
    assert pick(ended, *granted) == ("helper", ["bank/*"], 1, 2)
    (of_job,), (of_envelope,) = (having(receipts, "cancellation", subject=each) for each in (job, id))
    assert pick(of_job, "terminal_ack", "cancellation_epoch", "run_step") == ("confirmed", 1, 2)
    assert of_envelope["requested_at"] < of_envelope["absorbed_at"] == of_job["absorbed_at"]
    assert of_envelope["terminal_ack"] == ended["terminal_ack"] == "confirmed"
    paused, disposed = having(receipts, "scope", scope_id=id)
    assert pick(paused, "service_graph", "turn_cursor", "step_budget") == (["bank"], 2, {"max_calls": 5})
    assert (paused["disposal_verdict"], disposed["state"]) == ("retained", "cancelled")
    assert paused["runtime_state_digest"] != disposed["runtime_state_digest"]
    (call,) = having(receipts, "call", invocation_id=charged)
    assert call["loop_budget"] == {"envelope_id": id, "limits": {"max_calls": 5}, "calls": 1}
    assert [each["terminal_verdict"] for each in having(receipts, "suspension") if each["job_ref"]] == [
        None,
        "cancelled",
    ]


def test_a_connection_is_finalized_only_when_its_calls_have_ended(proxy):
    first, gate = proxy.connect(), proxy.gate()
    rejoined, abandoned = ({"ref": ref, "gate": gate.path} for ref in "ab")
    pending = [first.start("bank__charge", arguments) for arguments in (rejoined, abandoned)]
    proxy.ledger.wait_for("effect", 2)
    for each in pending:
        each.cancel(TIMED_OUT)
    first.close()
    second = proxy.connect(own_worker=True)
    retry = second.start("bank__charge", rejoined)
    eventually(lambda: proxy.cli("stats")["duplicates_prevented"], interval=0.2)
    assert not having(exported(proxy), "finalization")
    gate.open()
    retry.result()
    leave(proxy, second)
    made, joined = sorted(having(exported(proxy), "finalization"), key=lambda each: each["disconnected_at"])

    assert made["session_lineage"] == joined["session_lineage"] == [made["connection_id"], joined["connection_id"]]
    assert pick(made, "draft_commit", "finalization_verdict", "reconnect_state") == (1, "undelivered", "rejoined")
    assert pick(joined, "draft_commit", "finalization_verdict") == (0, "clean")
    assert len(made["worker_set"]) == 2


def test_a_surface_receipt_is_written_only_for_a_view_that_differs(proxy):
    for rules in ({}, {}, {"bank/refund": {"hide": True}}):
        proxy.configure(tools=rules)
        client = proxy.connect(name="an-editor")
        client.tools()
        leave(proxy, client)
    first, second = having(exported(proxy), "surface")

    assert pick(first, "client_surface", "server_identity") == ("an-editor", {"name": "bank", "version": "1.0.0"})
    assert second["capability_diff"] == {"added": [], "removed": ["bank__refund"], "changed": []}


def test_prune_takes_a_call_that_a_dead_worker_still_seemed_to_wait_for(proxy):
    proxy.configure(retention={"records": 0, "reads": 0, "writes": 0}, twin_window=0)
    client = proxy.connect(env={"MCP_DURABLE_CRASH_AT": "after_response"})
    charge(client)
    leave(proxy, client)
    assert proxy.cli("prune")["records_deleted"] == 1


def test_racing_workers_and_exports_make_one_chain_that_outlasts_pruning(proxy):
    proxy.configure(retention={"records": 0, "reads": 0, "writes": 0}, twin_window=0)
    clients = [proxy.connect() for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(lambda n: charge(clients[n % 3], str(n)), range(120)))
        exports = list(pool.map(lambda _: proxy.run("receipts", "export").stdout, range(3)))
    late = charge(clients[0], "not sealed yet")
    proxy.kill_all()
    proxy.cli("prune")
    assert proxy.calls() == []
    calls = having(exported(proxy), "call")

    assert sorted(each["invocation_id"] for each in calls) == sorted([*made, late])
    assert calls[-1]["effect_cursor"] == len(proxy.ledger.effects("charge")) == 121
    for earlier in exports:
        (proxy.workspace / "earlier").write_text(earlier)
        assert proxy.cli("receipts", "verify", "receipts.jsonl", "--key", "key.pem", "--head", "earlier")["ok"]


def test_a_rotation_reaches_a_running_worker_and_both_keys_are_needed(proxy):
    client = proxy.connect()
    charge(client)
    sealed_by_a_worker(proxy)
    (proxy.workspace / "old.pem").write_text(proxy.run("receipts", "key").stdout)
    new, old = proxy.cli("receipts", "rotate")["keys"]
    (proxy.workspace / "new.pem").write_text(new["pem"])
    charge(client, "b")
    sealed_by_a_worker(proxy)
    exported(proxy)

    assert key_ids(proxy)[-3:] == [old["id"], new["id"], new["id"]]
    assert (proxy.home / "receipts.key").stat().st_mode & 0o077 == 0
    proxy.cli("receipts", "verify", "receipts.jsonl", "--key", "old.pem", "--key", "new.pem")
    proxy.cli("receipts", "verify", "receipts.jsonl", "--key", "new.pem", status=1)


def test_a_supplied_key_that_is_missing_stops_no_call_and_loses_no_receipt(proxy):
    path = proxy.root / "supplied.pem"
    proxy.configure(receipts_key=str(path))
    client = proxy.connect()
    id = charge(client)
    eventually(lambda: "supplied.pem cannot be used" in client.stderr)
    assert proxy.cli("receipts", "export", status=2)["error"]["code"] == "bad_key"
    path.write_bytes(pem := keys.new_private_key())

    assert having(exported(proxy), "call", invocation_id=id)
    assert set(key_ids(proxy)) == {keys.Signer(pem).key_id}
    assert proxy.cli("receipts", "rotate", status=1)["error"]["code"] == "supplied_key"
    assert not (proxy.home / "receipts.key").exists()


def test_a_journal_with_no_calls_exports_a_head_that_verifies(proxy):
    assert [pick(each, "kind", "seq", "prev") for each in exported(proxy)] == [("head", 1, None)]


def test_replicas_with_homes_of_their_own_make_one_chain_and_send_everything_once(proxy, database, backend, receiver):
    proxy.store = database
    proxy.configure(telemetry={"endpoint": backend.url}, webhooks=[{"url": receiver.url, "secret": "shared"}])
    made = []
    clients = []
    for name in ("one", "two"):
        clients.append(proxy.connect(env={"MCP_DURABLE_HOME": proxy.root / name}))
        made += [charge(client, f"{name}-{n}-{ref}") for ref in range(5) for n, client in enumerate(clients)]
    backend.wait_for_spans(45), receiver.wait_for("call.ended", count=15)
    leave(proxy, *clients)

    assert sorted(each["invocation_id"] for each in having(exported(proxy), "call")) == sorted(made)
    assert key_ids(proxy)[-1] not in key_ids(proxy)[:-1], "the head is signed in a third home"
    assert sorted(span.call_id for span in backend.spans()) == sorted(3 * made)
    assert sorted(each["data"]["id"] for each in receiver.notices()) == sorted(made)
    assert proxy.cli("stats")["states"]["completed"] == 15
