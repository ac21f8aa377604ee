"""Hand-offs, the control tools, and tasks in both protocols."""

import json
import subprocess
import threading

import pytest

from tests.durability.kit import BACKGROUND, first_call, wait_for_events, words
from tests.support import tools
from tests.support.client import MODERN
from tests.support.proxy import COMMAND, call_id, call_meta, eventually

LEGACY = "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


def test_a_hand_off_is_collected_with_durable_wait(proxy):
    proxy.configure(hand_off_after="200ms")
    gate, client = proxy.gate(), proxy.connect()
    ours = [tool for tool in client.tools() if tool["name"].startswith("durable_")]
    assert (len(ours), len(json.dumps(ours)) < 2000) == (4, True)

    handed = client.call("bank__charge", arguments := {"ref": "a", "gate": gate.path})
    wait = {"call_id": call_id(handed)}
    assert (handed["isError"], call_meta(handed)["state"]) == (True, "running")
    assert f'durable_wait with call_id "{call_id(handed)}"' in words(handed)
    assert call_id(client.call("bank__charge", arguments)) == call_id(handed)
    assert call_meta(client.call("durable_wait", {**wait, "seconds": 0.1}))["state"] == "running"
    listed = client.call("durable_calls", {"state": "running"})["structuredContent"]["calls"]
    assert [(each["id"], each["arguments"]) for each in listed] == [(call_id(handed), arguments)]

    waiting = proxy.connect().start("durable_wait", {**wait, "seconds": 30})
    gate.open()
    result = waiting.result()
    assert (result["structuredContent"]["ref"], "ended at" in words(result)) == ("a", True)
    assert len(proxy.ledger.effects()) == 1
    for bad in ({}, {"call_id": "c_0"}, {**wait, "seconds": -1}, {"call_id": "\0\ud800"}):
        assert client.call("durable_wait", bad)["isError"]


@pytest.mark.parametrize("by", ["durable_cancel", "cancelling the wait"])
def test_a_background_call_is_cancelled(proxy, by):
    client = proxy.connect()
    started = call_id(client.call("bank__charge", {"gate": proxy.gate().path}, BACKGROUND))
    proxy.ledger.wait_for("effect")
    if by == "durable_cancel":
        assert call_meta(client.call("durable_cancel", {"id": started}))["state"] == "cancelled"
    else:
        client.start("durable_wait", {"call_id": started}).cancel("user")
    proxy.ledger.wait_for("cancelled")
    assert proxy.show(started)["state"] == "cancelled"


def test_a_heartbeat_keeps_progress_rising(proxy):
    gate, client = proxy.gate(), proxy.connect()
    pending = client.start("bank__charge", {"gate": gate.path, "progress": 2}, {"progressToken": 7})
    client.wait_for_notification("notifications/progress", 3)
    gate.open()
    pending.wait()
    values = [each["params"]["progress"] for each in client.notifications]
    assert values[:2] == [1, 2]
    assert values == sorted(set(values))


@pytest.mark.parametrize(
    ("name", "all_of_them"), [("Visual Studio Code", False), ("unheard-of", False), ("inspector-cli", True)]
)
def test_tasks_are_offered_where_the_upstream_does_or_the_client_will_not_force_them(proxy, name, all_of_them):
    proxy.configure({"bank": proxy.bank("--tasks")})
    listed = [tool for tool in proxy.connect(name=name).tools() if tool["name"].startswith("bank__")]
    offered = {tool["name"] for tool in listed if tool.get("execution") == {"taskSupport": "optional"}}
    assert offered == ({tool["name"] for tool in listed} if all_of_them else {"bank__task_charge"})


def test_an_error_that_a_poll_has_told_is_delivered(proxy):
    client, arguments = proxy.connect(), {"error": {"code": 7, "message": "Declined"}}
    for _ in range(2):
        task = client.call("bank__reply", arguments, task={})["task"]
        assert task_in(client, task["taskId"], "failed")["statusMessage"] == "Declined"
    assert len(proxy.ledger.effects()) == 2


def test_a_failed_task_never_tells_of_a_write_that_took_effect(proxy):
    client, arguments = proxy.connect(), {"fault": "exit_after", "fault_times": 1}
    lost = client.call("bank__charge", arguments, task={})["task"]["taskId"]
    assert "outcome is unknown" in task_in(client, lost, "failed")["statusMessage"]
    proxy.cli("resolve", lost, "applied", "--evidence", "The statement has it.")
    assert "it took effect" in task_in(client, lost, "failed")["statusMessage"]
    assert "already done" in client.start("bank__charge", arguments, task={}).wait()["error"]["message"]
    assert len(proxy.ledger.effects()) == 1


def test_a_2025_task_outlives_its_client_and_is_served_by_any_worker(proxy):
    gate, client = proxy.gate(), proxy.connect()
    task = client.call("bank__charge", {"ref": "a", "gate": gate.path}, task={"ttl": 60000})["task"]
    named = {"taskId": task["taskId"]}
    assert task["status"] == "working"
    client.kill("tree")

    other = proxy.connect()
    assert [each["taskId"] for each in other.listing("tasks/list", "tasks")] == [task["taskId"]]
    blocked = other.send("tasks/result", named)
    gate.open()
    result = blocked.result()
    assert (result["structuredContent"]["ref"], result["_meta"]["io.modelcontextprotocol/related-task"]) == ("a", named)
    assert other.send("tasks/get", named).result()["status"] == "completed"
    assert other.request("tasks/cancel", named)["error"]["code"] == -32602
    assert other.request("tasks/get", {"taskId": "c_0"})["error"]["code"] == -32602

    failing = other.call("bank__reply", {"result": {"content": [], "isError": True}}, task={})["task"]["taskId"]
    assert other.send("tasks/result", {"taskId": failing}).result()["isError"]
    assert other.send("tasks/get", {"taskId": failing}).result()["status"] == "failed"
    doomed = other.call("bank__charge", {"gate": proxy.gate().path}, task={})["task"]["taskId"]
    assert other.send("tasks/cancel", {"taskId": doomed}).result()["status"] == "cancelled"


def task_in(client, task_id, status):
    def reached():
        task = client.send("tasks/get", {"taskId": task_id}).result()
        return task["status"] == status and task

    return eventually(reached)


def test_an_extension_task_takes_input_and_keeps_its_terminal_status(proxy):
    proxy.configure(hand_off_after="100ms")
    client = proxy.connect(MODERN, capabilities={**TASKS, "elicitation": {}})
    question = {"method": "elicitation/create", "params": {"message": "Sure?"}}
    asking = client.call("bank__ask", {**question, "times": 2}, BACKGROUND)
    assert (asking["resultType"], asking["taskId"]) == ("task", call_id(asking))
    keys = []
    while len(keys) < 2:
        ((key, request),) = task_in(client, asking["taskId"], "input_required")["inputRequests"].items()
        assert (request, key in keys) == (question, False)
        keys.append(key)
        client.send(
            "tasks/update", {"taskId": asking["taskId"], "inputResponses": {key: {"action": "accept"}}}
        ).result()
    assert len(task_in(client, asking["taskId"], "completed")["result"]["structuredContent"]["replies"]) == 2

    gate = proxy.gate()
    lost = client.call("bank__charge", {"gate": gate.path})["taskId"]
    proxy.ledger.wait_for("effect", tool="charge")
    proxy.kill_all()
    client = proxy.connect(MODERN, capabilities=TASKS)
    assert task_in(client, lost, "completed")["result"]["isError"]
    proxy.cli("resolve", lost, "not_applied", "--evidence", "x")
    assert client.send("tasks/get", {"taskId": lost}).result()["status"] == "completed"
    assert proxy.connect(MODERN).request("tasks/get", {"taskId": lost})["error"]["code"] == -32021


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_an_upstreams_task_is_followed_resumed_and_cancelled(proxy, era):
    proxy.configure({"bank": proxy.bank("--era", era, "--tasks")})
    client = proxy.connect()
    assert client.call("bank__task_charge", {"ref": "plain"})["structuredContent"]["ref"] == "plain"

    gate = proxy.gate()
    kept, doomed = (
        call_id(client.call("bank__task_charge", {"ref": ref, "gate": path}, BACKGROUND))
        for ref, path in (("kept", gate.path), ("doomed", proxy.gate().path))
    )
    for each in (kept, doomed):
        proxy.wait_for_state(each, "held", pause_reason="job")
    proxy.kill_all()
    proxy.cli("cancel", doomed)
    proxy.wait_for_state(doomed, "cancelled", terminal_ack="confirmed")
    gate.open()
    assert proxy.connect().call("durable_wait", {"call_id": kept})["structuredContent"]["ref"] == "kept"
    assert len(proxy.ledger.entries("received", tool="task_charge")) == 3


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_request_state_is_bound_and_good_once(proxy, era):
    proxy.configure({"bank": proxy.bank("--era", era)})
    client, arguments = proxy.connect(MODERN, capabilities={"roots": {}}), {"method": "roots/list"}
    asked = client.call("bank__ask", arguments)
    assert call_meta(asked)["pause_reason"] == "input"
    again = {
        "inputResponses": {key: {"roots": []} for key in asked["inputRequests"]},
        "requestState": asked["requestState"],
    }
    stranger = proxy.connect(MODERN, cwd=proxy.user_home)
    for who, given, state in (
        (client, arguments, asked["requestState"][:-1] + "x"),
        (client, {**arguments, "times": 1}, asked["requestState"]),
        (stranger, arguments, asked["requestState"]),
    ):
        assert who.start("bank__ask", given, **{**again, "requestState": state}).wait()["error"]["code"] == -32602
    assert call_id(proxy.connect(MODERN).call("bank__ask", arguments, **again)) == call_id(asked)
    assert client.start("bank__ask", arguments, **again).wait()["error"]["code"] == -32602
    assert len(proxy.ledger.effects()) == 1


def test_a_question_whose_client_died_is_put_to_its_retry(proxy, request):
    arguments, over = {"method": "elicitation/create", "params": {"message": "Sure?"}}, threading.Event()
    request.addfinalizer(over.set)
    first = proxy.connect(capabilities={"elicitation": {}}, handlers={"elicitation/create": lambda params: over.wait()})
    first.start("bank__ask", arguments)
    eventually(lambda: first.questions)
    first.kill()
    first_call(proxy, "held", pause_reason="input")
    second = proxy.connect(
        capabilities={"elicitation": {}}, handlers={"elicitation/create": lambda params: {"action": "accept"}}
    )
    assert second.call("bank__ask", arguments)["structuredContent"] == {"replies": [{"action": "accept"}]}
    assert len(proxy.ledger.entries("received")) == 1


def test_a_call_parked_in_an_open_request_is_unknown_after_a_kill(proxy):
    proxy.connect(MODERN, capabilities={"roots": {}}).call("bank__ask", {"method": "roots/list"})
    wait_for_events(proxy, "responded", 1)
    proxy.kill_all()
    assert proxy.calls()[0]["state"] == "unknown"


TYPESCRIPT_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

async function collect(name) {
  const client = new Client({ name, version: "1" });
  await client.connect(new StdioClientTransport({ command: process.env.PROXY, args: ["serve"], env: process.env }));
  const steps = [];
  let call = { name: "bank__charge", arguments: { ref: name, sleep: 90 } };
  while (true) {
    const result = await client.callTool(call).catch((error) => ({ error }));
    steps.push(result.error?.code ?? (result.isError ? "hand-off" : result.structuredContent.ref));
    if (result.isError) call = { name: "durable_wait", arguments: { call_id: result._meta["mcp-durable/call"].id } };
    else if (!result.error || steps.length > 3) break;
  }
  await client.close();
  return steps;
}
console.log(JSON.stringify(await Promise.all(["unheard-of", "Cline"].map(collect))));
"""


@pytest.mark.timeout(240)
def test_the_typescript_client_gets_the_result_of_a_90_second_tool_once(proxy):
    proxy.configure()
    command = [tools.node(), "--input-type=module", "--eval", TYPESCRIPT_CLIENT]
    env = {**proxy.env, "PROXY": COMMAND}
    done = subprocess.run(
        command, cwd=tools.node_modules().parent, env=env, capture_output=True, text=True, timeout=200
    )
    assert json.loads(done.stdout or "null") == [[-32001, "unheard-of"], ["hand-off", "Cline"]], done.stderr
    assert len(proxy.ledger.effects()) == 2
