"""A thousand calls cancelled at once leave no task, descriptor or process behind."""

import signal
import sys
from pathlib import Path

import pytest

from mcp_durable.journal.store import READERS
from tests.crashes.kit import records
from tests.support.proxy import call_meta, eventually

CALLS = 1000

# Loaded into the worker, which then reports its asyncio tasks when asked. It changes nothing else.
CENSUS = """
import os, signal

def census(*_):
    import asyncio
    names = sorted(task.get_coro().__qualname__ for task in asyncio.all_tasks())
    with open(os.environ["CENSUS"] + ".draft", "w") as file:
        file.write("\\n".join(names))
    os.replace(os.environ["CENSUS"] + ".draft", os.environ["CENSUS"])

signal.signal(signal.SIGUSR1, census)
"""
POOLED = 32
"""Room for the idle connections that an HTTP upstream's pool keeps."""
READING = 2 * (READERS - 1)
"""And for the journal's further readers, which open when reads happen to overlap, with two files each."""


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_thousand_cancels_leave_nothing_behind(proxy, transport):
    if transport == "http":
        url = proxy.start_upstream([sys.executable, Path(__file__).with_name("patient_server.py"), proxy.ledger.path])
        proxy.configure({"bank": {"type": "http", "url": url}})
    banks = {each.pid for each in proxy.processes()}
    (proxy.root / "sitecustomize.py").write_text(CENSUS)
    report = proxy.root / "census"
    client = proxy.connect(env={"PYTHONPATH": proxy.root, "CENSUS": report})
    client.call("bank__charge", {"ref": "first"})
    [worker] = proxy.workers()

    def count(kind):
        return len(proxy.ledger.entries(kind))

    def census():
        report.unlink(missing_ok=True)
        worker.send_signal(signal.SIGUSR1)
        eventually(report.exists)
        return report.read_text().split("\n"), worker.num_fds(), {each.pid for each in proxy.processes()}

    tasks, descriptors, processes = census()
    pending = [client.start("bank__charge", {"ref": str(n), "sleep": 3600, "effect_at": "end"}) for n in range(CALLS)]
    eventually(lambda: count("received") > CALLS, 45, lambda: count("received"), interval=0.2)
    assert len(census()[0]) >= CALLS

    for each in pending:
        each.cancel("the user stopped it")
    eventually(lambda: count("cancelled") == CALLS, 45, lambda: count("cancelled"), interval=0.2)

    def as_before():
        now = census()
        most_descriptors = descriptors + READING + (POOLED if banks else 0)
        return len(now[0]) <= len(tasks) and now[1] <= most_descriptors and now[2] == processes

    eventually(as_before, 60, lambda: f"{tasks, descriptors, processes}, and it has {census()}", interval=0.5)
    assert call_meta(client.call("bank__charge", {"ref": "last"}))["effect"] == "applied"
    assert not any(each.done for each in pending)
    assert len(proxy.ledger.effects()) == 2

    client.close()
    eventually(lambda: {each.pid for each in proxy.processes()} == banks, interval=0.1)
    ends = [(each["state"], each["terminal_ack"], each["verified"]) for each in records(proxy)[1:-1]]
    assert ends == [("cancelled", "unconfirmed", True)] * CALLS
