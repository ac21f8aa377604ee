"""A `job` rule makes one call of a start, its polls and its cancel."""

import itertools
import json

import pytest

from tests.holds.kit import JOB, begin, collect, comes_to, events, reconfigure, refs, standing, words
from tests.support.proxy import call_id, eventually


def job_rule(**changes):
    return {"bank/start_job": {"job": {**JOB, **changes}}}


def polls(proxy, count=0):
    return proxy.ledger.wait_for("received", count, tool="job_status")


def test_a_call_ends_when_its_job_does_and_can_be_paused(proxy):
    proxy.configure(tools=job_rule())
    client, gate = proxy.connect(), proxy.gate()
    failed = client.call("bank__start_job", {"ref": "bad", "fail": True})
    assert (failed["isError"], failed["structuredContent"]["status"]) == (True, "failed")

    id = begin(client, "bank__start_job", ref="good", gate=gate.path)
    comes_to(client, id, "job")
    proxy.cli("pause", id)
    gate_opened_after = len(polls(proxy))
    client.call("bank__start_job", {"ref": "meanwhile"})
    gate.open()
    assert standing(collect(client, id, 0.5)) == "paused"
    assert len(polls(proxy)) <= gate_opened_after + 2  # the other job's, and one that was on its way
    proxy.cli("resume", id)
    assert collect(client, id)["structuredContent"]["status"] == "done"
    assert refs(proxy, "start_job") == ["bad", "good", "meanwhile"]


def test_progress_is_passed_on_and_failing_polls_back_off(proxy):
    echo = {"tool": "echo", "arguments": {"percent": "$.arguments.percent", "status": "running"}}
    broken = {"tool": "job_status", "arguments": {"job_id": "no such job"}}
    rules = job_rule(poll=echo, progress="$.output.percent")
    proxy.configure(tools={**rules, "bank/charge": {"job": {**JOB, "ref": "$.output.ref", "poll": broken}}})
    client = proxy.connect()
    client.start("bank__start_job", {"percent": 40}, {"progressToken": "p"})
    assert client.wait_for_notification("notifications/progress")["params"] == {"progressToken": "p", "progress": 40}

    id = begin(client, "bank__charge", ref="a")
    times = [each["at"] for each in polls(proxy, 4)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(gap >= least for gap, least in zip(gaps, (0.2, 0.4, 0.8), strict=False))
    record = proxy.show(id)
    assert record["pause_reason"] == "job"
    assert "job_status answered with an error" in events(record, "polled")[0]["data"]["reason"]


def test_at_its_timeout_a_job_is_cancelled_or_left_as_unknown(proxy):
    proxy.configure(tools=job_rule(timeout="500ms"))
    client, never = proxy.connect(), proxy.gate().path
    cancelled = client.call("bank__start_job", {"ref": "a", "gate": never})
    assert (standing(cancelled), "did not end within" in words(cancelled)) == ("cancelled", True)
    proxy.wait_for_state(call_id(cancelled), "cancelled", terminal_ack="confirmed")

    reconfigure(proxy, client, tools=job_rule(timeout="500ms", on_timeout="unknown"))
    for _ in range(2):
        assert standing(client.call("bank__start_job", {"ref": "b", "gate": never})) == "unknown"
    assert refs(proxy, "start_job") == ["a", "b"]
    assert [each["arguments"]["ref"] for each in proxy.ledger.entries("cancelled")] == ["a"]


def test_a_job_outlives_every_process_and_one_of_two_workers_follows_it(proxy):
    proxy.configure(tools=job_rule())
    gate = proxy.gate()
    id = begin(proxy.connect(), "bank__start_job", ref="a", gate=gate.path)
    polls(proxy, 1)
    proxy.kill_all()
    before = len(polls(proxy))

    clients = [proxy.connect(handshake=False) for _ in range(2)]
    for client in clients:
        client.handshake()
    assert len({each["pid"] for each in polls(proxy, before + 8)[before:]}) == 1
    for client in clients:
        client.close()
    polls(proxy, len(polls(proxy)) + 5)  # a worker stays for a job
    gate.open()
    eventually(lambda: not proxy.processes())
    assert proxy.show(id)["result"]["structuredContent"]["status"] == "done"
    assert len(proxy.ledger.entries("received", tool="start_job")) == 1


@pytest.mark.parametrize("point", ["after_cancel", "after_cancel_sent"])
def test_a_cancel_reaches_the_job_though_the_worker_dies_in_between(proxy, point):
    proxy.configure(tools=job_rule())
    client = proxy.connect(env={"MCP_DURABLE_CRASH_AT": point})
    id = begin(client, "bank__start_job", ref="a", gate=proxy.gate().path)
    polls(proxy, 1)
    client.start("durable_cancel", {"id": id})
    eventually(lambda: not proxy.processes())
    assert len(proxy.ledger.entries("cancelled")) == (point == "after_cancel_sent")

    assert proxy.cli("cancel", id, "--wait", "20s")["terminal_ack"] == "confirmed"
    assert len(proxy.ledger.entries("cancelled", reason="cancel_job")) == 1


def test_a_cancel_while_the_start_is_in_flight_cancels_the_job_that_it_started(proxy):
    proxy.configure(tools=job_rule())
    client = proxy.connect()
    id = begin(client, "bank__start_job", ref="a", gate=proxy.gate().path, sleep=1.5)
    proxy.ledger.wait_for("effect")
    client.call("durable_cancel", {"id": id})
    proxy.ledger.wait_for("cancelled", reason="cancel_job")
    kinds = [each["kind"] for each in proxy.wait_for_state(id, "cancelled", terminal_ack="confirmed")["events"]]
    assert kinds.index("cancelled") < kinds.index("parked")


def test_a_job_whose_entry_changed_is_followed_again_after_resume(proxy):
    proxy.configure(tools=job_rule())
    client, gate = proxy.connect(), proxy.gate()
    id = begin(client, "bank__start_job", ref="a", gate=gate.path)
    polls(proxy, 1)
    proxy.configure({"bank": {**proxy.bank(), "env": {"BANK_KEY": "rotated"}}}, tools=job_rule())
    comes_to(client, id, "tool_changed")
    gate.open()
    proxy.cli("resume", id)
    assert collect(client, id)["structuredContent"]["status"] == "done"
    assert refs(proxy, "start_job") == ["a"]


def test_a_template_that_names_a_missing_field_sends_nothing(proxy):
    def missing(tool):
        return {"tool": tool, "arguments": {"job_id": "$.arguments.nowhere"}}

    proxy.configure(
        tools={
            **job_rule(cancel=missing("cancel_job")),
            "bank/charge": {"job": {**JOB, "ref": "$.output.ref", "poll": missing("find_charge")}},
            "bank/refund": {"job": JOB},
        }
    )
    client = proxy.connect()
    no_poll, no_ref = client.call("bank__charge", {"ref": "a"}), client.call("bank__refund", {"ref": "a"})
    assert (standing(no_poll), "$.arguments.nowhere" in words(no_poll)) == ("unknown", True)
    assert (no_ref["structuredContent"]["refunded"], "$.output.job_id" in words(no_ref)) == (True, True)

    id = begin(client, "bank__start_job", gate=proxy.gate().path)
    comes_to(client, id, "job")
    client.call("durable_cancel", {"id": id})
    record = proxy.wait_for_state(id, "cancelled", terminal_ack="unconfirmed")
    assert "$.arguments.nowhere" in json.dumps(events(record, "acknowledged"))
    assert not {"find_charge", "cancel_job"} & {each["tool"] for each in proxy.ledger.entries("received")}
