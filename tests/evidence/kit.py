"""Steps that the evidence tests share."""

import base64
import json
from datetime import datetime
from pathlib import Path

import jsonschema

from receipts import models
from tests.support.proxy import call_id, eventually

DOCS = Path(__file__).parents[2] / "docs"
BACKGROUND = {"mcp-durable/background": True}
TIMED_OUT = "McpError: MCP error -32001: Request timed out"
JOB = {
    "ref": "$.output.job_id",
    "every": "100ms",
    "poll": {"tool": "job_status", "arguments": {"job_id": "$.job"}},
    "done_if": {"path": "$.output.status", "equals": "done"},
    "cancel": {"tool": "cancel_job", "arguments": {"job_id": "$.job"}},
}
RECONCILE = {
    "tool": "find_charge",
    "arguments": {"ref": "$.arguments.ref"},
    "after": "100ms",
    "applied_if": {"path": "$.output.found", "equals": True},
}
COMPENSATE = {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}
SCHEMAS = {
    path.stem: jsonschema.Draft202012Validator(json.loads(path.read_text()))
    for path in Path(models.__file__).parent.glob("schemas/*.json")
}


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def charge(client, ref="a", meta=None, **more):
    """The id of a call to `bank/charge`."""
    return call_id(client.call("bank__charge", {"ref": ref, "amount": 5, **more}, meta))


def leave(proxy, *clients):
    """End the clients, and wait until their workers have gone."""
    for client in clients:
        client.close()
    eventually(lambda: not proxy.processes(), message=proxy.processes, interval=0.1)


def exported(proxy, **options):
    """The payloads of an export that verifies and fits the schemas. It is left in receipts.jsonl, beside key.pem."""
    for command, name in (("export", "receipts.jsonl"), ("key", "key.pem")):
        done = proxy.run("receipts", command, **options)
        assert done.returncode == 0, done.stderr
        (proxy.workspace / name).write_text(done.stdout)
    assert proxy.cli("receipts", "verify", "receipts.jsonl", "--key", "key.pem")["ok"]
    lines = (proxy.workspace / "receipts.jsonl").read_text().splitlines()
    payloads = [base64.b64decode(json.loads(line)["payload"]) for line in lines]
    for payload in payloads:
        assert not models.parse(payload).model_extra
        SCHEMAS[json.loads(payload)["kind"]].validate(json.loads(payload))
    return [json.loads(payload) for payload in payloads]


def having(receipts, kind, **fields):
    return [each for each in receipts if each["kind"] == kind and fields.items() <= each.items()]


def pick(receipt, *names):
    return tuple(receipt[name] for name in names)
