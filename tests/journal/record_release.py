"""Records what a released version writes, for the tests of upgrading: `python -m tests.journal.record_release FORMAT`.

It runs that release, from this repository's history, through every kind of event, and ends it with SIGKILL. The rows of
its journal go to `tests/data/journals/rows-FORMAT.json.gz`.
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.holds.kit import ENVELOPE, JOB, KEY, begin, collect, comes_to, reconfigure
from tests.support.proxy import Proxy, call_id, eventually

RELEASES = {1: "08d7f6eccec9a1699aa5f61a2e79ed0c744675cf", 2: "7f907f3"}
DATA = Path(__file__).parents[1] / "data" / "journals"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

RULES = {
    "bank/charge": {
        "approval": {"when": {"path": "$.arguments.ref", "equals": "held"}, "remind_every": "1s"},
        "compensate": {"tool": "refund", "arguments": {"ref": "$.output.ref"}},
        "cost": 1.0,
    },
    "bank/start_job": {"job": JOB},
    "keyed/charge": {"idempotency_arg": "request_id"},
}


def use_release(proxy, version):
    source = proxy.root / "release"
    source.mkdir()
    archive = subprocess.run(
        ["git", "archive", RELEASES[version], "mcp_durable", "receipts"], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    proxy.env["PYTHONPATH"] = str(source)


def answers(proxy, client):
    charged = call_id(
        client.call(
            "bank__charge", {"ref": "a", "progress": 2}, {KEY: "k", "traceparent": TRACEPARENT, "progressToken": 1}
        )
    )
    client.call("bank__charge", {"ref": "a", "progress": 2}, {KEY: "k"})
    client.call("bank__echo", {"text": "naïve \0 \ud800", "huge": 10**40})
    client.call("bank__big", {"bytes": 2_500_000})
    client.start("bank__reply", {"error": {"code": -32000, "message": "no"}}).wait()
    client.start("bank__reply", {"error": {"code": True, "message": "no"}}).wait()
    proxy.cli("compensate", charged)


def losses(proxy, client):
    for outcome in ("applied", "not_applied", "run_again", None):
        lost = call_id(client.call("bank__charge", {"ref": f"lost {outcome}", "fault": "exit_after", "fault_times": 1}))
        if outcome:
            proxy.cli("resolve", lost, outcome, "--evidence", "the ledger")
    client.call("bank__set_limit", {"limit": 1, "fault": "exit_after", "fault_times": 1})
    client.call("keyed__charge", {"ref": "resent", "fault": "exit_after", "fault_times": 1})
    cancelled = begin(client, "bank__charge", ref="cancelled", gate=proxy.gate().path)
    comes_to(client, cancelled, "running")
    proxy.cli("cancel", cancelled, "--reason", "a mistake")


def holds(proxy, client):
    approved, denied, waiting = (begin(client, "bank__charge", ref="held", amount=n) for n in range(3))
    proxy.cli("approve", approved, "--reason", "agreed")
    proxy.cli("deny", denied)
    eventually(lambda: any(each["kind"] == "reminded" for each in proxy.show(waiting)["events"]))
    gate = proxy.gate()
    job = begin(client, "bank__start_job", ref="job", gate=gate.path)
    comes_to(client, job, "job")
    proxy.cli("pause", job)
    proxy.cli("resume", job)
    gate.open()
    collect(client, job)


def envelopes(proxy, client):
    helper = proxy.cli("delegate", "--to", "helper", "--scope", "bank/*", "--max-calls", "6")
    proxy.cli("pause", helper["id"])
    paused = begin(client, "bank__charge", {ENVELOPE: helper["token"]}, ref="paused")
    proxy.cli("resume", helper["id"])
    collect(client, paused)
    proxy.cli("limit", helper["id"], "--max-calls", "5")
    proxy.cli("cancel", helper["id"])
    proxy.cli("delegate", "--to", "brief", "--scope", "bank/*", "--ttl", "1s")


def play(proxy):
    """Leaves an unknown call, a held one, and one that was running when its worker was killed."""
    servers = {"bank": proxy.bank(), "keyed": proxy.bank()}
    proxy.configure(servers, tools=RULES, retention={"records": "0s"})
    client = proxy.connect()
    client.call("bank__charge", {"ref": "pruned"})
    eventually(lambda: proxy.cli("prune") and not proxy.calls())
    reconfigure(proxy, client, servers, tools=RULES)
    for scene in (envelopes, answers, losses, holds):
        scene(proxy, client)
    client.start("bank__charge", {"ref": "recovered", "gate": proxy.gate().path})
    proxy.ledger.wait_for("received", 1, arguments={"ref": "recovered"})
    proxy.kill_all()
    client = proxy.connect()
    client.call("bank__balance")
    proxy.run("receipts", "export")
    client.start("bank__charge", {"ref": "running", "gate": proxy.gate().path})
    proxy.ledger.wait_for("received", 1, arguments={"ref": "running"})
    proxy.kill_all()


def rows_of(path):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: [dict(row) for row in database.execute(f"SELECT * FROM {table}")] for table in tables}


def main(version):
    with tempfile.TemporaryDirectory() as folder, closing(Proxy(folder)) as proxy:
        use_release(proxy, version)
        play(proxy)
        text = json.dumps(rows_of(proxy.home / "journal.db"), default=lambda body: body.decode("latin-1"))
    (DATA / f"rows-{version}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(int(sys.argv[1]))
