"""A 2025 Streamable HTTP upstream that holds a thousand calls cheaply. The bank needs a polling thread for each.

Its `charge` never answers a call that has `sleep`. It writes `received`, `cancelled` and `effect` to the ledger.
"""

import asyncio
import contextlib
import json
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support.ledger import Ledger

BACKLOG = 2048
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "patient", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "charge", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": []},
}


def respond(ledger, message):
    """The status and the body, or None to keep the client waiting."""
    method, params = message.get("method"), message.get("params", {})
    if method == "notifications/cancelled":
        ledger.append("cancelled", id=params["requestId"])
    elif method == "tools/call":
        ledger.append("received", id=message["id"])
        if "sleep" in params["arguments"]:
            return None
        ledger.append("effect", tool="charge", arguments=params["arguments"])
    if "id" not in message:
        return (202 if message else 405), b""
    answer = {"result": RESULTS[method]} if method in RESULTS else {"error": {"code": -32601, "message": "Unknown"}}
    return 200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}).encode()


async def main(ledger, port_file):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
                if response := respond(ledger, json.loads(await reader.readexactly(int(length[1]))) if length else {}):
                    head = b"HTTP/1.1 %d OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
                    writer.write(head % (response[0], len(response[1])) + response[1])

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=BACKLOG)
    draft = port_file.with_suffix(".draft")
    draft.write_text(str(server.sockets[0].getsockname()[1]))
    draft.replace(port_file)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Ledger(sys.argv[1]), Path(sys.argv[-1])))
