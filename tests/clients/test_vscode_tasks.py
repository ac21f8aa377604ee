"""The replay of VS Code where the upstream itself offers tasks, so that its calls are tasks through the proxy too."""

import json
import time

import pytest

from tests.clients.replayed import VSCode
from tests.clients.replayed.renamed import RenamedVSCode
from tests.support.bank_tools import TOOLS
from tests.support.proxy import eventually

CHARGE = {"ref": "a", "amount": 5}
QUESTION = {"message": "Which account?", "requestedSchema": {"type": "object", "properties": {}}}


@pytest.fixture(params=[VSCode, RenamedVSCode])
def editor(request, proxy):
    """Started, with `reply` and `ask` offered as tasks beside the bank's own `task_charge`."""
    offered = proxy.root / "tools.json"
    definitions = (TOOLS[name][0] for name in ("reply", "ask"))
    offered.write_text(json.dumps([{**each, "execution": {"taskSupport": "optional"}} for each in definitions]))
    held = {"approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}}}
    proxy.configure({}, tools={"bank/task_charge": held})

    editor = request.param(proxy, proxied=True)
    editor.bank_flags = ("--tasks", "--tools", offered)
    editor.use()
    proxy.clients.append(editor.connection)
    return editor


def call(editor, tool, arguments):
    assert editor.makes_a_task(tool)
    editor.send(tool, arguments)
    return editor.read()


def test_only_what_the_upstream_offers_as_a_task_becomes_one(editor):
    assert {name for name in editor.tools if editor.makes_a_task(name)} == {"task_charge", "reply", "ask"}


def test_deliberate_repeats_all_run(proxy, editor):
    shown = [call(editor, "task_charge", CHARGE) for _ in range(3)]

    assert [json.loads(text) for text in shown] == [{"ref": "a", "charged": 5}] * 3
    assert len(proxy.ledger.effects("task_charge")) == 3


def test_the_words_of_every_kind_of_error_reach_the_model(proxy, editor):
    result = {"content": [{"type": "text", "text": "The card has expired."}], "isError": True}
    error = {"code": -32000, "message": "The bank is closed."}
    gate = proxy.gate()
    gate.fail()

    assert "The card has expired." in call(editor, "reply", {"result": result})
    assert "The bank is closed." in call(editor, "reply", {"error": error})
    assert "The charge was declined" in call(editor, "task_charge", {**CHARGE, "gate": gate.path})


def test_a_question_is_asked_though_only_polls_come(editor):
    editor.connection.handlers["elicitation/create"] = lambda params: {"action": "decline"}

    shown = call(editor, "ask", {"method": "elicitation/create", "params": QUESTION})

    assert json.loads(shown)["replies"][0]["action"] == "decline"


def test_a_retry_after_a_silent_stop_joins_the_task(proxy, editor):
    gate = proxy.gate()
    arguments = {**CHARGE, "gate": gate.path}
    editor.send("task_charge", arguments)
    proxy.ledger.wait_for("effect")
    editor.pending.wait()
    editor.stop()
    time.sleep(1.2)  # equal calls that come together are meant to run

    editor.send("task_charge", arguments)
    editor.pending.wait()
    gate.open()

    assert json.loads(editor.read())["charged"] == 5
    assert len(proxy.ledger.effects("task_charge")) == 1


def test_a_retry_after_a_restart_gets_the_tasks_answer(proxy, editor):
    gate = proxy.gate()
    arguments = {**CHARGE, "gate": gate.path}
    editor.send("task_charge", arguments)
    proxy.ledger.wait_for("effect")
    editor.pending.wait()
    editor.release()
    gate.open()

    editor.use()
    proxy.clients.append(editor.connection)

    assert json.loads(call(editor, "task_charge", arguments))["charged"] == 5
    assert len(proxy.ledger.effects("task_charge")) == 1


def test_a_hold_says_what_it_waits_for(proxy, editor):
    editor.send("task_charge", {"ref": "a", "amount": 500})
    [held] = eventually(lambda: proxy.calls("--state", "held"))

    eventually(lambda: any("approv" in status for status in editor.statuses()), message=editor.statuses)
    assert not proxy.ledger.effects()

    proxy.cli("approve", held["id"])
    assert json.loads(editor.read())["charged"] == 500
    assert len(proxy.ledger.effects("task_charge")) == 1
