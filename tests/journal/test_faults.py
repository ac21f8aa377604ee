"""A journal that cannot be used, as a client and an operator meet it."""

import contextlib
import fcntl
import os
import sqlite3

import psutil
import psycopg
import pytest

from tests.journal.kit import CUT_ALL, on_sqlite
from tests.replicas.team import text_of
from tests.support import tools
from tests.support.client import StdioClient
from tests.support.postgres import TAKE_LOCK, query
from tests.support.proxy import COMMAND, call_id, eventually
from tests.support.waiting import TIMEOUT


@contextlib.contextmanager
def full_disk(proxy):
    """The worker can add nothing to the journal's log, by the kernel's own limit on file size."""
    [worker] = proxy.workers()
    before = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, ((proxy.home / "journal.db-wal").stat().st_size, before[1]))
    yield
    worker.rlimit(psutil.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def locked_by_sqlite(proxy):
    with contextlib.closing(sqlite3.connect(proxy.home / "journal.db", timeout=TIMEOUT)) as stranger:
        stranger.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def locked_by_a_frozen_worker(proxy):
    with open(proxy.home / "journal.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def locked_on_postgres(proxy):
    with psycopg.connect(proxy.store) as stranger:
        stranger.execute(TAKE_LOCK)
        yield


@contextlib.contextmanager
def read_only_on_postgres(proxy):
    setting = f"ALTER DATABASE {proxy.store.rpartition('/')[2]} SET default_transaction_read_only"
    with psycopg.connect(proxy.store, autocommit=True) as operator:
        operator.execute(f"{setting} = on")
        query(proxy.store, CUT_ALL)
        yield
        operator.execute(f"{setting} = off")


@pytest.mark.parametrize(
    ("store", "fault", "says"),
    [
        ("sqlite", full_disk, "disk is full"),
        ("sqlite", locked_by_sqlite, "is locked"),
        ("sqlite", locked_by_a_frozen_worker, "is locked"),
        ("postgres", locked_on_postgres, "is locked"),
        ("postgres", read_only_on_postgres, "is read-only"),
    ],
    indirect=["store"],
)
def test_a_journal_that_stops_taking_writes(proxy, store, fault, says):
    client, gate = proxy.connect(), proxy.gate()
    earlier = client.call("bank__charge", {"ref": "earlier"})
    in_flight = client.start("bank__charge", {"ref": "in flight", "amount": 5, "gate": gate.path})
    proxy.ledger.wait_for("effect", 2)
    with fault(proxy):
        write, read = client.start("bank__charge", {"ref": "refused"}), client.start("bank__echo", {"text": "hi"})
        gate.open()
        assert write.result()["isError"]
        assert "was not sent" in text_of(write.result())
        assert says in text_of(write.result())
        assert read.result()["structuredContent"] == {"text": "hi"}
        assert "this read was not recorded" in text_of(read.result())
        eventually(lambda: says in client.stderr, message="a warning")
        assert in_flight.result()["structuredContent"]["charged"] == 5
        assert proxy.show(call_id(earlier))["state"] == "completed"
        assert proxy.show(call_id(in_flight.result()))["state"] == "running"
    record = proxy.wait_for_state(call_id(in_flight.result()), "completed", effect="applied")
    assert record["result"]["structuredContent"]["charged"] == 5
    assert not proxy.ledger.entries("received", arguments={"ref": "refused"})
    assert not client.call("bank__charge", {"ref": "refused"}).get("isError")


@pytest.fixture
def used(proxy):
    """The file of a journal with one call in it, and no worker."""
    client = proxy.connect()
    client.call("bank__charge", {"ref": "earlier"})
    client.close()
    eventually(lambda: not proxy.processes())
    on_sqlite(proxy.home, "PRAGMA wal_checkpoint(TRUNCATE)")
    return proxy.home / "journal.db"


def overwrite(path, start, length):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xa5" * length)


def someone_elses(path):
    path.unlink()
    on_sqlite(path.parent, "CREATE TABLE recipes (name TEXT)")


@pytest.mark.parametrize(
    ("spoil", "code", "says"),
    [
        (lambda path: overwrite(path, 0, 100), "journal_corrupt", "is corrupt"),
        (lambda path: overwrite(path, 4096, path.stat().st_size - 4096), "journal_corrupt", "is corrupt"),
        (lambda path: os.truncate(path, 6000), "journal_corrupt", "is corrupt"),
        (someone_elses, "journal_corrupt", "is not a journal"),
        (lambda path: on_sqlite(path.parent, "PRAGMA user_version = 99"), "journal_too_new", "Upgrade mcp-durable"),
    ],
    ids=["header", "pages", "cut short", "someone else's", "newer"],
)
def test_a_journal_that_cannot_be_read_is_refused_untouched(proxy, used, spoil, code, says):
    spoil(used)
    before = used.read_bytes()
    assert proxy.cli("calls", status=2)["error"]["code"] == code
    served = proxy.run("serve")
    assert (served.returncode, served.stdout) == (2, "")
    assert says in served.stderr
    assert "Traceback" not in served.stderr
    assert used.read_bytes() == before


def test_damage_that_only_a_write_meets_stops_that_write(proxy, used):
    [(page,)] = on_sqlite(proxy.home, "SELECT rootpage FROM sqlite_master WHERE name = 'latest_writes'")
    size = int.from_bytes(used.read_bytes()[16:18])  # the page size, from the file's header
    overwrite(used, (page - 1) * size, size)
    refused = proxy.connect().call("bank__charge", {"ref": "refused"})
    assert "was not sent" in text_of(refused)
    assert "is corrupt" in text_of(refused)
    assert len(proxy.ledger.entries("received")) == len(proxy.calls()) == 1


def test_a_read_only_journal_sends_no_write(proxy, used):
    before = used.read_bytes()
    used.chmod(0o400)
    # Root heeds permissions only without this capability.
    heeding = [] if os.geteuid() else [tools.program("setpriv"), "--bounding-set=-dac_override"]
    with StdioClient([*heeding, COMMAND, "serve"], env=proxy.env, cwd=proxy.workspace) as client:
        refused = client.call("bank__charge", {"ref": "refused"})
        assert "was not sent" in text_of(refused)
        assert "is read-only" in text_of(refused)
        assert client.call("bank__echo", {"text": "hi"})["structuredContent"] == {"text": "hi"}
    client.process.wait(TIMEOUT)
    assert not proxy.ledger.entries("received", arguments={"ref": "refused"})
    assert used.read_bytes() == before


def test_an_answer_that_never_fits_reaches_its_caller_and_blocks_no_later_write(proxy):
    client = proxy.connect()
    client.call("bank__charge", {"ref": "earlier"})
    [worker] = proxy.workers()
    worker.rlimit(psutil.RLIMIT_FSIZE, (3_000_000, 3_000_000))
    large = client.call("bank__big", {"bytes": 5_000_000})
    assert len(text_of(large)) == 5_000_000
    assert client.call("bank__charge", {"ref": "later"})["structuredContent"]["ref"] == "later"
    assert len(proxy.ledger.effects("charge")) == 2
    assert proxy.wait_for_state(call_id(large), "completed", delivered=True)["result"] is None
    assert proxy.cli("replay", call_id(large))["verified"]
