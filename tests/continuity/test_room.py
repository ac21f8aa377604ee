"""Pruning gives room back, a full disk can be got out of, and receipts can leave the journal."""

import pytest

from tests.continuity.disk import SmallDisk
from tests.continuity.kit import effects, keyed, stop
from tests.durability.kit import under_way
from tests.holds.kit import words
from tests.journal.kit import run_on
from tests.support.proxy import call_id


def size_of(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize("running", [False, True], ids=["no worker", "beside a worker"])
def test_pruning_gives_the_disk_back(proxy, running):
    client = proxy.connect()
    for number in range(30):
        client.call("bank__big", {"bytes": 1_000_000 + number})
    if not running:
        stop(proxy)
    assert size_of(proxy.home) > 30_000_000
    assert proxy.cli("prune", "--older-than", "0")["bytes_given_back"] > 29_000_000
    assert size_of(proxy.home) < 3_000_000
    assert not keyed(client if running else proxy.connect(), "after").get("isError")


def test_ended_envelopes_and_old_events_go_and_what_is_in_use_stays(proxy, store):
    living, unused, used = (proxy.cli("delegate", "--to", to, "--scope", "*") for to in ("living", "unused", "used"))
    clients = [proxy.connect(env={"MCP_DURABLE_ENVELOPE": each["token"]}) for each in (unused, used)]
    kept = keyed(clients[1], "a key stays for a week")
    proxy.connect().close()
    for each in (unused, used):
        proxy.cli("cancel", each["id"])
    pruned = proxy.cli("prune", "--older-than", "0")
    assert (pruned["envelopes_deleted"], pruned["events_deleted"] > 5) == (1, True)
    assert {each["id"] for each in proxy.cli("envelopes")} == {living["parent_id"], living["id"], used["id"]}
    assert "token is dead" in str(clients[0].start("bank__charge", {"ref": "by a pruned envelope"}).wait())
    stop(proxy)
    proxy.cli("prune", "--older-than", "0")
    assert run_on(proxy, "SELECT DISTINCT subject FROM history") == [(call_id(kept),)]
    assert run_on(proxy, f"SELECT name FROM facts WHERE name = 'tally/{unused['id']}'") == []
    assert not keyed(proxy.connect(env={"MCP_DURABLE_ENVELOPE": living["token"]}), "living").get("isError")
    assert effects(proxy) == ["a key stays for a week", "living"]


def test_an_archive_and_the_exports_after_it_are_one_chain(proxy, store):
    def verify(file, *more, status=0):
        return proxy.cli("receipts", "verify", file, "--key", key, *more, status=status)

    key, first, second, rest, cut = (proxy.root / name for name in ("key", "first", "second", "rest", "cut"))
    client = proxy.connect()
    key.write_text(proxy.run("receipts", "key").stdout)
    counts = []
    for archive in (first, second):
        keyed(client, archive.name)
        counts.append(proxy.cli("receipts", "archive", archive)["receipts"])
        assert run_on(proxy, f"SELECT count(*) FROM receipts WHERE seq <= {sum(counts)}") == [(0,)]
    assert proxy.cli("receipts", "archive", first, status=1)["error"]["code"] == "exists"
    keyed(client, "rest")
    stop(proxy)
    rest.write_text(proxy.run("receipts", "export").stdout)

    assert [verify(first)["receipts"], verify(second, "--head", first)["receipts"]] == counts
    assert verify(rest)["after"] == verify(rest, "--head", second)["after"] == sum(counts)
    assert "lie between" in verify(rest, "--head", first, status=1)["error"]["message"]
    lines = [line for each in (first, second) for line in each.read_text().splitlines(True)[:-1]]
    cut.write_text("".join(lines) + rest.read_text())
    assert verify(cut)["after"] == 0
    cut.write_text(rest.read_text().partition("\n")[2])
    assert "the start of the file is missing" in verify(cut, status=1)["error"]["message"]


def test_on_a_full_disk_it_serves_and_prunes(proxy):
    disk = SmallDisk(proxy, 24)
    client = disk.connect()
    for number in range(100):
        client.call("bank__big", {"bytes": 100_000 + number})
    disk.stop()
    disk.fill()

    client = disk.connect()
    disk.fill()
    assert client.call("bank__echo", {"text": "hi"})["structuredContent"] == {"text": "hi"}
    assert "disk is full" in words(keyed(client, "refused"))
    assert disk.cli("prune")["payloads_dropped"] == 0
    disk.fill()
    assert (disk.home / "reserve").stat().st_size > 1_500_000
    assert disk.cli("prune", "--older-than", "0")["bytes_given_back"] > 9_000_000
    assert not keyed(client, "sent").get("isError")
    assert effects(proxy)[-1:] == ["sent"]
    assert disk.cli("status")["gap"] is None


def test_a_disk_that_the_journal_has_filled_can_be_pruned(proxy):
    disk = SmallDisk(proxy, 16)
    client = disk.connect()
    for number in range(1000):
        if "disk is full" in words(client.call("bank__charge", {"ref": f"{number}", "text": "x" * 50_000})):
            break
    assert disk.cli("prune", "--older-than", "0")["records_deleted"] > 100
    assert not keyed(disk.connect(), "sent").get("isError")


def test_a_cancel_from_the_command_line_gets_through_a_full_disk(proxy):
    disk = SmallDisk(proxy, 16)
    under_way(proxy, disk.connect())
    [call] = disk.cli("calls")
    disk.fill()
    assert disk.cli("cancel", call["id"])["state"] == "cancelled"
    proxy.ledger.wait_for("cancelled")


def test_a_new_home_on_a_full_disk_serves_reads_until_there_is_room(proxy):
    disk = SmallDisk(proxy, 4)
    disk.fill()
    client = disk.connect()
    assert client.call("bank__echo", {"text": "hi"})["structuredContent"] == {"text": "hi"}
    assert "disk is full" in words(keyed(client, "refused"))
    disk.free()
    assert call_id(keyed(client, "sent")) == call_id(keyed(disk.connect(), "sent"))
    assert effects(proxy) == ["sent"]
