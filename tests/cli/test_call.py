import json
import signal

from tests.support.proxy import COMMAND, eventually

CHARGE = {"ref": "a", "amount": 5}


def _charge(**more):
    return json.dumps(CHARGE | more)


def test_a_key_gets_its_answer_again_and_a_deliberate_repeat_runs(proxy):
    proxy.configure()
    first = proxy.run("call", "bank__charge", _charge(progress=2, sleep=0.05), "--key", "k")
    assert (first.returncode, json.loads(first.stdout)["charged"]) == (0, 5)
    assert "1 of 2" in first.stderr

    again = proxy.cli("call", "bank/charge", "-", "--key", "k", input=_charge(progress=2, sleep=0.05))
    assert (again["state"], again["replayed"], again["result"]["structuredContent"]["charged"]) == (
        "completed",
        True,
        5,
    )
    assert proxy.cli("call", "bank__charge", _charge(), "--key", "k", status=1)["error"]["code"] == "key_conflict"
    assert len(proxy.ledger.effects("charge")) == 1

    for _ in range(2):
        assert not proxy.cli("call", "charge", _charge())["replayed"]
    assert len(proxy.ledger.effects("charge")) == 3


def test_the_exit_status_says_how_it_came_out(proxy):
    proxy.configure(tools={"bank/refund": {"approval": True}, "bank/set_limit": {"deny": True}})
    failing = json.dumps({"result": {"content": [{"type": "text", "text": "no\x1b[2J"}], "isError": True}})
    failed = proxy.run("call", "bank__reply", failing)
    assert (failed.returncode, failed.stdout) == (1, "no\x1b[2J\n")
    assert proxy.cli("call", "bank__set_limit", '{"limit": 1}', status=1)["state"] == "denied"
    assert "Did you mean bank__charge?" in proxy.cli("call", "bank/chrage", status=2)["error"]["message"]
    for wrong in ("{ref: a}", "[1]", '{"amount": NaN}'):
        assert proxy.cli("call", "bank__charge", wrong, status=2)["error"]["code"] == "usage"

    for _ in range(2):
        lost = proxy.cli("call", "bank__charge", _charge(fault="exit_after"), status=3)
        assert f"mcp-durable resolve {lost['id']}" in lost["message"]
    assert len(proxy.ledger.effects("charge")) == 1

    held = proxy.cli("call", "bank__refund", '{"ref": "a"}', status=4)
    assert f"mcp-durable approve {held['id']}" in held["message"]
    proxy.cli("approve", held["id"])
    assert proxy.cli("call", "bank__refund", '{"ref": "a"}', "--wait", "30s")["id"] == held["id"]
    assert len(proxy.ledger.effects("refund")) == 1


def test_a_killed_command_that_is_run_again_joins_its_call_and_ctrl_c_cancels(proxy):
    proxy.configure()
    gate = proxy.gate()
    killed, _ = proxy.spawn([COMMAND, "call", "bank__charge", _charge(gate=gate.path)])
    proxy.ledger.wait_for("effect")
    killed.kill()
    eventually(lambda: all(each["draining"] for each in proxy.workspaces()))
    assert proxy.cli("call", "bank__charge", _charge(gate=gate.path), "--wait", "0", status=4)["state"] == "running"
    gate.open()
    assert proxy.cli("call", "bank__charge", _charge(gate=gate.path))["replayed"]
    assert len(proxy.ledger.effects("charge")) == 1

    stopped, output = proxy.spawn([COMMAND, "call", "bank__charge", _charge(gate=proxy.gate().path)])
    eventually(lambda: len(proxy.ledger.effects("charge")) == 2)
    stopped.send_signal(signal.SIGINT)
    assert stopped.wait(20) == 130
    assert "is cancelled, and its effect is unknown" in output.read_text()
    proxy.ledger.wait_for("cancelled")
