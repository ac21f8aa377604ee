"""Runs a `Server` on stdio, or on loopback over Streamable HTTP or the older SSE transport."""

import argparse
import json
import sys
import threading


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--era", choices=("legacy", "modern", "both"), default="legacy")
    parser.add_argument("--http", metavar="PORT_FILE", help="serve /mcp on a free port, and write it here")
    parser.add_argument("--sse", metavar="PORT_FILE", help="the same for the older transport, at /sse")
    parser.add_argument("--port", type=int, default=0, help="use this port, to come back after a crash")
    return parser


def run(server, options, noise=False):
    if options.http or options.sse:
        from tests.support.http_transport import serve_http

        serve_http(server, options.http or options.sse, options.port, old_sse=bool(options.sse))
    else:
        _serve_stdio(server, noise)


def _serve_stdio(server, noise):
    from tests.support.server import Connection

    lock = threading.Lock()
    chatter = b'Listening on stdio...\n\xff\xfe not UTF-8\n{"level": "info"}\n\n' if noise else b""

    def send(message):
        if message is not None:
            with lock, open(1, "wb", closefd=False) as stdout:
                stdout.write(chatter + json.dumps(message).encode() + b"\n")

    connection = Connection(send)
    for line in sys.stdin.buffer:
        if line.strip():
            server.receive(json.loads(line), connection)
