"""A journal that went back, was copied, or was taken from under its worker sends nothing again, and says so."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.continuity.kit import APPROVAL, approve_and_run, copy_of, effects, hold, keyed, stop
from tests.durability.kit import timed_out
from tests.holds.kit import JOB, after, begin, refusal, words
from tests.support import tools
from tests.support.postgres import query
from tests.support.proxy import call_id, call_meta


def the_file_alone(copy, home):
    shutil.copyfile(copy / "journal.db", home / "journal.db")


def by_renaming(copy, home):
    (copy / "journal.db").replace(home / "journal.db")


def the_home_over_itself(copy, home):
    shutil.copytree(copy, home, dirs_exist_ok=True)


def the_home_anew(copy, home):
    shutil.rmtree(home)
    shutil.copytree(copy, home)


def exactly_and_in_place(copy, home):
    """As `rsync --inplace --delete` does."""
    for path in home.rglob("*"):
        if path.is_file() and not (copy / path.relative_to(home)).exists():
            path.unlink()
    the_home_over_itself(copy, home)


@pytest.mark.parametrize(
    ("put_back", "cause"),
    [
        (the_file_alone, "behind"),
        (by_renaming, "behind"),
        (the_home_over_itself, "behind"),
        (the_home_anew, "copied"),
        (exactly_and_in_place, "copied"),
    ],
)
def test_an_older_copy_sends_no_held_call_again(proxy, put_back, cause):
    proxy.configure(tools=APPROVAL)
    held = hold(proxy)
    copy = copy_of(proxy)
    approve_and_run(proxy, held)
    put_back(copy, proxy.home)

    client = proxy.connect()
    assert proxy.cli("approve", held, status=1)["error"]["code"] == "moved_on"
    assert proxy.show(held)["state"] == "unknown"
    retry = client.call("bank__refund", {"ref": "held"})
    assert (call_id(retry), retry["isError"]) == (held, True)
    assert "Ask the user to check" in words(retry)
    assert not keyed(client, "new").get("isError")
    assert effects(proxy) == ["held", "new"]
    assert (proxy.cli("status")["gap"]["cause"], proxy.cli("replay", held)["verified"]) == (cause, True)
    assert "It may lack what happened after" in client.stderr


def test_a_copied_home_leaves_timers_jobs_and_resends_to_the_original(proxy):
    proxy.configure(tools={"bank/start_job": {"job": JOB}, "bank/refund": {"idempotency_arg": "request_id"}})
    client, gate = proxy.connect(), proxy.gate()
    job = begin(client, "bank__start_job", ref="job", gate=proxy.gate().path)
    running = begin(client, "bank__refund", ref="running", gate=gate.path)
    proxy.ledger.wait_for("effect", 2)
    proxy.wait_for_state(job, "held", pause_reason="job")
    timer = begin(client, "bank__charge", {"mcp-durable/not-before": after(4)}, ref="timer")
    proxy.cli("pause", timer)
    elsewhere = {"MCP_DURABLE_HOME": shutil.copytree(proxy.home, proxy.root / "copy")}

    proxy.connect(env=elsewhere)
    assert {each["id"]: each["state"] for each in proxy.cli("calls", env=elsewhere)} == dict.fromkeys(
        (job, running, timer), "unknown"
    )
    assert refusal(proxy, "resume", timer, env=elsewhere)
    gate.open()
    proxy.cli("resume", timer)
    proxy.wait_for_state(timer, "completed")
    proxy.wait_for_state(running, "completed")
    assert proxy.cli("status")["gap"] is None
    assert len(proxy.ledger.entries("received", tool="refund")) == len(proxy.ledger.effects("charge")) == 1


def test_only_a_person_settles_it_and_a_timer_that_is_run_again_keeps_its_time(proxy):
    client = proxy.connect()
    timer = begin(client, "bank__charge", {"mcp-durable/not-before": (moment := after(7200))}, ref="timer")
    proxy.cli("stop")  # or it would stay for the timer
    stop(proxy)
    the_home_anew(copy_of(proxy), proxy.home)
    verdict = {"call_id": timer, "outcome": "run_again", "evidence": "a guess"}
    assert "Only an operator" in words(proxy.connect().call("durable_resolve", verdict))
    assert "became unknown" in proxy.run("status").stdout
    [check] = [each for each in proxy.cli("doctor")["checks"] if each["name"] == "continuity"]
    assert check["status"] == "warning"
    again = proxy.cli("resolve", timer, "run_again", "--evidence", "It is not in the statement")["verdict"]["successor"]
    assert proxy.wait_for_state(again, "held", pause_reason="timer")["not_before"][:19] == moment[:19]
    assert effects(proxy) == []


@pytest.mark.parametrize("put_back", [the_file_alone, the_home_anew])
def test_an_older_copy_does_not_bring_a_cancelled_token_back_into_use(proxy, put_back):
    clerk = proxy.cli("delegate", "--to", "clerk", "--scope", "*")
    copy = copy_of(proxy)
    proxy.cli("cancel", clerk["id"])
    put_back(copy, proxy.home)
    held = begin(proxy.connect(env={"MCP_DURABLE_ENVELOPE": clerk["token"]}), "bank__charge", ref="a")
    assert (proxy.show(held)["pause_reason"], effects(proxy)) == ("paused", [])
    proxy.cli("resume", clerk["id"])
    proxy.wait_for_state(held, "completed")


def emptied(proxy):
    stop(proxy)
    os.truncate(proxy.home / "journal.db", 0)


def removed(proxy):
    stop(proxy)
    (proxy.home / "journal.db").unlink()


def without_its_log(proxy):
    proxy.kill_all()
    (proxy.home / "journal.db-wal").unlink()


@pytest.mark.parametrize("lose", [emptied, removed, without_its_log])
def test_writes_that_the_journal_has_lost_still_stop_their_retries(proxy, lose):
    client = proxy.connect()
    first = keyed(client, "keyed")
    client.call("bank__charge", {"ref": "delivered"})
    uncollected, gate = timed_out(proxy, client, ref="uncollected")
    gate.open()
    proxy.wait_for_state(proxy.calls()[0]["id"], "completed")
    client.call("bank__refund", lost := {"ref": "lost", "fault": "exit_after"})
    lose(proxy)

    client = proxy.connect()
    assert call_id(again := keyed(client, "keyed")) == call_id(first)
    assert "it took effect" in words(again)
    assert call_meta(client.call("bank__charge", uncollected))["effect"] == "applied"
    assert call_meta(client.call("bank__refund", lost))["state"] == "unknown"
    assert not client.call("bank__charge", {"ref": "delivered"}).get("isError")
    assert effects(proxy) == ["keyed", "delivered", "uncollected", "lost", "delivered"]
    assert (gap := proxy.cli("status")["gap"])["recalled"] == 3, gap
    assert all(proxy.cli("replay", each["id"])["verified"] for each in proxy.calls())


@pytest.mark.parametrize(
    "take_away",
    [
        shutil.rmtree,
        lambda home: home.rename(home.with_name("moved")),
        lambda home: (home / "journal.db").unlink(),
        lambda home: (home / "journal.db-wal").unlink(),
        lambda home: os.truncate(home / "journal.db", 0),
    ],
    ids=["home removed", "home moved", "file removed", "log removed", "file emptied"],
)
def test_a_worker_whose_journal_was_taken_away_sends_no_write_and_exits_with_its_client(proxy, take_away):
    client, gate = proxy.connect(), proxy.gate()
    in_flight = client.start("bank__charge", {"ref": "in flight", "gate": gate.path})
    proxy.ledger.wait_for("effect")
    (worker,) = proxy.workers()
    worker.suspend()  # or it would log the loss into the folder that is being removed
    take_away(proxy.home)
    worker.resume()
    gate.open()
    assert in_flight.result()["structuredContent"]["ref"] == "in flight"
    assert "removed, moved or replaced" in words(keyed(client, "retried"))
    assert client.call("bank__echo", {"text": "hi"})["structuredContent"] == {"text": "hi"}
    stop(proxy)
    assert not keyed(proxy.connect(), "retried").get("isError")
    assert effects(proxy) == ["in flight", "retried"]


def test_a_home_that_is_moved_or_has_its_modes_set_goes_on_as_it_was(proxy):
    proxy.configure(tools=APPROVAL)
    held = hold(proxy)
    proxy.home = proxy.env["MCP_DURABLE_HOME"] = proxy.home.rename(proxy.root / "moved")
    for path in proxy.home.rglob("*"):
        path.chmod(path.stat().st_mode)
        path.touch()
    approve_and_run(proxy, held)
    assert (effects(proxy), proxy.cli("status")["gap"]) == (["held"], None)


def test_kills_are_no_gap(proxy):
    for number in range(3):
        clients = [proxy.connect(), proxy.connect()]
        for each in range(40):
            clients[each % 2].start("bank__charge", {"ref": f"{number}-{each}"})
        proxy.ledger.wait_for("effect", len(proxy.ledger.effects()) + 5)
        proxy.kill_all()
        assert proxy.cli("status")["gap"] is None


def test_migrate_seals_the_journal_that_it_leaves(proxy, database):
    proxy.configure(tools=APPROVAL)
    held = hold(proxy)
    copy = copy_of(proxy)
    proxy.cli("migrate", "--to", database)
    for command in (["serve"], ["approve", held], ["migrate", "--to", database], ["backup", proxy.root / "backup"]):
        done = proxy.run(*command)
        assert (done.returncode, "Set durable.store to that database" in done.stderr) == (2, True), done.stderr

    proxy.configure(tools=APPROVAL, store=database)
    assert proxy.cli("status")["gap"] is None
    approve_and_run(proxy, held)

    proxy.configure(tools=APPROVAL)
    the_file_alone(copy, proxy.home)
    assert (proxy.show(held)["state"], effects(proxy)) == ("unknown", ["held"])


@pytest.mark.parametrize("committed", [False, True])
def test_a_migration_that_was_cut_short_is_sealed_and_can_be_finished(proxy, database, committed):
    proxy.configure(tools=APPROVAL)
    held = hold(proxy)
    program = f"""
import os, sys
from mcp_durable.cli import main
from mcp_durable.journal.sqlite.leaving import Leaving

def seal(self, target, done, real=Leaving.seal):
    if not done:
        real(self, target, done=done)
    if done == {committed}:
        os._exit(9)

Leaving.seal, sys.argv = seal, ["mcp-durable", "migrate", "--to", {database!r}]
main()
"""
    assert proxy.spawn([sys.executable, "-c", program])[0].wait(60) == 9
    assert "migrate` again" in proxy.cli("calls", status=2)["error"]["message"]
    proxy.cli("migrate", "--to", database)
    assert proxy.cli("calls", status=2)["error"]["code"] == "journal_moved"
    proxy.configure(tools=APPROVAL, store=database)
    assert [each["id"] for each in proxy.calls()] == [held]


def test_a_dump_that_is_restored_is_noticed(proxy, postgres, database):
    proxy.configure(tools=APPROVAL, store=database)
    held = hold(proxy)
    programs = tools.program("initdb").resolve().parent
    subprocess.run([programs / "pg_dump", "-Fc", "-f", dump := proxy.root / "dump", database], check=True)
    approve_and_run(proxy, held)
    subprocess.run([programs / "pg_restore", "--clean", "-d", database, dump], check=True)
    assert query(database, "SELECT state FROM calls") == [("held",)]
    assert refusal(proxy, "approve", held)
    assert (proxy.show(held)["state"], proxy.cli("status")["gap"]["cause"]) == ("unknown", "copied")


def test_after_a_restore_that_nothing_shows_one_step_makes_it_safe(proxy, store):
    proxy.configure(tools=APPROVAL)
    held = hold(proxy)
    proxy.cli("delegate", "--to", "clerk", "--scope", "*")
    restored = proxy.cli("restore", "--in-place")
    assert (restored["cause"], restored["unknown"], restored["tokens"]) == ("restored", 1, 1)
    assert proxy.show(held)["state"] == "unknown"
    assert not keyed(proxy.connect(), "new").get("isError")
