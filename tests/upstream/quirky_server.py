"""A server that answers as some real ones do, and as at least one official client takes. On stdio, or with `--http`.

Its one tool, `act`, is a write. Each call is an "effect" in the ledger, and its `quirk` says how it is answered. On
HTTP the quirk `forget` ends the session, and its `how` names the entry of `FORGOTTEN` that the session then gets.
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

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
TOOLS = [{"name": "act", "inputSchema": {"type": "object"}}]
JSON, EVENTS, BOM = "application/json", "text/event-stream", b"\xef\xbb\xbf"
IDS = {"id 1.0": b"%d.0", "id 1e0": b"%de0", 'id "1"': b'"%d"', 'id "1.0"': b'"%d.0"'}
TEXTS = {"Latin-1": b"caf\xe9", "a cut character": b"a\xe2\x82", "surrogates": b"\xed\xa0\xbd\xed\xb8\x80"}
FORGOTTEN = {
    "404": (404, False),
    "404 with the id": (404, True),
    "404 but for pings": (404, True),
    "400": (400, False),
    "400 with the id": (400, True),
    "401": (401, False),
    "401 with the id": (401, True),
    "403": (403, False),
    "410": (410, False),
    "422": (422, False),
    "500": (500, False),
    "500 with the id": (500, True),
    "200 with the id": (200, True),
}
"""The status, and whether the error names the request."""


def error(request_id, words="No funds"):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": {"code": -32001, "message": words}}).encode()


def answer_to(message):
    """Its quirk, and its answer."""
    params, request_id = message.get("params", {}), message["id"]
    if message["method"] != "tools/call":
        result = {"initialize": HELLO, "tools/list": {"tools": TOOLS}, "ping": {}}.get(message["method"])
        answer = {"error": {"code": -32601, "message": "Unknown"}} if result is None else {"result": result}
        return "", json.dumps({"jsonrpc": "2.0", "id": request_id, **answer}).encode()
    ledger.append("effect", tool="act", arguments=params["arguments"])
    quirk = params["arguments"].get("quirk", "")
    spelling, text = IDS.get(quirk, b"%d"), TEXTS.get(quirk, b"done")
    answer = b'{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"%s"}]}}'
    return quirk, answer % (spelling % request_id, text)


def event(data):
    return b"data: %s\n\n" % data


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    numbers, streams, forgotten = itertools.count(1), {}, {}

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_DELETE(self):
        self.reply(200)

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        while True:
            self.wfile.write(self.streams[self.headers["mcp-session-id"]].get())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session, method = self.headers["mcp-session-id"], message.get("method")
        how = self.forgotten.get(session)
        if how and not (method == "ping" and "pings" in how):
            status, named = FORGOTTEN[how]
            return self.reply(status, error(message.get("id") if named else None, "Session not found"))
        if "id" not in message or method is None:
            return self.reply(202)
        if method == "initialize":
            self.streams[session := str(next(self.numbers))] = queue.SimpleQueue()
        quirk, answer = answer_to(message)
        if quirk == "forget":
            self.forgotten[session] = message["params"]["arguments"]["how"]
        if quirk == "act and forget":
            self.forgotten[session] = "404 with the id"
            return self.reply(404, error(message["id"], "Session not found"))
        in_place_of_json = {
            "a BOM": (200, BOM + answer, JSON),
            "a BOM before events": (200, BOM + event(answer), EVENTS),
            "a wrong charset": (200, answer.replace(b"done", "café".encode()), f"{JSON}; charset=ISO-8859-1"),
            "Latin-1 in events": (200, event(answer).replace(b"done", b"caf\xe9"), EVENTS),
            "JSON labelled as events": (200, answer, EVENTS),
            "events labelled as JSON": (200, event(answer), JSON),
            "JSON labelled as text": (200, answer, "text/plain"),
            "an event that is not ended": (200, event(answer).rstrip(), EVENTS),
            "an error with no id": (200, error(None), JSON),
            "an event of an error with no id": (200, event(error(None)), EVENTS),
            **{f"{status} with its error": (status, error(message["id"]), JSON) for status in (400, 409, 500, 503)},
            "202, then on the stream": (202, b"Accepted", "text/plain"),
            "no events, then on the stream": (200, b"", EVENTS),
            "a comment, then on the stream": (200, b": working\n\n", EVENTS),
        }
        self.reply(*in_place_of_json.get(quirk, (200, answer, JSON)), session=session)
        if quirk.endswith("on the stream"):
            self.streams[session].put(event(answer))
        return None

    def reply(self, status, body=b"", kind=JSON, session=None):
        head = f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n"
        head += f"mcp-session-id: {session}\r\n" if session else ""
        self.wfile.write(f"{head}\r\n".encode() + body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--ledger", "--http"):
        parser.add_argument(flag)
    options = parser.parse_args()
    ledger = Ledger(options.ledger)
    if options.http:
        listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        Path(f"{options.http}.draft").write_text(str(listener.server_port))
        Path(f"{options.http}.draft").replace(options.http)
        listener.serve_forever()
    for line in sys.stdin.buffer:
        if "id" in (message := json.loads(line)) and "method" in message:
            sys.stdout.buffer.write(answer_to(message)[1] + b"\n")
            sys.stdout.flush()
