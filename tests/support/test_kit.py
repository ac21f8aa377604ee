"""The kit's own tests: its clients straight to its bank, with no proxy between them."""

import sys

import pytest

from tests.support.client import MODERN, HttpClient, RpcError, StdioClient
from tests.support.protocol import TASKS
from tests.support.waiting import eventually

LEGACY = "2025-11-25"


@pytest.fixture(params=[(t, r) for t in ("stdio", "http") for r in (LEGACY, MODERN)], ids="-".join)
def client(request, proxy):
    transport, revision = request.param
    flags = ("--era", "modern" if revision == MODERN else "legacy", "--tasks", "--page-size", "5")
    options = {"revision": revision, "capabilities": {"extensions": {TASKS: {}}}}
    if transport == "http":
        return HttpClient(proxy.bank(*flags, transport="http")["url"], **options)
    return StdioClient(proxy.bank_command(*flags), **options)


def test_the_bank_does_what_its_controls_say(proxy, client):
    assert {"charge", "task_charge"} <= {tool["name"] for tool in client.tools()}
    for _ in range(2):
        client.call("charge", {"amount": 5, "request_id": "k", "progress": 2}, {"progressToken": 1})
    assert client.call("balance")["structuredContent"] == {"balance": 5}
    assert len(client.notifications) == 4

    held = client.start("charge", {"ref": "held", "gate": proxy.gate().path, "effect_at": "end"})
    proxy.ledger.wait_for("received", arguments={"ref": "held"})
    held.cancel("enough")
    proxy.ledger.wait_for("cancelled", arguments={"ref": "held"})
    assert client.call("find_charge", {"ref": "held"})["structuredContent"] == {"found": False}
    assert not held.done

    client.handlers["roots/list"] = lambda params: {"roots": []}
    asked = client.call("ask", {"method": "roots/list", "times": 2})
    assert asked["structuredContent"] == {"replies": [{"roots": []}] * 2}
    assert len(proxy.ledger.effects("ask")) == 1

    with pytest.raises(RpcError, match="7: no"):
        client.call("reply", {"error": {"code": 7, "message": "no"}})
    with pytest.raises(ConnectionError):
        client.call("refund", {"fault": "exit_after"})
    assert len(proxy.ledger.effects("refund")) == 1


def test_jobs_tasks_and_notices(proxy, client):
    gate = proxy.gate()
    job = client.call("start_job", {"gate": gate.path})["structuredContent"]
    created = client.call("task_charge", {"gate": gate.path}, task={})
    task = {"taskId": created.get("task", created)["taskId"]}
    assert client.call("job_status", job)["structuredContent"]["status"] == "running"
    assert client.send("tasks/get", task).result()["status"] == "working"
    gate.open()
    assert client.call("job_status", job)["structuredContent"]["status"] == "done"
    assert client.send("tasks/get", task).result()["status"] == "completed"

    if client.modern:
        client.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        client.wait_for_notification("notifications/subscriptions/acknowledged")
    client.call("notify", {"method": "notifications/tools/list_changed"})
    assert client.wait_for_notification("notifications/tools/list_changed")


@pytest.mark.parametrize("fault", ["504", "cut"])
def test_http_faults_lose_the_answer_and_keep_the_effect(proxy, fault):
    entry = proxy.bank(transport="http")
    client = HttpClient(entry["url"])
    arguments = {"fault": fault, "fault_times": 1}
    with pytest.raises(ConnectionError):
        client.call("charge", arguments)
    client.call("charge", arguments)
    assert len(proxy.ledger.effects("charge")) == 2
    proxy.forget_sessions(entry)
    assert client.write("{}").status == 404


def test_a_detached_process_is_found_and_killed(proxy):
    detach = "import os, time\nif not os.fork(): os.setsid(); os.chdir('/'); time.sleep(60)"
    parent, _ = proxy.spawn([sys.executable, "-c", detach])
    parent.wait()
    assert len(eventually(proxy.processes)) == 1
    proxy.kill_all()
    assert proxy.processes() == []
