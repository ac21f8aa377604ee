"""Which paths and methods the HTTP server answers."""

import json
from urllib.parse import urljoin, urlsplit
from urllib.request import Request, urlopen

from tests.support.client import HttpClient, Pending
from tests.support.issuer import Issuer
from tests.support.proxy import http_status
from tests.support.relay import Relay
from tests.support.waiting import TIMEOUT

STATUSES = {
    "GET /healthz": 200,
    "HEAD /readyz/": 200,
    "OPTIONS /readyz": 200,
    "GET /mcp": 405,
    "PUT /mcp": 405,
    "DELETE /mcp": 405,
    "HEAD /sse": 405,
    "GET /messages": 405,
    "GET /": 404,
    "GET /console": 404,
    "GET /.well-known/oauth-protected-resource/mcp": 404,
}


def test_each_route_answers_only_its_methods(proxy):
    server = proxy.serve_http()
    assert {each: http_status(server.url, *reversed(each.split())) for each in STATUSES} == STATUSES
    refused = server.connect(handshake=False).write(None, method="PUT")
    assert (refused.headers["allow"], json.loads(refused.body)["error"]["code"]) == ("POST", -32600)
    assert "Traceback" not in server.stderr


def test_a_trailing_slash_is_served_without_a_redirect(proxy):
    with HttpClient(proxy.serve_http().url + "/") as client:
        assert client.call("bank__echo", {"text": "a"})["structuredContent"] == {"text": "a"}


def test_under_a_prefix_a_client_is_sent_to_urls_inside_it(proxy):
    with Issuer("https://mcp.example/team/mcp") as issuer:
        proxy.configure(auth=issuer.auth())
        with Relay(proxy.serve_http().port, "/team") as relay:
            challenge = HttpClient(f"{relay.base}/mcp", handshake=False).write("{}").headers["www-authenticate"]
            metadata = urlsplit(challenge.split('"')[1])
            assert (metadata.netloc, http_status(relay.base, metadata.path)) == ("mcp.example", 200)
            with urlopen(Request(f"{relay.base}/sse/", headers=issuer.bearer("ada")), timeout=TIMEOUT) as stream:
                endpoint = next(line for line in stream if line.startswith(b"data: "))[6:].decode()
            assert urljoin(stream.url, endpoint).startswith(f"{relay.base}/messages?session=")


def test_a_session_outlives_the_stream_that_a_new_one_replaces(proxy):
    client = proxy.serve_http().connect()
    first, client._listening = client._listening, Pending(client, "GET")
    client._read_later(client._open("GET", None, {}), client._listening)
    assert first.ended.wait(TIMEOUT)
    client.call("bank__notify", {"method": "notifications/prompts/list_changed"})
    client.wait_for_notification("notifications/prompts/list_changed")


def test_a_stdio_worker_imports_nothing_of_the_http_server(proxy):
    proxy.configure({})
    done = proxy.run("serve", env={"PYTHONPROFILEIMPORTTIME": 1, "MCP_DURABLE_NO_DETACH": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mcp_durable.gateway.stdio" in imported
    assert not imported & {"starlette", "uvicorn", "jwt"}
