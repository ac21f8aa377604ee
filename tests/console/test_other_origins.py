"""A page on another origin as an MCP client, in Chromium."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.protocol import MODERN

CLIENT = """async ([url, method, headers, message]) => {
    const usual = { "content-type": "application/json", accept: "application/json, text/event-stream" };
    const body = message && JSON.stringify({ jsonrpc: "2.0", id: 1, ...message });
    try {
        const response = await fetch(url, { method, headers: { ...usual, ...headers }, body });
        return { status: response.status, headers: Object.fromEntries(response.headers), text: await response.text() };
    } catch {
        return "blocked";
    }
}"""
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "page", "version": "1"}}
INITIALIZE = {"method": "initialize", "params": HELLO}


@pytest.fixture
def site():
    """The port of a server of empty pages. Every name under `.localhost` is another origin there."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def page_at(browser):
    """Opens a page at an origin, and gives its `fetch`."""
    with browser.new_context() as context:

        def open_page(origin):
            page = context.new_page()
            page.goto(origin)
            return lambda url, message=None, method="POST", **headers: page.evaluate(
                CLIENT, [url, method, {name.replace("_", "-"): value for name, value in headers.items()}, message]
            )

        yield open_page


def charge(ref, **more):
    return {"method": "tools/call", "params": {"name": "bank__charge", "arguments": {"ref": ref, "sleep": 0.2}, **more}}


def test_with_no_token_only_a_listed_origin_can_call(proxy, site, page_at):
    proxy.configure(allowed_origins=[f"http://app.localhost:{site}/"])
    url, fetch = proxy.serve_http().url, page_at(f"http://app.localhost:{site}")
    session = {"mcp_session_id": fetch(url, INITIALIZE)["headers"]["mcp-session-id"]}
    streamed = fetch(url, charge("a"), mcp_protocol_version="2025-11-25", **session)["text"]
    primed = streamed.partition("\n")[0].removeprefix("id: ")
    assert '"ref":"a"' in fetch(url, None, "GET", last_event_id=primed, **session)["text"]
    assert [fetch(url, None, "DELETE", **session)["status"] for _ in range(2)] == [200, 404]

    meta = {"io.modelcontextprotocol/clientInfo": HELLO["clientInfo"]}
    meta |= {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
    mirrored = {"mcp_protocol_version": MODERN, "mcp_method": "tools/call", "mcp_name": "bank__charge"}
    assert '"ref":"b"' in fetch(url, charge("b", _meta=meta), mcp_param_region="eu", **mirrored)["text"]

    for origin in (f"http://127.0.0.1:{site}", f"http://other.localhost:{site}"):
        assert page_at(origin)(url, charge("c", _meta=meta), **mirrored) == "blocked"
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects()] == ["a", "b"]


def test_where_a_token_is_needed_a_local_page_reads_the_challenge_and_never_the_console(proxy, site, page_at):
    proxy.configure(auth="tokens", allowed_origins=["http://app.localhost:*"])
    server, fetch = proxy.serve_http(), page_at(f"http://127.0.0.1:{site}")
    refused = fetch(server.url, INITIALIZE)
    assert (refused["status"], refused["headers"]["www-authenticate"]) == (401, "Bearer")
    token = proxy.cli("delegate", "--to", "page", "--scope", "bank/*")["token"]
    assert fetch(server.url, INITIALIZE, authorization=f"Bearer {token}")["status"] == 200
    listed = page_at(f"http://app.localhost:{site}")
    assert listed(server.url, INITIALIZE)["status"] == 401
    for path in ("/console/", "/console/api/calls"):
        assert listed(server.base + path, None, "GET") == "blocked"
