"""What the tests of held calls and of envelopes share."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

from tests.support.proxy import call_id, call_meta, eventually

BACKGROUND = {"mcp-durable/background": True}
KEY = "mcp-durable/idempotency-key"
ENVELOPE = "mcp-durable/envelope"
EVERY_CONTROL_TOOL = ["wait", "calls", "cancel", "resolve", "start", "delegate"]

JOB = {
    "ref": "$.output.job_id",
    "every": "100ms",
    "poll": {"tool": "job_status", "arguments": {"job_id": "$.job"}},
    "done_if": {"path": "$.output.status", "equals": "done"},
    "failed_if": {"path": "$.output.status", "equals": "failed"},
    "cancel": {"tool": "cancel_job", "arguments": {"job_id": "$.job"}},
}


def words(result):
    return " ".join(block.get("text", "") for block in result["content"])


def after(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


def begin(client, tool, meta=None, **arguments):
    """Start a call in the background, and return its id."""
    return call_id(client.call(tool, arguments, {**BACKGROUND, **(meta or {})}))


def collect(client, id, seconds=30):
    return client.call("durable_wait", {"call_id": id, "seconds": seconds}, timeout=seconds + 30)


def standing(result):
    """A held call's pause reason, or any other's state."""
    said = call_meta(result)
    return said.get("pause_reason") or said["state"]


def stands(client, id):
    """Asked over MCP, which is far cheaper than a command."""
    return standing(collect(client, id, 0))


def comes_to(client, id, wanted):
    eventually(
        lambda: stands(client, id) == wanted, message=lambda: f"{wanted}: {collect(client, id, 0)}", interval=0.1
    )


def refusal(proxy, *args, status=1, **options):
    return proxy.cli(*args, status=status, **options)["error"]["message"]


def race(proxy, times, *args):
    """The exit statuses of one command, run several times at once."""
    with ThreadPoolExecutor(times) as pool:
        return sorted(done.returncode for done in pool.map(lambda _: proxy.run(*args), range(times)))


def refs(proxy, tool="charge"):
    return [effect["arguments"].get("ref") for effect in proxy.ledger.effects(tool)]


def events(record, kind):
    return [each for each in record["events"] if each["kind"] == kind]


def reconfigure(proxy, client, *servers, **durable):
    """Edit the catalog, and wait until this legacy client's worker has reloaded it."""
    method = "notifications/prompts/list_changed"
    heard = sum(each["method"] == method for each in client.notifications)
    proxy.configure(*servers, **durable)
    client.wait_for_notification(method, heard + 1)


def edit_journal(proxy, statement, *values):
    (path,) = (path for path in proxy.home.glob("journal*") if path.read_bytes().startswith(b"SQLite format"))
    with closing(sqlite3.connect(path)) as journal, journal:
        assert journal.execute(statement, values).rowcount == 1
