"""A read that nothing guards is sent ahead of its checkpoint. All else about it is as it would have been."""

import contextlib
import fcntl

from tests.durability.kit import TIMED_OUT, words
from tests.support.proxy import call_id, call_meta


@contextlib.contextmanager
def nothing_committed(proxy):
    with open(proxy.home / "journal.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def test_only_a_read_that_nothing_guards_goes_on_while_another_process_writes(proxy):
    proxy.configure(tools={"bank/find_charge": {"dedupe": "always"}})
    client = proxy.connect()
    client.call("bank__balance")
    with nothing_committed(proxy):
        plain, guarded = client.start("bank__echo"), client.start("bank__find_charge")
        assert not plain.result().get("isError")
        assert not proxy.ledger.entries("received", tool="find_charge")
    assert not guarded.result().get("isError")
    proxy.wait_for_state(call_id(plain.result()), "completed", delivered=True)


def test_a_healthy_journal_has_the_read_by_the_time_that_it_is_answered(proxy):
    client = proxy.connect(env={"MCP_DURABLE_CRASH_AT": "after_response"})
    client.start("bank__balance", {"gate": proxy.gate().path})  # never answered: it starts the server
    proxy.ledger.wait_for("received")
    record = proxy.show(call_id(client.call("bank__echo", {"text": "a"})))
    assert (record["state"], record["result"]["structuredContent"]) == ("completed", {"text": "a"})
    assert any(each["kind"] == "sent" and each["data"].get("after_seq") for each in record["events"])


def test_a_cancel_of_everything_reaches_a_read_that_it_could_not_see(proxy):
    client = proxy.connect()
    root = proxy.show(call_id(client.call("bank__balance")))["envelope_id"]
    [worker] = proxy.workers()
    with nothing_committed(proxy):
        read = client.start("bank__echo", {"gate": proxy.gate().path})
        proxy.ledger.wait_for("received", tool="echo")
        worker.suspend()
    proxy.cli("cancel", root)
    worker.resume()
    assert call_meta(read.result())["state"] == "cancelled"


def test_what_another_process_has_committed_binds_the_next_read(proxy):
    client = proxy.connect()
    client.call("bank__balance")
    root = proxy.show(call_id(client.call("bank__balance")))["envelope_id"]
    proxy.cli("cancel", root, "--retry-after", "1h")
    assert "calls are refused until" in words(client.call("bank__echo"))
    assert not proxy.ledger.entries("received", tool="echo")


def test_a_read_is_not_joined_after_a_write_that_was_recorded_first_and_sent_later(proxy):
    server, gate = proxy.serve_http(), proxy.gate()
    writer, reader = server.connect(), server.connect()
    reader.call("bank__balance")
    with nothing_committed(proxy):
        write = writer.start("bank__charge", {"ref": "a"})
        writer.request("ping")
        stale = reader.start("bank__find_charge", arguments := {"ref": "a", "gate": gate.path})
        proxy.ledger.wait_for("received", tool="find_charge")
    write.result()
    stale.cancel(TIMED_OUT)
    retry = reader.start("bank__find_charge", arguments)
    proxy.ledger.wait_for("received", 2, tool="find_charge")
    gate.open()
    assert not call_meta(retry.result())["replayed"]
