"""Schedules under real workers. A test moves the clock, or takes an interval of a second."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

from tests.delegation.kit import issue
from tests.holds.kit import begin
from tests.installs.kit import Editor
from tests.support.clock import HOUR, Clock
from tests.support.proxy import COMMAND, call_id, eventually


def add(proxy, name, *when, tool="bank__charge", status=0, env=None, **more):
    arguments = json.dumps({"ref": name, "amount": 5, **more})
    return proxy.cli("schedule", "add", name, *(when or ("--every", "1s")), tool, arguments, status=status, env=env)


def listed(proxy, **options):
    return {each["name"]: each for each in proxy.cli("schedule", "list", **options)}


def charges(proxy, ref):
    return len(proxy.ledger.effects("charge", ref=ref))


def firings(proxy, name):
    return [each for each in proxy.calls() if each["schedule"] == name]


def test_each_time_fires_once_among_workers_across_a_kill_and_a_clock_that_jumps(proxy):
    clock, hour = Clock(proxy), (datetime.now(ZoneInfo("Asia/Kolkata")).hour + 12) % 24
    add(proxy, "hourly", "--every", "1h")
    add(proxy, "daily", "--cron", f"CRON_TZ=Asia/Kolkata 0 {hour} * * *", "--catch-up", "2d")
    proxy.connect(own_worker=True)
    clock.set(24 * HOUR + 60)
    eventually(lambda: charges(proxy, "hourly") and charges(proxy, "daily"))
    eventually(lambda: all(each["state"] == "completed" for each in proxy.calls()), interval=0.2)

    proxy.kill_all()
    clock.set(0)
    words = proxy.run("schedule", "list").stdout
    assert "23 times from" in words
    assert f" {hour:02}:00:00 IST, completed" in words
    assert "No worker is there to fire it. `mcp-durable schedule start`" in words
    assert proxy.cli("schedule", "start", cwd="/")["with_worker"] == ["daily", "hourly"]
    clock.set(25 * HOUR + 60)
    eventually(lambda: charges(proxy, "hourly") == 2)
    assert charges(proxy, "daily") == 1

    eventually(lambda: all(each["state"] == "completed" for each in proxy.calls()), interval=0.2)
    proxy.cli("prune", "--older-than", "0s")
    proxy.cli("backup", backup := proxy.root / "backup.zip")
    elsewhere = {"MCP_DURABLE_HOME": proxy.root / "new machine"}
    assert "paused 2 schedules" in proxy.run("restore", backup, env=elsewhere).stdout
    resumed = proxy.cli("schedule", "resume", "hourly", env=elsewhere)
    assert (resumed["state"], resumed["fired"], resumed["has_worker"]) == ("active", 2, True)


def test_replicas_fire_a_migrated_schedule_once_for_each_time(proxy, database):
    add(proxy, "tick")
    assert "No worker is there to fire the schedule tick" in proxy.run("stop").stdout
    proxy.cli("migrate", "--to", database)
    proxy.configure(store=database)
    before, replicas = charges(proxy, "tick"), [proxy.serve_http(), proxy.serve_http()]
    eventually(lambda: charges(proxy, "tick") >= before + 3)
    replicas[0].process.terminate()
    eventually(lambda: charges(proxy, "tick") >= before + 5)
    removed = proxy.cli("schedule", "remove", "tick")
    eventually(lambda: not any(each["state"] in ("held", "running") for each in proxy.calls()), interval=0.2)
    made = firings(proxy, "tick")
    assert len({each["key"] for each in made}) == len(made) == removed["fired"]
    assert charges(proxy, "tick") == len(made) - bool(removed["cancelled"])


def test_a_firing_comes_under_the_rules_and_none_follows_one_that_is_held_or_uncertain(proxy):
    def when(ref):
        return {"when": {"path": "$.arguments.ref", "equals": ref}}

    proxy.configure(tools={"bank/charge": {"approval": when("asks"), "deny": when("denied")}})
    client = proxy.connect()
    theirs = begin(client, "bank__charge", ref="twin", amount=5, fault="exit_after", fault_times=1)
    proxy.wait_for_state(theirs, "unknown")
    add(proxy, "asks")
    add(proxy, "twin", fault="exit_after", fault_times=1)
    add(proxy, "denied")
    now = eventually(lambda: (now := listed(proxy))["denied"]["fired"] and now["asks"]["skipped"] and now)
    held = now["asks"]["last"]
    assert (held["pause_reason"], now["asks"]["fired"], now["denied"]["last"]["state"]) == ("approval", 1, "denied")
    assert held["call_id"] in now["asks"]["skips"][0]["reason"]
    assert (theirs in now["twin"]["skips"][0]["reason"], charges(proxy, "twin")) == (True, 1)

    proxy.cli("approve", held["call_id"])
    client.call("durable_resolve", {"call_id": theirs, "outcome": "applied", "evidence": "the ledger"})
    eventually(lambda: charges(proxy, "twin") >= 2 and len(firings(proxy, "asks")) == 2, interval=0.3)
    assert (charges(proxy, "asks"), charges(proxy, "denied")) == (1, 0)
    own = client.start("bank__charge", {"ref": "asks", "amount": 5}, {"mcp-durable/background": True})
    assert proxy.show(call_id(own.result()))["schedule"] is None
    assert proxy.show(proxy.cli("schedule", "remove", "asks")["cancelled"])["state"] == "cancelled"

    proxy.configure({"bank": proxy.bank() | {"env": {"BRANCH": "another"}}})
    moved = eventually(lambda: (last := listed(proxy)["twin"]["last"])["pause_reason"] == "tool_changed" and last)
    before = charges(proxy, "twin")
    proxy.cli("resume", moved["call_id"])
    eventually(lambda: charges(proxy, "twin") >= before + 2)

    client.close()
    proxy.cli("cancel", now["asks"]["envelope_id"])
    eventually(lambda: not proxy.processes(), message="no schedule is active, so the worker's exit")
    assert {each["state"] for each in listed(proxy).values()} == {"paused"}


def test_bad_input_is_refused_and_a_delegate_has_its_scope_its_budget_and_its_end(proxy):
    def refusal(*words, **options):
        return add(proxy, *words, **{"status": 2, **options})["error"]["message"]

    delegate = issue(proxy, "helper", "--max-calls", "1", scope=["bank/charge"])
    add(proxy, "mine", "--every", "1d")
    assert "already" in refusal("mine", status=1)
    assert "too short" in refusal("quick", "--every", "10ms")
    assert "Did you mean bank__charge" in refusal("typo", tool="bank__chrage")
    assert "outside the scope" in refusal("wide", tool="bank__refund", env=delegate.env, status=1)

    add(proxy, "theirs", env=delegate.env)
    assert list(listed(proxy, env=delegate.env)) == ["theirs"]
    eventually(lambda: any("max_calls" in (each["reason"] or "") for each in firings(proxy, "theirs")), interval=0.3)
    proxy.cli("cancel", delegate.id)
    assert {name: each["state"] for name, each in listed(proxy).items()} == {"mine": "active", "theirs": "ended"}
    assert charges(proxy, "theirs") == 1


def test_a_wrapped_server_is_scheduled_with_its_editor_closed_and_its_worker_is_kept(proxy):
    def fires_again(before):
        return eventually(lambda: len(reads()) > before)

    def reads():
        return proxy.ledger.entries("received", tool="balance")

    clock, editor = Clock(proxy), Editor(proxy, {"bank": proxy.bank()})
    proxy.cli("schedule", "add", "look", "--every", "1s", "bank__balance")
    fires_again(0)
    clock.set(-HOUR)
    fires_again(len(reads()) + 1)

    proxy.kill_all()
    editor.open("bank", ONLY_THE_EDITOR_HAS="this")
    fires_again(len(reads()))

    proxy.kill_all()
    service, _ = proxy.spawn([COMMAND, "schedule", "start", "--watch"])
    fires_again(len(reads()))
    proxy.kill_all(spare=[service.pid])
    fires_again(len(reads()))
    service.terminate()
    assert service.wait(20) == 0
