"""An upstream that costs almost nothing, so that what is measured is the proxy in front of it.

usage: upstream.py [TOOL_COUNT] [--http PORT]
"""

import json
import sys

SCHEMA = {"type": "object", "properties": {name: {"type": "integer"} for name in ("n", "bytes", "rows")}}
READ = {"annotations": {"readOnlyHint": True}}
ROW = json.dumps({"id": 1234567, "name": "x" * 24, "price": 12.5, "open": True, "note": "x" * 107}).encode()
"""With its comma, it is 200 bytes."""


def tools(count):
    names = ["read", "write", *(f"spare_{number}" for number in range(count - 2))]
    return [
        {"name": name, "description": "Returns n.", "inputSchema": SCHEMA, **(READ if name == "read" else {})}
        for name in names
    ]


def answer(frame, listing):
    message = json.loads(frame)
    if "id" not in message:
        return b""
    method, params = message["method"], message.get("params")
    if method == "tools/call":
        words = str(params["arguments"]["n"]).ljust(params["arguments"].get("bytes", 0), "x")
        body = {"result": {"content": [{"type": "text", "text": words}]}}
        if rows := params["arguments"].get("rows"):
            return with_rows({"jsonrpc": "2.0", "id": message["id"], **body}, rows)
    elif method == "tools/list":
        body = {"result": {"tools": listing}}
    elif method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "lean", "version": "1"}}
        body = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "ping":
        body = {"result": {}}
    else:
        body = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}).encode() + b"\n"


def with_rows(response, count):
    opening = json.dumps(response).encode().removesuffix(b"}}")
    return b'%s,"structuredContent":{"rows":[%s]}}}\n' % (opening, b",".join([ROW] * count))


def serve_connection(connection, listing):
    with connection, connection.makefile("rb") as stream:
        length = 0
        for line in stream:
            if line.lower().startswith(b"content-length:"):
                length = int(line[15:])
            elif line == b"\r\n":
                body, status = b"", b"405 Method Not Allowed"  # it has no stream to GET
                if length:
                    body = answer(stream.read(length), listing)
                    status, length = b"200 OK" if body else b"202 Accepted", 0
                head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
                connection.sendall(head % (status, len(body)) + body)


def serve_http(port, listing):
    import socket
    import threading

    listener = socket.create_server(("127.0.0.1", port))
    while True:
        threading.Thread(target=serve_connection, args=(listener.accept()[0], listing), daemon=True).start()


def main(arguments):
    listing = tools(int(arguments[0]) if arguments and arguments[0].isdigit() else 2)
    if "--http" in arguments:
        serve_http(int(arguments[-1]), listing)
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(answer(line, listing))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
