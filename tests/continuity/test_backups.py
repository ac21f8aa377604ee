"""`backup` and `restore`."""

import shutil
import stat
import threading
import zipfile
from datetime import datetime

import pytest

from tests.continuity.kit import APPROVAL, approve_and_run, effects, hold, keyed, stop
from tests.holds.kit import refusal
from tests.journal.kit import on_sqlite
from tests.support.proxy import call_id


@pytest.fixture
def backup(proxy):
    return proxy.root / "my backup.zip"


def test_a_restored_home_has_its_keys_and_sends_nothing_that_was_open(proxy, backup):
    proxy.configure(tools=APPROVAL)
    first, held = keyed(proxy.connect(), "keyed"), hold(proxy)
    kept = [proxy.home / "tokens" / "bank.json", proxy.home / "merged" / "cursor.json"]
    for file in kept:
        file.parent.mkdir()
        file.write_text(file.name)
    key, made = proxy.run("receipts", "key").stdout, proxy.cli("backup", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    approve_and_run(proxy, held)
    shutil.rmtree(proxy.home)
    proxy.cli("status")  # which leaves a journal with nothing in it

    done = proxy.run("restore", backup)
    assert f"after {datetime.fromisoformat(made['made_at']):%Y-%m-%d %H:%M:%S} UTC" in done.stdout, done.stderr
    assert "1 call became unknown" in done.stdout
    assert proxy.show(held)["state"] == "unknown"
    assert keyed(proxy.connect(), "keyed")["structuredContent"] == first["structuredContent"]
    assert effects(proxy) == ["keyed", "held"]
    assert proxy.run("receipts", "key").stdout == key
    assert [file.read_text() for file in kept] == ["bank.json", "cursor.json"]
    assert not [path for path in (proxy.home, *proxy.home.rglob("*")) if path.stat().st_mode & 0o077]


def test_a_backup_under_load_has_every_write_that_was_answered_before_it(proxy, backup):
    client, answered, over = proxy.connect(), [], threading.Event()

    def write():
        while not over.is_set():
            answered.append(call_id(keyed(client, str(len(answered)))))

    writing = threading.Thread(target=write)
    writing.start()
    proxy.ledger.wait_for("effect", 20)
    before = list(answered)
    proxy.cli("backup", backup)
    over.set()
    writing.join()
    elsewhere = {"MCP_DURABLE_HOME": proxy.root / "new machine"}
    proxy.cli("restore", backup, env=elsewhere)
    states = {each["id"]: each["state"] for each in proxy.cli("calls", "--limit", "0", env=elsewhere)}
    assert [states[each] for each in before] == ["completed"] * len(before)
    assert set(states.values()) <= {"completed", "unknown"}
    assert not keyed(client, "the original goes on").get("isError")


def test_a_restore_beside_the_witness_gets_back_the_writes_that_came_after_it(proxy, backup):
    client = proxy.connect()
    keyed(client, "before")
    proxy.cli("backup", backup)
    later = keyed(client, "after")
    stop(proxy)
    for name in ("journal.db", "receipts.key"):
        (proxy.home / name).unlink()
    assert proxy.cli("restore", backup)["recalled"] == 1
    assert call_id(keyed(proxy.connect(), "after")) == call_id(later)
    assert effects(proxy) == ["before", "after"]


def test_nothing_that_is_there_is_overwritten(proxy, backup):
    assert proxy.cli("backup", backup, status=1)["error"]["code"] == "no_journal"
    keyed(proxy.connect(), "first")
    proxy.cli("backup", backup)
    proxy.cli("backup", backup)
    assert proxy.cli("backup", proxy.catalog, status=1)["error"]["code"] == "exists"
    assert "live worker" in proxy.cli("restore", backup, status=1)["error"]["message"]
    keyed(proxy.connect(), "second")
    stop(proxy)
    assert proxy.cli("restore", backup, status=1)["error"]["code"] == "home_not_empty"
    assert len(proxy.calls()) == 2


def test_a_delegate_gets_neither(proxy, backup):
    delegate = {"MCP_DURABLE_ENVELOPE": proxy.cli("delegate", "--to", "clerk", "--scope", "*")["token"]}
    for command in (["backup", backup], ["restore", "--in-place"], ["receipts", "archive", backup]):
        assert "Only an operator" in proxy.cli(*command, status=1, env=delegate)["error"]["message"]
    assert not backup.exists()


def cut_short(proxy, backup):
    backup.write_bytes(backup.read_bytes()[:-100])


def one_byte_changed(proxy, backup):
    data = bytearray(backup.read_bytes())
    data[len(data) // 2] ^= 1
    backup.write_bytes(data)


def with_a_path_that_leaves_the_home(proxy, backup):
    with zipfile.ZipFile(backup, "a") as archive:
        archive.writestr("tokens/../../escaped", "")


def of_a_newer_release(proxy, backup):
    on_sqlite(proxy.home, "PRAGMA user_version = 99")
    with zipfile.ZipFile(backup, "w") as archive:
        archive.write(proxy.home / "journal.db", "journal.db")


@pytest.mark.parametrize("spoil", [cut_short, one_byte_changed, with_a_path_that_leaves_the_home, of_a_newer_release])
def test_a_bad_backup_restores_nothing(proxy, backup, spoil):
    proxy.cli("delegate", "--to", "clerk", "--scope", "*")
    proxy.cli("backup", backup)
    spoil(proxy, backup)
    home = proxy.root / "new"
    code = proxy.cli("restore", backup, status=2, env={"MCP_DURABLE_HOME": home})["error"]["code"]
    assert code == ("journal_too_new" if spoil is of_a_newer_release else "bad_backup")
    assert [path.name for path in home.iterdir()] == ["edit.lock"]
    assert not (proxy.root / "escaped").exists()


def test_postgres_is_told_its_own_way(proxy, backup, database):
    proxy.configure(store=database)
    assert "restore --in-place" in refusal(proxy, "backup", backup)
