"""A server that writes whatever bytes a test asks for: on stdio, or with `--http` or `--sse` as the bank does.

Its tools are `read` and `write`, which do the same. Each call is a "received" in the ledger, and takes:

    parts    what to send ahead of the answer, as [text, times] pairs. The text is Latin-1, with ID for the request's id
             and NUMBER for a count. With `times` null it goes on until the reader has gone
    to       "stderr"; or on HTTP "json" (a plain body), "stream" (unframed, in an event stream) or "socket".
             By default the parts make one message, or with `each`, every repetition does
    answer   false: the parts are all that it sends
    status   of a plain body

With `--pages TEXT`, each listing has pages without end, whose items are that text.
"""

import argparse
import contextlib
import itertools
import json
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support.ledger import Ledger

SCHEMA = {"type": "object"}
TOOLS = [
    {"name": "read", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "write", "inputSchema": SCHEMA},
]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {}}, "serverInfo": {"name": "raw"}}
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def answer_to(message):
    method, result = message["method"], {"content": [{"type": "text", "text": "fine"}]}
    if method == "initialize":
        result = HELLO
    elif method == "tools/list":
        result = {"tools": TOOLS}
    elif method == "resources/list":
        result = {"resources": []}
    if options.pages and method.endswith("/list"):
        items = json.loads(f"[{','.join([options.pages] * 5000)}]")
        result = {method.partition("/")[0]: items, "nextCursor": str(message["id"])}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()


def pieces(message, given, before=b"", after=b""):
    each = given.get("each")
    yield b"" if each or not given.get("parts") else before
    for text, times in given.get("parts", ()):
        piece = text.replace("ID", str(message["id"])).encode("latin-1")
        piece = before + piece + after if each else piece
        at_once = 1 if b"NUMBER" in piece else max(1, 2**16 // max(len(piece), 1))
        for done in itertools.count(0, at_once) if times is None else range(0, times, at_once):
            yield piece.replace(b"NUMBER", b"%d" % done) * (at_once if times is None else min(at_once, times - done))
    yield b"" if each or not given.get("parts") else after


def arguments_of(message):
    if message["method"] != "tools/call":
        return {}
    ledger.append("received", tool=message["params"]["name"], tag=message["params"]["arguments"].get("tag"))
    return message["params"]["arguments"]


def respond(message, given, before, after):
    yield from pieces(message, given) if given.get("to") == "stream" else pieces(message, given, before, after)
    if given.get("answer", True):
        yield before + answer_to(message) + after


def serve_stdio():
    for line in sys.stdin.buffer:
        if "id" in (message := json.loads(line)) and "method" in message:
            if (given := arguments_of(message)).get("to") == "stderr":
                sys.stderr.buffer.writelines(pieces(message, given))
                given = {}
            sys.stdout.buffer.writelines(respond(message, given, b"", b"\n"))
            sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    outbox = None

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if not options.sse:
            return self.reply(405)
        outbox = Handler.outbox = queue.SimpleQueue()
        self.wfile.write(STREAM)
        self.chunks([b"event: endpoint\ndata: /messages\n\n"])
        while True:
            self.chunks(outbox.get())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "id" not in message or "method" not in message:
            return self.reply(202)
        given = arguments_of(message)
        events = respond(message, given, b"data: ", b"\n\n")
        if options.sse:
            Handler.outbox.put(events)
            return self.reply(202)
        if given.get("to") == "json":
            return self.reply(given.get("status", 200), b"".join(pieces(message, given)))
        if given.get("to") == "socket":
            self.close_connection = True
            return self.wfile.writelines(pieces(message, given))
        self.wfile.write(STREAM)
        self.chunks(events)
        return self.wfile.write(b"0\r\n\r\n")

    def chunks(self, parts):
        for part in filter(None, parts):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))

    def reply(self, status, body=b""):
        head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--ledger", "--http", "--sse", "--pages"):
        parser.add_argument(flag)
    options = parser.parse_args()
    ledger = Ledger(options.ledger)
    if port_file := options.http or options.sse:
        listener = Listener(("127.0.0.1", 0), Handler)
        Path(f"{port_file}.draft").write_text(str(listener.server_port))
        Path(f"{port_file}.draft").replace(port_file)
        listener.serve_forever()
    serve_stdio()
