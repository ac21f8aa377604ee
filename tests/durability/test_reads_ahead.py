"""A read that nothing guards is sent ahead of its checkpoint. All else about it is as it would have been."""

import contextlib
import fcntl
import sqlite3

from tests.durability.kit import TIMED_OUT, words
from tests.support.proxy import call_id, call_meta


@contextlib.contextmanager
def nothing_committed(proxy):
    with open(proxy.home / "journal.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def state_in_journal(proxy, result):
    with contextlib.closing(sqlite3.connect(f"file:{proxy.home}/journal.db?mode=ro", uri=True)) as journal:
        return journal.execute("SELECT state FROM calls WHERE id = ?", [call_id(result)]).fetchall()


def test_only_a_read_that_nothing_guards_is_sent_first_and_even_it_is_answered_last(proxy):
    proxy.configure(tools={"bank/find_charge": {"dedupe": "always"}})
    client = proxy.connect()
    client.call("bank__balance")
    with nothing_committed(proxy):
        plain, guarded = client.start("bank__echo"), client.start("bank__find_charge")
        proxy.ledger.wait_for("received", tool="echo")
        client.request("ping")
        assert not plain.done
        assert not proxy.ledger.entries("received", tool="find_charge")
    assert state_in_journal(proxy, plain.result()) == state_in_journal(proxy, guarded.result()) == [("completed",)]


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
