"""Which paths and methods the HTTP server answers."""

import json

from tests.support.client import HttpClient, Pending
from tests.support.proxy import http_status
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


def test_a_session_outlives_the_stream_that_a_new_one_replaces(proxy):
    client = proxy.serve_http().connect()
    first, client._listening = client._listening, Pending(client, "GET")
    client._read_later(client._open("GET", None, {}), client._listening)
    assert first.ended.wait(TIMEOUT)
    client.call("bank__notify", {"method": "notifications/prompts/list_changed"})
    client.wait_for_notification("notifications/prompts/list_changed")


def test_a_stdio_worker_imports_nothing_of_the_http_server(proxy):
    proxy.configure({})
    done = proxy.run("serve", env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mcp_durable.gateway.stdio" in imported
    assert not imported & {"starlette", "uvicorn", "jwt"}
