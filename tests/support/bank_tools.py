"""The bank's tools. Each one's docstring is its description; the controls are in `bank.py`."""

import json
import os
from pathlib import Path

from tests.support.protocol import RpcError, text
from tests.support.server import Answer

VENDOR = {"x-bank": {"branch": 7, "note": None}}
READ = {"readOnlyHint": True}
CONTROLS = {"gate": "string", "effect_at": "string", "sleep": "number", "progress": "integer"}
CONTROLS |= {"on_cancel": "string", "fault": "string", "fault_times": "integer"}

TOOLS = {}


def define(name, description, annotations=None, /, **types):
    properties = {key: {"type": kind} for key, kind in {**types, **CONTROLS}.items()}
    schema = {"type": "object", "properties": properties}
    hints = {"annotations": annotations} if annotations else {}
    return {"name": name, "description": description, "inputSchema": schema, **hints, **VENDOR}


def tool(annotations=None, /, **types):
    def register(act):
        description = act.__doc__.splitlines()[0]
        TOOLS[act.__name__] = define(act.__name__, description, annotations, **types), act
        return act

    return register


def structured(**fields):
    return text(json.dumps(fields), structuredContent=fields)


def charged(arguments):
    return structured(ref=arguments.get("ref"), charged=arguments.get("amount"))


def gate_status(gate):
    """Where work that waits on a gate stands: "running", "done" or "failed"."""
    if gate and not os.path.exists(gate):
        return "running"
    return "failed" if gate and Path(gate).read_text() == "fail" else "done"


@tool(ref="string", amount="number", request_id="string")
def charge(bank, request):
    """Charge an amount. Calls that share a request_id have one effect."""
    key = request.arguments.get("request_id")
    with bank.ledger.locked():
        if key is None or not bank.ledger.effects(request.params["name"], request_id=key):
            bank.effect(request)
    return charged(request.arguments)


@tool(ref="string")
def refund(bank, request):
    """Refund a charge."""
    bank.effect(request)
    return structured(ref=request.arguments.get("ref"), refunded=True)


@tool({"idempotentHint": True}, limit="number")
def set_limit(bank, request):
    """Set the account's limit."""
    bank.effect(request)
    return structured(limit=request.arguments.get("limit"))


@tool(READ)
def balance(bank, request):
    """The sum of the charges that were not refunded."""
    refunded = [effect["arguments"].get("ref") for effect in bank.ledger.effects("refund")]
    charges = [effect["arguments"] for effect in bank.ledger.effects("charge")]
    return structured(balance=sum(each.get("amount", 0) for each in charges if each.get("ref") not in refunded))


@tool(READ, ref="string")
def find_charge(bank, request):
    """Whether a charge was made."""
    return structured(found=bool(bank.ledger.effects("charge", ref=request.arguments.get("ref"))))


@tool(READ, text="string")
def echo(bank, request):
    """Return the arguments, as structured content and as JSON text."""
    return text(json.dumps(request.arguments), structuredContent=request.arguments)


@tool(result="object", error="object")
def reply(bank, request):
    """Answer with exactly this result or JSON-RPC error.

    It has an effect. A modern result gains the `resultType` that the revision demands.
    """
    bank.effect(request)

    def answer():
        if "error" in request.arguments:
            raise Answer(error=request.arguments["error"])
        return request.arguments["result"]

    return answer


@tool(READ, bytes="integer")
def big(bank, request):
    """Return a text of this many bytes."""
    return text("x" * request.arguments["bytes"])


@tool(ref="string", fail="boolean")
def start_job(bank, request):
    """Start a job, and return its job_id at once.

    Here `gate` holds the job, not the answer. The job is "running" until the gate opens, and then
    "done", or "failed" after `gate.fail()` or with `fail`.
    """
    job_id = f"job-{os.urandom(6).hex()}"
    bank.ledger.append("job", job=job_id, arguments=request.arguments)
    bank.effect(request)
    return structured(job_id=job_id, status="running")


def _job(bank, job_id):
    if not (jobs := bank.ledger.entries("job", job=job_id)):
        raise RpcError(-32602, f"No such job: {job_id}")
    arguments = jobs[0]["arguments"]
    status = "cancelled" if bank.ledger.entries("cancelled", job=job_id) else gate_status(arguments.get("gate"))
    return arguments, "failed" if status == "done" and arguments.get("fail") else status


@tool(READ, job_id="string")
def job_status(bank, request):
    """A job's status: running, done, failed or cancelled."""
    job_id = request.arguments.get("job_id")
    return structured(job_id=job_id, status=_job(bank, job_id)[1])


@tool(job_id="string")
def cancel_job(bank, request):
    """Cancel a job that is still running."""
    job_id = request.arguments.get("job_id")
    arguments, status = _job(bank, job_id)
    if status == "running":
        bank.ledger.append("cancelled", tool="start_job", arguments=arguments, job=job_id, reason="cancel_job")
    bank.effect(request)
    return job_status(bank, request)


@tool(method="string", params="object", times="integer")
def ask(bank, request):
    """Put a question to the client, `times` times in turn; then have an effect and return the replies."""
    question = {"method": request.arguments["method"], "params": request.arguments.get("params", {})}
    keys = [f"question_{number + 1}" for number in range(request.arguments.get("times", 1))]
    replies = [request.ask(**{key: question})[key] for key in keys]
    bank.effect(request)
    return structured(replies=replies)


@tool(READ, method="string", params="object")
def notify(bank, request):
    """Send a notification: a log message, a list change or a resource update.

    Like a real server, it heeds the log level and tells only those who subscribed.
    """
    method, params = request.arguments["method"], request.arguments.get("params", {})
    if method == "notifications/message":
        request.log(params)
    else:
        bank.announce(method, params)
    return text("sent")
