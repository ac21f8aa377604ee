"""A client stays connected while its worker is stopped or killed."""

import json
import subprocess
import threading

import pytest

from tests.sharing.kit import CHARGE, kill_worker, text_of, worker_processes, wrapped
from tests.support.client import MODERN, RpcError
from tests.support.proxy import COMMAND, call_id, call_meta, eventually

UPDATED = "notifications/resources/updated"
TERMS = {"uri": "bank://terms"}


def stop(proxy):
    assert "Editors stay connected" in proxy.run("stop").stdout
    eventually(lambda: not worker_processes(proxy))


def assert_clean(client):
    """Strict clients disconnect at a line that is no message, or at a second answer.

    The latest may come twice, if its worker was killed in the moment after writing it.
    """
    answered = [each["id"] for each in client.messages if "method" not in each and each["id"] != "latest"]
    assert (client.noise, len(answered)) == ([], len(set(answered)))


@pytest.mark.parametrize("end_worker", [stop, kill_worker])
def test_the_session_goes_on_as_it_was(proxy, end_worker):
    client = wrapped(proxy, capabilities={"elicitation": {}})
    client.send("logging/setLevel", {"level": "error"}).result()
    for uri in ("bank://terms", "bank://rates"):
        client.send("resources/subscribe", {"uri": uri}).result()
    client.send("resources/unsubscribe", {"uri": "bank://rates"}).result()
    client.send("ping", id="latest").result()
    end_worker(proxy)

    assert client.call("charge", CHARGE)["structuredContent"]["charged"] == 5
    before, after = proxy.ledger.entries("initialize")
    assert before["params"] == after["params"]
    told = proxy.ledger.wait_for("message", pid=after["pid"], method="resources/subscribe")
    assert [each["params"] for each in told] == [TERMS]
    proxy.ledger.wait_for("message", pid=after["pid"], method="logging/setLevel", params={"level": "error"})
    client.call("notify", {"method": UPDATED, "params": TERMS})
    client.wait_for_notification(UPDATED)
    assert_clean(client)


def test_after_stop_nothing_runs_until_a_client_speaks_and_a_modern_one_still_listens(proxy):
    speaking, leaving = (wrapped(proxy, "--era", "modern", revision=MODERN) for _ in range(2))
    listening = speaking.send("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["bank://terms"]}})
    speaking.wait_for_notification("notifications/subscriptions/acknowledged")
    stop(proxy)
    leaving.close()
    assert leaving.process.wait(10) == 0
    assert [each.pid for each in proxy.processes()] == [speaking.process.pid]

    speaking.call("balance")
    speaking.wait_for_notification("notifications/subscriptions/acknowledged", 2)
    speaking.call("notify", {"method": UPDATED, "params": TERMS})
    speaking.wait_for_notification(UPDATED)
    assert not listening.done


def test_calls_in_flight_at_a_kill_end_as_the_guarantees_say(proxy):
    proxy.configure({}, tools={"bank/refund": {"approval": True}}, hand_off_after="1h")
    client, gate = wrapped(proxy), proxy.gate()
    write = client.start("charge", {**CHARGE, "gate": gate.path})
    read = client.start("echo", {"text": "x", "gate": gate.path})
    held = client.start("refund", {"ref": "a"})
    proxy.ledger.wait_for("effect")
    proxy.ledger.wait_for("received", tool="echo")
    (waiting,) = eventually(lambda: proxy.calls("--state", "held"))
    kill_worker(proxy)

    assert call_meta(write.result())["state"] == "unknown"
    assert "its outcome is unknown" in text_of(write.result())
    gate.open()
    assert read.result()["structuredContent"]["text"] == "x"
    proxy.cli("approve", waiting["id"])
    assert (call_id(held.result()), held.result()["structuredContent"]["refunded"]) == (waiting["id"], True)
    assert [each["tool"] for each in proxy.ledger.effects()] == ["charge", "refund"]
    assert_clean(client)


@pytest.mark.parametrize(
    ("point", "state", "effects"),
    [("before_checkpoint", "completed", 1), ("after_checkpoint", "unknown", 0), ("after_outcome", "completed", 1)],
)
def test_the_very_request_is_answered_even_where_retries_are_not_recognised(proxy, point, state, effects):
    proxy.configure({}, tools={"bank/charge": {"dedupe": "off"}})
    client = wrapped(proxy, env={"MCP_DURABLE_CRASH_WORKER_AT": point})
    assert call_meta(client.call("charge", CHARGE))["state"] == state
    assert (len(proxy.ledger.effects()), len(proxy.calls())) == (effects, 1)
    proxy.ledger.wait_for("initialize", 2)


def test_a_request_that_comes_while_the_worker_stops_is_left_to_the_next(proxy):
    client, gate = wrapped(proxy), proxy.gate()
    slow = client.start("charge", {**CHARGE, "gate": gate.path})
    proxy.ledger.wait_for("effect")
    proxy.cli("stop", "--wait", "0")
    eventually(lambda: proxy.cli("status")["workers"][0]["draining"])
    later, withdrawn = client.start("charge", {"ref": "b"}), client.start("charge", {"ref": "c"})
    withdrawn.cancel("AbortError: This operation was aborted")
    client.send("ping").result()
    assert len(proxy.ledger.effects()) == 1
    gate.open()

    assert [call_meta(each.result())["state"] for each in (slow, later)] == ["completed"] * 2
    client.call("balance")
    first, second = proxy.ledger.effects()
    assert (second["arguments"], first["pid"] != second["pid"]) == ({"ref": "b"}, True)


def test_a_call_that_was_cancelled_while_its_server_started_is_not_sent_by_the_next_worker(proxy):
    gate = proxy.gate()
    waits = f'while [ ! -e {gate.path} ]; do sleep 0.05; done; exec "$@"'
    proxy.configure({"bank": {"command": "sh", "args": ["-c", waits, "sh", *proxy.bank_command()]}})
    client = proxy.connect()
    client.start("bank__charge", CHARGE).cancel("AbortError: This operation was aborted")
    client.send("ping").result()
    kill_worker(proxy)
    gate.open()
    client.call("bank__refund", {"ref": "b"})
    assert [each["tool"] for each in proxy.ledger.effects()] == ["refund"]


def test_half_a_request_is_not_lost(proxy):
    client = wrapped(proxy)
    request = {"jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": {"name": "echo", "arguments": {}}}
    request["params"]["arguments"]["text"] = text = "0123456789" * 50_000
    line = json.dumps(request) + "\n"
    client.write(line[:300_000])  # more than a pipe holds, so the worker has read most of it
    kill_worker(proxy)
    client.write(line[300_000:])
    (answer,) = eventually(lambda: [each for each in client.messages if each.get("id") == "x"])
    assert answer["result"]["structuredContent"]["text"] == text


def test_half_an_answer_spoils_no_whole_one(proxy):
    proxy.configure()
    place = {"env": proxy.env, "cwd": proxy.workspace}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "slow", "version": "1"}}
    with subprocess.Popen([COMMAND, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **place) as launcher:
        for number, (method, params) in enumerate(
            [("initialize", hello), ("tools/call", {"name": "bank__big", "arguments": {"bytes": 1_000_000}})]
        ):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            launcher.stdin.write(json.dumps(request).encode() + b"\n")
            launcher.stdin.flush()
            launcher.stdout.read(100_000) if number else launcher.stdout.readline()
        kill_worker(proxy)
        assert not launcher.stdout.readline().endswith(b"}\n")
        assert len(text_of(json.loads(launcher.stdout.readline())["result"])) == 1_000_000


def test_a_reply_to_a_dead_workers_question_approves_nothing(proxy):
    proxy.configure({}, tools={"bank/charge": {"approval": {"elicit": True}}})
    never = threading.Event()
    client = wrapped(proxy, capabilities={"elicitation": {}}, handlers={"elicitation/create": lambda _: never.wait(60)})
    charge = client.start("charge", CHARGE)
    (old,) = eventually(lambda: list(client.questions))
    kill_worker(proxy)
    assert client.wait_for_notification("notifications/cancelled")["params"]["requestId"] == old["id"]
    (new,) = eventually(lambda: client.questions[1:])

    for question, action in ((old, "accept"), (new, "decline")):
        reply = {"action": action, "content": {"approve": True}}
        client.write(json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": reply}) + "\n")
    assert (call_meta(charge.result())["state"], proxy.ledger.effects()) == ("denied", [])


def test_a_request_that_three_workers_died_with_is_given_up(proxy):
    client, gate = wrapped(proxy), proxy.gate()
    read = client.start("echo", {"gate": gate.path})
    for deaths in range(3):
        proxy.ledger.wait_for("received", deaths + 1)
        kill_worker(proxy)
    with pytest.raises(RpcError, match="ended 3 times"):
        read.result()
    assert client.call("charge", CHARGE)["structuredContent"]["charged"] == 5


def test_a_client_outlasts_many_workers_in_quick_succession(proxy):
    client = wrapped(proxy)
    for _ in range(11):
        kill_worker(proxy)
        assert client.send("ping").result() == {}


def test_a_launcher_gives_up_where_no_worker_can_start(proxy):
    (broken := proxy.root / "broken").mkdir()
    (broken / "sitecustomize.py").write_text("import os, sys\nif 'mcp_durable.worker' in sys.orig_argv: os._exit(1)")
    done = proxy.run("serve", env={"PYTHONPATH": broken})
    assert (done.returncode, "One worker after another has ended" in done.stderr) == (2, True)
