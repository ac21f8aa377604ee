"""The demo's bank: an ordinary MCP server that knows nothing of the proxy. It runs as a script.

It works in its current directory. It writes all that it does to `ledger.jsonl`, and the demo makes it misbehave with
two files: while `slow` exists no work finishes, and `crash` makes it die between a charge and its answer.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

LEDGER, SLOW, CRASH, FILES = "ledger.jsonl", "slow", "crash", "files"
_SLOWEST = 60.0
_output = threading.Lock()


def entries(folder: Path, kind: str, **match: object) -> list[dict[str, Any]]:
    lines = (folder / LEDGER).read_text().split("\n")[:-1]
    return [entry for entry in map(json.loads, lines) if {"kind": kind, **match}.items() <= entry.items()]


def _enter(kind: str, **fields: object) -> None:
    with _output, open(LEDGER, "a") as ledger:
        ledger.write(json.dumps({"kind": kind, **fields}) + "\n")


def _work(**fields: object) -> None:
    _enter("received", **fields)
    give_up = time.monotonic() + _SLOWEST
    while os.path.exists(SLOW) and time.monotonic() < give_up:
        time.sleep(0.02)


def charge(order: str, amount: int) -> object:
    """Charge the customer for an order."""
    _work(tool="charge", order=order)
    _enter("charge", order=order, amount=amount)
    if os.path.exists(CRASH):
        os.unlink(CRASH)
        os._exit(1)
    return {"order": order, "charged": amount}


def refund(order: str, amount: int) -> object:
    """Give a charge back."""
    _enter("refund", order=order, amount=amount)
    return {"order": order, "refunded": amount}


def find_charges(order: str) -> object:
    """Count the charges for an order."""
    return {"charges": len(entries(Path(), "charge", order=order))}


def audit(month: str) -> object:
    """Add up a month's charges."""
    _work(tool="audit")
    return {"month": month, "total": sum(each["amount"] for each in entries(Path(), "charge"))}


def start_payroll(month: str) -> object:
    """Start a payroll run, and return its job's id."""
    _enter("job", month=month)
    return {"job_id": f"payroll-{month}"}


def job_status(job_id: str) -> object:
    """Say how a job stands."""
    _enter("poll", job_id=job_id)
    return {"job_id": job_id, "status": "running" if os.path.exists(SLOW) else "done"}


def read_file(name: str) -> object:
    """Read one of the bank's files."""
    return {"text": Path(FILES, Path(name).name).read_text()}


def write_file(name: str, text: str) -> object:
    """Replace one of the bank's files."""
    Path(FILES, Path(name).name).write_text(text)
    return {"written": name}


_READS: list[Callable[..., object]] = [find_charges, audit, job_status, read_file]
_WRITES: list[Callable[..., object]] = [charge, refund, start_payroll, write_file]
_TOOLS = {tool.__name__: tool for tool in (*_READS, *_WRITES)}


def _definition(tool: Callable[..., object]) -> object:
    kinds = {name: kind for name, kind in tool.__annotations__.items() if name != "return"}
    properties = {name: {"type": "string" if kind is str else "integer"} for name, kind in kinds.items()}
    return {
        "name": tool.__name__,
        "description": tool.__doc__,
        "inputSchema": {"type": "object", "properties": properties, "required": list(kinds)},
        "annotations": {"readOnlyHint": tool in _READS},
    }


def _answer(method: str, params: dict[str, Any]) -> dict[str, object]:
    if method == "initialize":
        info = {"name": "bank", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": [_definition(tool) for tool in _TOOLS.values()]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    try:
        output = _TOOLS[params["name"]](**params.get("arguments", {}))
    except (KeyError, TypeError, OSError) as error:
        return {"error": {"code": -32602, "message": f"Unknown tool, or wrong arguments: {error}"}}
    return {"result": {"content": [{"type": "text", "text": json.dumps(output)}], "structuredContent": output}}


def _respond(request: dict[str, Any]) -> None:
    answer = _answer(request["method"], request.get("params", {}))
    with _output:
        os.write(1, json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode() + b"\n")


def main() -> None:
    _enter("started", pid=os.getpid(), parent=os.getppid())
    for message in map(json.loads, sys.stdin.buffer):
        if "id" in message:
            threading.Thread(target=_respond, args=[message], daemon=True).start()
        elif message["method"] == "notifications/cancelled":
            _enter("cancel")  # like many servers, it hears a cancel and finishes the work all the same


if __name__ == "__main__":
    main()
