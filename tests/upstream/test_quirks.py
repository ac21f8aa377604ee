"""What an official client takes from a server directly, it gets through the proxy, and no write is sent twice."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.holds.kit import words
from tests.support import tools
from tests.support.proxy import COMMAND
from tests.upstream.kit import call, outcome
from tests.upstream.quirky_server import FORGOTTEN, IDS, TEXTS

HERE = Path(__file__).parent
OVER_HTTP = [
    *("a BOM", "a BOM before events", "a wrong charset", "Latin-1 in events"),
    *("202, then on the stream", "no events, then on the stream", "a comment, then on the stream"),
]
ERRORS = [
    *("an error with no id", "an event of an error with no id"),
    *(f"{status} with its error" for status in (400, 409, 500, 503)),
]
MISLABELLED = [
    *("JSON labelled as events", "events labelled as JSON", "JSON labelled as text", "an event that is not ended"),
]


@pytest.fixture
def command(proxy):
    proxy.configure({})
    return [sys.executable, "-S", str(HERE / "quirky_server.py"), "--ledger", str(proxy.ledger.path)]


def effects(proxy, argument):
    return Counter(each["arguments"].get(argument) for each in proxy.ledger.effects())


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_gets_the_same_answers(proxy, command, transport):
    quirks, servers = [*IDS, *TEXTS], [command, [COMMAND, "serve", "--", *command]]
    if transport == "http":
        url = proxy.start_upstream(command)
        quirks, servers = quirks + OVER_HTTP, [url, [COMMAND, "serve", "--url", url]]
    client = [tools.node(), HERE / "typescript_client.mjs", tools.node_modules(), *map(json.dumps, (servers, quirks))]
    done = subprocess.run(client, env=proxy.env, cwd=proxy.workspace, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    direct, wrapped = json.loads(done.stdout)
    assert wrapped == direct
    assert direct["Latin-1"] == ["caf\ufffd"]
    assert effects(proxy, "quirk") == dict.fromkeys(quirks, 2)


@pytest.mark.anyio
async def test_the_python_client_gets_the_same_errors(proxy, command):
    async def errors_at(server):
        found = {}
        async with Client(server, mode="legacy") as client:
            for quirk in ERRORS:
                with pytest.raises(MCPError) as raised:
                    await client.call_tool("act", {"quirk": quirk})
                found[quirk] = raised.value.code, raised.value.message
        return found

    url = proxy.start_upstream(command)
    wrapper = StdioServerParameters(command=COMMAND, args=["serve", "--url", url], env=proxy.env, cwd=proxy.workspace)
    assert await errors_at(wrapper) == await errors_at(url) == dict.fromkeys(ERRORS, (-32001, "No funds"))
    assert effects(proxy, "quirk") == dict.fromkeys(ERRORS, 2)


def test_a_body_is_read_as_what_it_is_whatever_its_label(proxy, command):
    client = proxy.connect(args=["--url", proxy.start_upstream(command)])
    assert [words(client.call("act", {"quirk": quirk})) for quirk in MISLABELLED] == ["done"] * len(MISLABELLED)
    assert effects(proxy, "quirk") == dict.fromkeys(MISLABELLED, 1)


@pytest.mark.anyio
@pytest.mark.parametrize("how", FORGOTTEN)
async def test_a_forgotten_session_costs_at_most_one_call(world, command, how):
    upstream = await world.ready(world.entry(transport="http", url=world.proxy.start_upstream(command)))

    async def is_answered(**arguments):
        exchange = call(upstream, "act", arguments)
        await outcome(exchange)
        return not exchange.answer.exception() and "result" in exchange.answer.result()

    status, named = FORGOTTEN[how]
    assert await is_answered(quirk="forget", how=how)
    sent_again = await is_answered(ref="first")
    assert sent_again is (status == 401 or (status in (403, 404, 410) and not named))
    assert await is_answered(ref="second")
    assert await is_answered(quirk="forget", how=how)
    assert await is_answered(ref="third")
    assert effects(world.proxy, "ref") == Counter({None: 2, "first": sent_again, "second": 1, "third": 1})


def test_a_write_that_was_taken_before_its_session_was_forgotten_is_not_sent_again(proxy, command):
    client = proxy.connect(args=["--url", proxy.start_upstream(command)])
    refused = client.request("tools/call", {"name": "act", "arguments": {"quirk": "act and forget"}})
    assert refused["error"]["message"] == "Session not found"
    assert "done" in words(client.call("act", {"quirk": "none"}))
    assert effects(proxy, "quirk") == {"act and forget": 1, "none": 1}
