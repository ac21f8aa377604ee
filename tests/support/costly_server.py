"""A stdio server for costly traffic. It parses no large request, so that all of the cost is the proxy's.

- `take` (a write) answers "taken", after `gate` exists if the request names one.
- `give` (a read) answers with the JSON in the file at `path`, as `structuredContent.value`.
- `flood` (a write) sends `count` notifications of `size` bytes, of the `kind` progress, log or update. Then it
  creates the file `done`, and answers.
"""

import json
import re
import sys
import threading
import time
from pathlib import Path

ENTRY = {"command": sys.executable, "args": ["-S", __file__]}
"""For a catalog."""

_TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "give"}}
    for name in ("take", "give", "flood")
]
_output = threading.Lock()


def _write(*parts):
    with _output:
        sys.stdout.buffer.writelines([*parts, b"\n"])
        sys.stdout.buffer.flush()


def _send(**message):
    _write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def _say(request_id, text):
    _send(id=request_id, result={"content": [{"type": "text", "text": text}]})


def _take(request_id, gate):
    while gate and not Path(gate[1].decode()).exists():
        time.sleep(0.02)
    _say(request_id, "taken")


def _give(request_id, path):
    head = b'{"jsonrpc":"2.0","id":%s,"result":{"content":[],"structuredContent":{"value":'
    _write(head % json.dumps(request_id).encode(), Path(path).read_bytes(), b"}}}")


def _flood(request_id, token, kind, count, size, done):
    text = "x" * size
    for step in range(1, count + 1):
        if kind == "progress":
            _send(method="notifications/progress", params={"progressToken": token, "progress": step, "message": text})
        elif kind == "log":
            _send(method="notifications/message", params={"level": "error", "data": text})
        else:
            _send(method="notifications/resources/updated", params={"uri": f"costly://all/{step}", "title": text})
    Path(done).touch()
    _say(request_id, "flooded")


def _serve(request_id, method, params):
    if method == "initialize":
        capabilities = {"tools": {}, "logging": {}, "resources": {"subscribe": True}}
        about = {"capabilities": capabilities, "serverInfo": {"name": "costly", "version": "1"}}
        _send(id=request_id, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        _send(id=request_id, result={"tools": _TOOLS})
    elif method == "resources/list":
        _send(id=request_id, result={"resources": [{"uri": "costly://all", "name": "all"}]})
    elif method in ("resources/subscribe", "resources/unsubscribe", "logging/setLevel", "ping"):
        _send(id=request_id, result={})
    elif method != "tools/call":
        _send(id=request_id, error={"code": -32601, "message": "Method not found"})
    elif params["name"] == "give":
        _give(request_id, params["arguments"]["path"])
    else:
        _flood(request_id, params.get("_meta", {}).get("progressToken"), **params["arguments"])


def main():
    for line in sys.stdin.buffer:
        if b'"name":"take"' in line[:200]:
            request_id = json.loads(re.search(rb'"id":([^,]+),', line)[1])
            gate = re.search(rb'"gate":"([^"]+)"', line[:1000])
            threading.Thread(target=_take, args=(request_id, gate), daemon=True).start()
        elif "id" in (message := json.loads(line)) and "method" in message:
            _serve(message["id"], message["method"], message.get("params", {}))


if __name__ == "__main__":
    main()
