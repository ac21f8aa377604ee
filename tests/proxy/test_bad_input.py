"""A bad frame, a bad catalog or a bad server costs only itself."""

import pytest

from tests.support.client import MODERN, RpcError, answer_in
from tests.support.proxy import call_meta, eventually


def frame(request_id, arguments):
    params = f'{{"name":"bank__echo","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":{request_id},"method":"tools/call","params":{params}}}'


BAD_FRAMES = [
    ("not json", -32700, None, "not valid JSON"),
    (b'{"a": "\xff"}', -32700, None, "not valid JSON"),
    (frame(900, '{"amount":NaN}'), -32700, 900, "NaN is not a JSON number"),
    ("42", -32600, None, "must be an object"),
    ("[]", -32600, None, "batch has 0"),
    ('{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600, None, "id must be"),
    ('{"jsonrpc":"2.0","id":901,"method":"tools/call","params":[1]}', -32602, 901, "must be objects"),
    (frame(902, '"text"'), -32602, 902, "must be an object"),
    (frame(903, '{"a":' + "[" * 300 + "]" * 300 + "}"), -32600, 903, "nested 303 levels deep; the limit is 200"),
    (frame(904, "[" * 200_000 + "]" * 200_000), -32600, 904, "the limit is 200"),
    ('{"jsonrpc":"2.0","id":905,"method":"no/such"}', -32601, 905, "no/such"),
]


def test_a_bad_frame_on_stdio_gets_an_error_and_the_connection_lives(proxy):
    client = proxy.connect()
    oversized = (frame(906, '{"text":"' + "x" * 2**26 + '"}'), -32600, 906, "the limit is 67108864")
    for body, code, request_id, says in [*BAD_FRAMES, oversized]:
        before = len(client.messages)
        client.write((body if isinstance(body, bytes) else body.encode()) + b"\r\n")
        (response,) = eventually(lambda before=before: client.messages[before:])
        assert (response["id"], response["error"]["code"], says in response["error"]["message"]) == (
            request_id,
            code,
            True,
        )
    assert client.call("bank__echo", {"text": "alive"})["structuredContent"] == {"text": "alive"}
    assert len(proxy.ledger.entries("received")) == 1


def test_a_bad_request_on_http_gets_an_error_and_the_session_lives(proxy):
    proxy.configure(max_frame_size="1MB")
    client = proxy.serve_http().connect()
    for body, code, request_id, says in BAD_FRAMES:
        response = answer_in(client.write(body))
        assert (response["id"], response["error"]["code"], says in response["error"]["message"]) == (
            request_id,
            code,
            True,
        )
    too_large = client.write(frame(1, '{"text":"' + "x" * 1_000_000 + '"}'))
    assert (too_large.status, b"the limit is 1000000" in too_large.body) == (413, True)
    for header, value, status in (
        ("mcp-session-id", None, 400),
        ("mcp-session-id", "x", 404),
        ("content-type", "text/plain", 415),
    ):
        assert client.write(frame(1, "{}"), {header: value}).status == status
    assert client.call("bank__echo", {"text": "alive"})["structuredContent"] == {"text": "alive"}


@pytest.mark.parametrize("front", ["stdio", "http"])
def test_a_batch_is_answered_as_one(proxy, front):
    batch = f'[{frame(71, "{}")},{{"jsonrpc":"2.0","method":"notifications/x"}},7,{frame(72, "{}")}]'
    if front == "http":
        responses = answer_in(proxy.serve_http().connect("2025-03-26").write(batch))
    else:
        client = proxy.connect("2025-03-26")
        client.write(batch + "\n")
        responses = eventually(lambda: client.messages[1:] if len(client.messages) == 4 else None)
    assert {each["id"]: "result" in each for each in responses} == {71: True, 72: True, None: False}


def test_a_decimal_reaches_the_upstream_and_the_journal_digit_for_digit(proxy):
    client = proxy.connect()
    client.write(frame(5, '{"amount":1234567890.12345678901234567890}') + "\n")
    eventually(lambda: client.messages[1:])
    assert "1234567890.12345678901234567890" in proxy.run("calls", "--json").stdout


def test_a_broken_catalog_names_its_file_line_and_cause(proxy):
    proxy.catalog.write_text('{\n  "mcpServers": {\n    "bank": {"command" "x"}\n  }\n}\n')
    done = proxy.run("serve")
    assert (done.returncode, done.stdout) == (2, "")
    assert str(proxy.catalog) in done.stderr
    assert "3" in done.stderr.replace(str(proxy.catalog), "")


def test_a_missing_mute_or_crashing_server_costs_only_its_own_tools(proxy):
    proxy.configure(
        {
            "missing": {"command": "no-such-program"},
            "mute": proxy.bank("--mute"),
            "crashing": {"command": "sh", "args": ["-c", "echo 'DATABASE_URL is not set' >&2; exit 3"]},
            "bank": proxy.bank("--noise"),
        }
    )
    client = proxy.connect()
    assert {tool["name"].partition("_")[0] for tool in client.tools()} == {"bank", "durable"}
    assert client.listing("prompts/list", "prompts")
    assert call_meta(client.call("bank__charge"))["effect"] == "applied"
    with pytest.raises(RpcError, match="DATABASE_URL is not set"):
        client.call("crashing__anything")
    assert "no-such-program" in client.stderr
    assert "no-such-program" in proxy.run("status").stdout


def test_a_server_that_is_down_is_listed_from_its_stored_copy_and_fails_with_no_effect(proxy):
    switch = proxy.root / "broken"
    script = f'test -e "{switch}" && exit 1; exec "$@"'
    proxy.configure({"bank": {"command": "sh", "args": ["-c", script, "sh", *proxy.bank_command()]}})
    listed = proxy.connect().tools()
    switch.touch()
    client = proxy.connect()
    assert (client.tools(), client.introduction["instructions"]) == (listed, "Amounts are in cents.")
    refused = client.call("bank__charge", meta={"mcp-durable/idempotency-key": "k"})
    assert (refused["isError"], call_meta(refused)["state"], call_meta(refused)["effect"]) == (True, "failed", "none")
    switch.unlink()
    eventually(lambda: not client.call("bank__charge", meta={"mcp-durable/idempotency-key": "k"}).get("isError"))
    assert len(proxy.ledger.effects()) == 1


def test_a_stale_session_is_renewed(proxy):
    proxy.configure({"bank": (entry := proxy.bank(transport="http"))})
    client = proxy.connect(MODERN)
    client.call("bank__charge", {"ref": "a"})
    proxy.forget_sessions(entry)
    assert call_meta(client.call("bank__charge", {"ref": "b"}))["effect"] == "applied"
    assert len(proxy.ledger.effects()) == 2
