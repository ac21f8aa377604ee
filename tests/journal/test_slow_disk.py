"""One sync that does not end until the test lets it. Whoever need not wait for the disk goes on meanwhile."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.durability.kit import TIMED_OUT
from tests.support import tools
from tests.support.proxy import call_id, call_meta, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It takes LD_PRELOAD.")


class Disk:
    def __init__(self, proxy):
        self._hold, self._held, library = (proxy.root / name for name in ("hold", "held", "slow_disk.so"))
        source = Path(__file__).with_name("slow_disk.c")
        build = [tools.program("gcc"), "-shared", "-fPIC", f'-DFOLDER="{proxy.root}"', "-o", library, source]
        subprocess.run(build, check=True)
        proxy.env["LD_PRELOAD"] = str(library)

    @contextlib.contextmanager
    def stuck(self):
        self._hold.touch()
        yield
        self._hold.unlink()

    def is_waited_for(self):
        return self._held.exists()


def connect(proxy, count):
    server = proxy.serve_http()
    clients = [server.connect() for _ in range(count)]
    for client in clients:
        client.call("bank__balance")
    return clients


def requests_that_joined(proxy):
    running = [proxy.show(each["id"]) for each in proxy.calls("--state", "running")]
    return sum(event["kind"] == "joined" for each in running for event in each["events"])


def test_a_neighbour_goes_on_while_a_write_waits_for_its_sync(proxy):
    disk = Disk(proxy)
    writer, neighbour = connect(proxy, 2)
    with disk.stuck():
        write = writer.start("bank__charge", {"ref": "a"})
        eventually(disk.is_waited_for)
        behind_it = writer.start("bank__find_charge", {"ref": "a"})
        assert neighbour.request("ping")["result"] == {}
        assert "bank__charge" in [each["name"] for each in neighbour.tools()]
        reads = [neighbour.call("bank__echo", {"text": text}) for text in "aab"]
        assert [each["structuredContent"]["text"] for each in reads] == list("aab")
        assert not proxy.ledger.entries("received", arguments={"ref": "a"})
    assert not write.result().get("isError")
    assert not behind_it.result().get("isError")
    for each in reads:
        record = proxy.wait_for_state(call_id(each), "completed", delivered=True)
        assert record["result"]["structuredContent"] == each["structuredContent"]


def test_a_retry_finds_a_read_that_is_not_recorded_yet(proxy):
    disk, gate = Disk(proxy), proxy.gate()
    writer, reader, another = connect(proxy, 3)
    by_arguments, by_id = {"text": "a", "gate": gate.path}, {"text": "b", "gate": gate.path}
    step = {"mcp-durable/tool-call-id": "step-1"}
    with disk.stuck():
        writer.start("bank__set_limit", {"limit": 1}, {"mcp-durable/not-before": "2999-01-01T00:00:00Z"})
        eventually(disk.is_waited_for)
        reader.start("bank__echo", by_id, step)
        first = reader.start("bank__echo", by_arguments)
        proxy.ledger.wait_for("received", 2, tool="echo")
        first.cancel(TIMED_OUT)
        retries = [reader.start("bank__echo", by_arguments), another.start("bank__echo", by_id, step)]
        reader.request("ping")
    eventually(lambda: requests_that_joined(proxy) == 4)
    gate.open()
    assert [call_meta(each.result())["replayed"] for each in retries] == [True, True]
    assert len(proxy.ledger.entries("received", tool="echo")) == 2


def test_reads_go_on_while_the_log_is_checkpointed(proxy):
    disk = Disk(proxy)
    [reader] = connect(proxy, 1)

    def read():
        return reader.call("bank__big", {"bytes": 500_000})

    with disk.stuck():
        eventually(lambda: read() and disk.is_waited_for())
        meanwhile = read()
    reader.call("bank__charge", {"ref": "behind all that waited"})
    assert proxy.show(call_id(meanwhile))["state"] == "completed"
    eventually(lambda: (proxy.home / "journal.db-wal").stat().st_size <= 4 * 2**20, message="the log to be cut back")
