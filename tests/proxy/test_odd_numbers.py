"""NaN, the infinities and numbers past a float's range reach a caller as they would with no proxy."""

import asyncio
import base64
import json
import math
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.console.kit import Console
from tests.evidence.kit import exported, leave
from tests.support import odd_numbers, tools
from tests.support.client import MODERN
from tests.support.collector import Collector
from tests.support.proxy import COMMAND, call_id, call_meta

NUMBERS = ["NaN", "-Infinity", "1e999"]
PLACES = ["result", "error", "progress", "arguments"]

# A line that this client cannot parse goes to `onerror`, and its request is never answered.
TYPESCRIPT = """
const [sdk, number, command, ...args] = process.argv.slice(1);
const { Client } = await import(`${sdk}/client/index.js`);
const { StdioClientTransport } = await import(`${sdk}/client/stdio.js`);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const outcome = (request) => new Promise((resolve) => {
  client.onerror = (error) => resolve(error.name);
  request.then(resolve, (error) => resolve(error.data));
});
console.log(await outcome(client.listPrompts().then((listed) => listed.prompts[0]._meta)));
for (const where of ["result", "error", "arguments", "progress"]) {
  const options = { onprogress: (progress) => console.log(progress.total) };
  const call = client.callTool({ name: "measure", arguments: { where, value: Number(number) } }, undefined, options);
  console.log(await outcome(call.then((result) => result.structuredContent)));
}
await client.close();
"""


def meter(number):
    return [sys.executable, odd_numbers.__file__, number]


def both_ways(proxy, number):
    proxy.configure({})
    return meter(number), [COMMAND, "serve", "--", *meter(number)]


def strictly(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("number", NUMBERS)
def test_the_python_client_gets_what_it_gets_directly(proxy, number):
    async def seen(command):
        server = StdioServerParameters(command=command[0], args=command[1:], env=proxy.env, cwd=proxy.workspace)
        found = []

        async def progressed(progress, total, message):
            found.append(total)

        async with Client(server, mode="legacy") as client:
            found.append((await client.list_prompts()).prompts[0].meta)
            for where in PLACES:
                try:
                    arguments = {"where": where, "value": float(number)}
                    result = await client.call_tool("measure", arguments, progress_callback=progressed)
                    found.append(result.structured_content)
                except MCPError as error:
                    found.append(error.data)
        return repr([each for each in found if each is not None])  # a heartbeat has no total

    direct, proxied = (asyncio.run(seen(command)) for command in both_ways(proxy, number))
    assert (proxied, direct.count(repr(float(number)))) == (direct, 4)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("number", NUMBERS)
def test_the_typescript_client_gets_what_it_gets_directly(proxy, number):
    sdk = tools.node_modules() / "@modelcontextprotocol/sdk/dist/esm"

    def seen(command):
        node = [tools.node(), "--input-type=module", "-e", TYPESCRIPT, "--", sdk, number, *command]
        done = subprocess.run(node, env=proxy.env, cwd=proxy.workspace, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return [line for line in done.stdout.splitlines() if line != "undefined"]

    direct, proxied = map(seen, both_ways(proxy, number))
    assert (proxied, direct[1]) == (direct, "{ value: Infinity }" if number == "1e999" else "SyntaxError")


def test_nan_is_replayed_and_whatever_reports_on_it_stays_json(proxy, store):
    command, *args = meter("NaN")
    with Collector() as backend:
        telemetry = {"endpoint": backend.url, "capture_payloads": True}
        proxy.configure({"meter": {"command": command, "args": args}}, telemetry=telemetry)
        key, arguments = {"mcp-durable/idempotency-key": "k"}, {"where": "result"}
        client = proxy.connect()
        assert client.tools()[0]["inputSchema"]["properties"]["value"] == {"type": "number"}
        first = client.call("meter__measure", arguments, key)
        failed = client.start("meter__measure", {"where": "error"}).wait()
        assert math.isnan(failed["error"]["data"]["value"])
        assert "NaN" in backend.wait_for_span("execute_tool", call_id(first)).attributes["gen_ai.tool.call.result"]
        leave(proxy, client)
        again = proxy.serve_http().connect(MODERN).call("meter__measure", arguments, key)
    assert (call_id(again), call_meta(again)["effect"]) == (call_id(first), "applied")
    assert all(math.isnan(each["structuredContent"]["value"]) for each in (first, again))
    assert (proxy.workspace / "effects").read_text().split() == ["result", "error"]

    records = [strictly(proxy.run("show", each["id"], "--json").stdout) for each in proxy.calls()]
    assert records[0]["error"]["data"] == records[1]["result"]["structuredContent"] == {"value": "NaN"}
    assert '"value": NaN' in proxy.run("show", call_id(first)).stdout
    assert exported(proxy)
    for line in (proxy.workspace / "receipts.jsonl").read_text().splitlines():
        strictly(base64.b64decode(strictly(line)["payload"]))
    console = Console.start(proxy)
    assert strictly(console.request(f"api/call?id={call_id(first)}").text)["state"] == "completed"
    assert '"value": NaN' in console.get("payload", id=call_id(first), part="result")["text"]
