"""Raw HTTP, and servers under tight limits."""

import contextlib
import http.client
import json
import socket
import sys

from tests.support.proxy import HttpProxy, eventually, free_port
from tests.support.waiting import TIMEOUT


def dial(port, data=b""):
    link = socket.create_connection(("127.0.0.1", port), TIMEOUT)
    link.sendall(data)
    return link


def head(request_line="POST /mcp", **headers):
    fields = {"host": "localhost", "content_type": "application/json", **headers}
    lines = [f"{request_line} HTTP/1.1", *(f"{name.replace('_', '-')}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def response_on(link):
    """Its status and its body."""
    with contextlib.closing(http.client.HTTPResponse(link)) as response:
        response.begin()
        return response.status, response.read().decode()


def exchange(port, data):
    with dial(port, data) as link:
        return response_on(link)


def is_closed(link):
    try:
        link.setblocking(False)
        return link.recv(1, socket.MSG_PEEK) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def take(request_id, value, gate=""):
    """A call to the costly server's `take`, whose arguments hold this JSON text."""
    start = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"costly__take",' % request_id
    return b'%s"arguments":{"gate":"%s","n":%d,"value":%s}}}' % (start, gate.encode(), request_id, value)


def initialize(client, **capabilities):
    """The HTTP response to a new session's first request, by a client that has made no handshake."""
    params = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client.info}
    return client.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}))


def ping(client, session_id):
    return client.write('{"jsonrpc":"2.0","id":1,"method":"ping"}', {"mcp-session-id": session_id}).status


def command_with(*, descriptors=None, **constants):
    """`mcp-durable`, with a limit on its open files, or with constants such as `gateway__room___PATIENCE` changed."""
    lines = ["import importlib, resource"]
    if descriptors:
        lines.append(f"resource.setrlimit(resource.RLIMIT_NOFILE, ({descriptors}, {descriptors}))")
    for name, value in constants.items():
        *module, constant = name.split("__", name.count("__"))
        lines.append(f"module = importlib.import_module('mcp_durable.{'.'.join(module)}')")
        lines.append(f"assert module.{constant}; module.{constant} = {value!r}")
    return [sys.executable, "-c", "\n".join([*lines, "from mcp_durable.cli import main", "main()"])]


def serve_with(proxy, **limits):
    """`proxy.serve_http`, by `command_with`."""
    if not proxy.catalog.exists():
        proxy.configure()
    port = free_port()
    process, log = proxy.spawn([*command_with(**limits), "serve", "--http", f"127.0.0.1:{port}"])
    server = HttpProxy(proxy, process, port, log)
    eventually(lambda: process.poll() is not None or server.status("/readyz") == 200, 60, log.read_text, 0.1)
    assert process.poll() is None, server.stderr
    return server
