"""The ways in which real clients give up: in silence, at a limit, by a signal, or with the answer unread."""

import json
import os
import select
import signal
import socket
import subprocess
import time

import pytest

from tests.durability.kit import (
    BACKGROUND,
    TIMED_OUT,
    first_call,
    pause_between_tries,
    timed_out,
    under_way,
    wait_for_events,
    words,
)
from tests.support.client import MODERN
from tests.support.proxy import COMMAND, call_id, call_meta, eventually
from tests.support.waiting import TIMEOUT

UNKNOWN = "unheard-of"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


@pytest.mark.parametrize("name", [UNKNOWN, "gemini-cli-mcp-client", "mcp"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_write_that_is_sent_again_in_silence_is_joined(proxy, name, transport):
    client = (proxy if transport == "stdio" else proxy.serve_http()).connect(name=name)
    first, arguments, gate = under_way(proxy, client)
    pause_between_tries()
    retry = client.start("bank__charge", arguments)
    wait_for_events(proxy, "joined", 2)
    gate.open()
    assert call_id(retry.result()) == call_id(first.result())
    assert "Calling again runs it anew" in words(retry.result())
    assert len(proxy.ledger.effects()) == 1
    client.call("bank__charge", arguments)
    assert len(proxy.ledger.effects()) == 2


def test_the_answer_to_a_request_that_was_sent_again_is_not_delivered(proxy):
    client = proxy.connect(name=UNKNOWN)
    first, arguments, gate = under_way(proxy, client)
    pause_between_tries()
    client.start("bank__charge", arguments).cancel(TIMED_OUT)
    wait_for_events(proxy, "left", 2)
    gate.open()
    first.wait()
    assert call_meta(client.call("bank__charge", arguments))["replayed"]
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize("why", ["its client reports leaving", "a write came between", "it is another connection"])
def test_an_overlapping_repeat_runs(proxy, why):
    client = proxy.connect(name="claude-code" if why == "its client reports leaving" else UNKNOWN)
    _, arguments, _ = under_way(proxy, client)
    if why == "a write came between":
        client.call("bank__refund")
    pause_between_tries()
    (proxy.connect() if why == "it is another connection" else client).start("bank__charge", arguments)
    assert len(proxy.ledger.wait_for("effect", 2, tool="charge")) == 2


@pytest.mark.parametrize("as_task", [{}, {"task": {}}], ids=["plain", "tasks"])
def test_equal_calls_that_are_sent_together_all_run(proxy, as_task):
    client = proxy.connect(name=UNKNOWN)
    params = {"name": "bank__charge", "arguments": {"gate": proxy.gate().path}, **as_task}
    requests = [{"jsonrpc": "2.0", "id": f"r{n}", "method": "tools/call", "params": params} for n in range(4)]
    client.write("".join(json.dumps(each) + "\n" for each in requests))
    assert len(proxy.ledger.wait_for("effect", 4)) == 4


@pytest.mark.parametrize("name", [UNKNOWN, "opencode"])
@pytest.mark.parametrize("reason", ["AbortError: The operation was aborted.", None])
def test_a_cancel_after_every_answer_takes_nothing_back(proxy, name, reason):
    client = proxy.connect(name=name)
    for _ in range(4):
        pending = client.start("bank__charge", {"ref": "a"})
        pending.wait()
        pending.cancel(reason)
    assert len(proxy.ledger.effects()) == 4


@pytest.mark.parametrize("name", [UNKNOWN, "codex-mcp-client"])
def test_a_declared_limit_brings_a_hand_off_that_the_same_call_collects(proxy, name):
    proxy.configure(replay_window="1ms")
    client = proxy.connect(name=name, args=["--client-timeout", "2s"])
    pending, arguments, gate = under_way(proxy, client)
    assert "call the same tool again with the same arguments" in words(pending.result())
    gate.open()
    first_call(proxy, "completed")
    result = client.call("bank__charge", arguments)
    assert (result["structuredContent"]["ref"], result.get("isError"), len(proxy.ledger.effects())) == ("a", None, 1)


def test_a_servers_progress_puts_off_the_hand_off_where_it_extends_the_clients_limit(proxy):
    working = {"sleep": 4, "progress": 16}
    clients = [proxy.connect(name=name, args=["--client-timeout", "3s"]) for name in ("opencode", UNKNOWN)]
    calls = [client.start("bank__charge", working, {"progressToken": 1}) for client in clients]
    stuck = clients[0].start("bank__refund", {"gate": proxy.gate().path}, {"progressToken": 2})
    assert [call_meta(each.result())["state"] for each in (*calls, stuck)] == ["completed", "running", "running"]


def test_an_answer_that_is_written_after_the_limit_is_not_delivered(proxy):
    proxy.configure(hand_off_after="off")
    client = proxy.connect(args=["--client-timeout", "1s"])
    late = client.call("bank__charge", arguments := {"ref": "a", "sleep": 1.1})
    assert call_id(client.call("bank__charge", arguments)) == call_id(late)
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_wordless_end_is_a_timeout_at_the_limit_and_a_cancel_before_it(proxy, transport):
    proxy.configure(hand_off_after="off")
    limit = ["--client-timeout", "4s"]
    client = proxy.connect(args=limit) if transport == "stdio" else proxy.serve_http(*limit).connect(MODERN)
    client.call("bank__balance")
    began = time.monotonic()
    at_limit, _, _ = under_way(proxy, client, ref="at the limit")
    time.sleep(began + 4.3 - time.monotonic())
    at_limit.cancel()
    early, _, _ = under_way(proxy, client, ref="early")
    early.cancel()

    assert [each["arguments"]["ref"] for each in proxy.ledger.wait_for("cancelled")] == ["early"]
    cancelled, going_on, _ = proxy.calls()
    assert (cancelled["state"], going_on["state"]) == ("cancelled", "running")
    [left] = [each["data"] for each in proxy.show(going_on["id"])["events"] if each["kind"] == "left"]
    assert "which is its client's limit, so it timed out" in left["reason"]


def test_a_stream_that_is_closed_at_no_usual_limit_cancels(proxy):
    pending, _, _ = under_way(proxy, proxy.serve_http().connect(MODERN, name="mcp"))
    time.sleep(2.4)
    pending.drop()
    assert proxy.ledger.wait_for("cancelled")[0]["tool"] == "charge"


def test_a_retry_that_overtakes_the_close_of_its_first_stream_does_not_run(proxy):
    client = proxy.serve_http().connect(MODERN)
    first, arguments, _ = under_way(proxy, client)
    pause_between_tries()
    retry = client.start("bank__charge", arguments)
    time.sleep(0.02)
    first.drop()
    assert "was not sent" in words(retry.result())
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize("name", [UNKNOWN, "claude-code"])
def test_the_tasks_extension_brings_no_hand_off_but_an_approval_does_in_words(proxy, name):
    proxy.configure(tools={"bank/refund": {"approval": True}})
    client = proxy.connect(MODERN, name=name, capabilities=TASKS)
    slow, held = client.start("bank__charge", {"ref": "a", "sleep": 6}), client.start("bank__refund")
    assert f"mcp-durable approve {call_id(held.result())}" in words(held.result())
    assert slow.result()["structuredContent"]["ref"] == "a"


def test_a_caller_that_is_told_to_ask_again_learns_of_a_denial(proxy):
    proxy.configure(hand_off_after="100ms", tools={"bank/charge": {"approval": True}})
    client = proxy.connect()
    held = call_id(client.call("bank__charge"))
    proxy.cli("deny", held, "--reason", "Too much")
    told, anew = client.call("bank__charge"), client.call("bank__charge")
    assert (call_id(told), "Too much" in words(told)) == (held, True)
    assert (call_id(anew) != held, call_meta(anew)["pause_reason"]) == (True, "approval")


def test_a_read_whose_retry_timed_out_too_is_tried_anew(proxy):
    client, arguments = proxy.connect(), {"gate": proxy.gate().path}
    for tries in (1, 2):
        pending = client.start("bank__balance", arguments)
        wait_for_events(proxy, "joined", tries)
        pending.cancel(TIMED_OUT)
    assert len(proxy.ledger.wait_for("received")) == 1
    client.start("bank__balance", arguments)
    assert len(proxy.ledger.wait_for("received", 2)) == 2


def interrupt_from_outside(client):
    """A terminal's SIGINT does not come from the client."""
    subprocess.run(["sh", "-c", f"kill -INT {client.process.pid}"], check=True)


@pytest.mark.parametrize("how", ["alone", "with the end of input", "in place"])
def test_sigint_cancels_what_its_connection_has_under_way(proxy, how):
    client = proxy.connect(name=UNKNOWN, env={"MCP_DURABLE_NO_DETACH": "1"} if how == "in place" else None)
    client.call("bank__charge", {"ref": "meant to outlast it", "gate": proxy.gate().path}, BACKGROUND)
    timed_out(proxy, client, ref="timed out")
    under_way(proxy, client, ref="awaited")
    if how == "with the end of input":  # the client dies of the same Ctrl-C, and the worker may notice that first
        client.kill(sig=signal.SIGSTOP)
        client.kill(sig=signal.SIGINT)
        client.close()
        eventually(lambda: proxy.cli("replay", proxy.calls()[0]["id"])["events"][-1]["kind"] == "left")
        client.kill(sig=signal.SIGCONT)
    else:
        client.kill(sig=signal.SIGINT)
    assert {each["arguments"]["ref"] for each in proxy.ledger.wait_for("cancelled", 2)} == {"timed out", "awaited"}
    assert [each["state"] for each in proxy.calls()[:2]] == ["cancelled"] * 2
    assert proxy.calls()[2]["cancel"] is None


@pytest.mark.parametrize("how", ["its own SIGINT", "a terminal's", "its own, and then a cancel"])
def test_a_client_that_ends_servers_by_sigint_cancels_only_for_ctrl_c(proxy, how):
    client = proxy.connect(name="claude-code")
    pending, _, gate = under_way(proxy, client)
    interrupt_from_outside(client) if how == "a terminal's" else client.kill(sig=signal.SIGINT)
    if how == "its own, and then a cancel":
        time.sleep(0.01)
        pending.cancel("AbortError: user-cancel")
    assert client.process.wait(TIMEOUT) == -signal.SIGINT
    if how == "its own SIGINT":
        assert client.stdout_closed.wait(TIMEOUT)
        gate.open()
    assert first_call(proxy, "completed" if how == "its own SIGINT" else "cancelled")


@pytest.mark.parametrize("pipes", ["pipe", "socket"])
@pytest.mark.parametrize("last_answer", ["read", "unread", "read after the end of input"])
def test_an_answer_that_its_client_died_without_reading_is_not_delivered(proxy, pipes, last_answer):
    proxy.configure()
    ours, theirs = os.pipe() if pipes == "pipe" else (each.detach() for each in socket.socketpair())
    place = {"env": proxy.env, "cwd": proxy.workspace}
    with subprocess.Popen([COMMAND, "serve"], stdin=subprocess.PIPE, stdout=theirs, bufsize=0, **place) as launcher:
        os.close(theirs)

        def ask(number, method, params):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            launcher.stdin.write(json.dumps(request).encode() + b"\n")
            assert select.select([ours], [], [], TIMEOUT)[0]

        ask(0, "initialize", {"protocolVersion": "2025-11-25"})
        for number, ref in enumerate(("earlier", "last"), 1):
            os.read(ours, 2**16)
            ask(number, "tools/call", {"name": "bank__charge", "arguments": {"ref": ref}})
        if last_answer == "read after the end of input":
            launcher.stdin.close()
            launcher.wait(TIMEOUT)
        if last_answer != "unread":
            os.read(ours, 2**16)
        os.close(ours)
    eventually(lambda: not proxy.processes())

    client = proxy.connect()
    replayed = [call_meta(client.call("bank__charge", {"ref": ref}))["replayed"] for ref in ("last", "earlier")]
    assert replayed == [last_answer == "unread", False]
    assert len(proxy.ledger.effects()) == 4 - sum(replayed)
