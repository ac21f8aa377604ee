"""The official SDKs' clients, behind a relay that has a path prefix and cuts their streams."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.proxy import eventually
from tests.support.relay import Relay

pytestmark = pytest.mark.timeout(400)

SCRIPTS = Path(__file__).with_name("sdk_clients")


class Sdk:
    def __init__(self, command, url):
        self._process = subprocess.Popen([*command, url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def start(self, name, arguments):
        print(json.dumps({"name": name, "arguments": arguments}), file=self._process.stdin, flush=True)

    def result(self):
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture
def with_each_sdk(proxy):
    """Runs `work(name, client, relay)` for all four side by side, at one server."""
    typescript = [tools.node(), SCRIPTS / "client.mjs", tools.node_modules()]
    commands = {
        "typescript-1": [*typescript, "1"],
        "typescript-2": [*typescript, "2"],
        "python-1": [tools.python_env("mcp-proxy") / "python", SCRIPTS / "client.py"],
        "python-2": [sys.executable, SCRIPTS / "client.py"],
    }

    def run(path, work):
        server = proxy.serve_http()
        with ThreadPoolExecutor(len(commands)) as pool, contextlib.ExitStack() as stack:
            running = []
            for name, command in commands.items():
                relay = stack.enter_context(Relay(server.port, "/team/tools"))
                client = stack.enter_context(contextlib.closing(Sdk(command, relay.base + path)))
                running.append(pool.submit(work, name, client, relay))
            for each in running:
                each.result(120)
        assert "Traceback" not in server.stderr

    return run


def effects(proxy, ref):
    return [each for each in proxy.ledger.effects("charge") if each["arguments"]["ref"] == ref]


def test_a_cut_stream_is_resumed_with_one_effect_and_a_repeat_then_runs(proxy, with_each_sdk):
    def work(name, client, relay):
        # The call ends while its client is away; after it is back; and into a cut that the server does not notice.
        for case in ("away", "back", "unnoticed"):
            ref, gate = f"{name}-{case}", proxy.gate()
            client.start("bank__charge", arguments := {"ref": ref, "amount": 5, "gate": gate.path})
            eventually(lambda ref=ref: relay.streaming(ref.encode()), 60).cut(unnoticed=case == "unnoticed")
            if case == "back":
                eventually(lambda: relay.streaming(b"last-event-id")).cut()
                eventually(lambda: relay.streaming(b"last-event-id"))
            gate.open()
            assert (client.result()["structuredContent"]["ref"], len(effects(proxy, ref))) == (ref, 1)
            client.start("bank__charge", arguments)
            assert (client.result()["structuredContent"]["ref"], len(effects(proxy, ref))) == (ref, 2)

    with_each_sdk("/mcp", work)


def test_an_answer_too_large_for_an_event_still_reaches_the_python_sdk_with_one_effect(proxy):
    arguments = {"result": {"content": [{"type": "text", "text": "x" * 2**21}]}, "gate": (gate := proxy.gate()).path}
    with (
        Relay(proxy.serve_http().port) as relay,
        contextlib.closing(Sdk([sys.executable, SCRIPTS / "client.py"], f"{relay.base}/mcp")) as client,
    ):
        client.start("bank__reply", arguments)
        eventually(lambda: relay.streaming(b"bank__reply"), 60)
        gate.open()
        assert "SSE stream failed" in client.result()["error"]
        client.start("bank__reply", arguments)
        assert len(client.result()["content"][0]["text"]) == 2**21
    assert len(proxy.ledger.effects("reply")) == 1


def test_the_older_transport_stays_inside_the_prefix(proxy, with_each_sdk):
    def work(name, client, relay):
        client.start("bank__charge", {"ref": name, "amount": 5})
        assert client.result()["structuredContent"]["ref"] == name

    with_each_sdk("/sse", work)
