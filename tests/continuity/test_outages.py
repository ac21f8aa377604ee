"""While the journal cannot be written: a cancel still gets through, and whoever holds it up is named."""

import signal
import sqlite3

import psutil
import pytest

from tests.continuity.kit import effects, keyed
from tests.durability.kit import timed_out, under_way
from tests.holds.kit import words
from tests.journal.test_faults import full_disk, locked_by_a_frozen_worker
from tests.support.proxy import eventually


def by_notification(proxy, client):
    pending, _, _ = under_way(proxy, client)
    return lambda: pending.cancel("AbortError: This operation was aborted")


def by_control_tool(proxy, client):
    under_way(proxy, client)
    [call] = proxy.calls()
    return lambda: client.start("durable_cancel", {"id": call["id"]})


def by_interrupt(proxy, client):
    timed_out(proxy, client)
    client.call("bank__echo", {"text": "after the timeout"})
    return lambda: client.process.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("prepare", "fault"),
    [
        (by_notification, full_disk),
        (by_notification, locked_by_a_frozen_worker),
        (by_control_tool, full_disk),
        (by_interrupt, full_disk),
    ],
)
def test_a_cancel_reaches_the_server_and_is_recorded_later(proxy, prepare, fault):
    cancel = prepare(proxy, proxy.connect())
    call = proxy.calls()[-1]
    with fault(proxy):
        cancel()
        proxy.ledger.wait_for("cancelled")
        assert proxy.show(call["id"])["state"] == "running"
    proxy.wait_for_state(call["id"], "cancelled", uncertain=True)


def test_a_cancel_spares_a_call_that_another_request_waits_for(proxy):
    client, gate = proxy.connect(), proxy.gate()
    arguments, key = {"ref": "a", "gate": gate.path}, {"mcp-durable/idempotency-key": "k"}
    first, second = (client.start("bank__charge", arguments, key) for _ in range(2))
    client.call("bank__echo", {"text": "after both"})
    with full_disk(proxy):
        first.cancel("AbortError: This operation was aborted")
        assert "was not sent" in words(keyed(client, "after the cancel"))
        gate.open()
        assert second.result()["structuredContent"]["ref"] == "a"
    assert not proxy.ledger.entries("cancelled")


def holds_the_lock(proxy, worker):
    lock = (proxy.home / "journal.lock").stat().st_ino
    with open("/proc/locks") as locks:
        return any(f" {worker.pid} " in line and f":{lock} " in line for line in locks)


def freeze_inside_a_write(proxy, client, worker):
    def try_once():
        pending = [client.start("bank__big", {"bytes": 200_000 + number}) for number in range(10)]
        while not all(each.done for each in pending):
            worker.suspend()
            eventually(lambda: worker.status() == psutil.STATUS_STOPPED, interval=0.0005)
            if holds_the_lock(proxy, worker):
                return True
            worker.resume()
            pending[-1].ended.wait(0.001)
        return False

    eventually(try_once, 60)


def test_status_names_a_worker_that_froze_inside_a_write_and_the_others_go_on(proxy):
    frozen = proxy.connect()
    frozen.call("bank__echo", {"text": "hi"})
    [worker], other = proxy.workers(), proxy.connect(own_worker=True)
    other.call("bank__echo", {"text": "hi"})
    [others] = set(proxy.workers()) - {worker}
    with locked_by_a_frozen_worker(proxy):  # so that it is stopped outside any write, and continues nobody too soon
        others.suspend()
    freeze_inside_a_write(proxy, frozen, worker)
    holder = proxy.cli("status")["locked_by"]
    assert (holder["pid"], holder["stopped"]) == (worker.pid, True)
    assert f"worker {holder['worker']}, process {worker.pid}" in proxy.run("status").stdout
    others.resume()
    assert not keyed(other, "sent").get("isError")
    assert (effects(proxy)[-1], proxy.cli("status")["locked_by"]) == ("sent", None)


def test_another_program_that_holds_the_journal_is_named(proxy):
    client = proxy.connect()
    keyed(client, "first")
    stranger = sqlite3.connect(proxy.home / "journal.db", timeout=30)
    stranger.execute("BEGIN IMMEDIATE")
    assert proxy.cli("status")["locked_by"]["pid"] == psutil.Process().pid
    assert f"locked by process {psutil.Process().pid}" in words(keyed(client, "refused"))
    stranger.close()
