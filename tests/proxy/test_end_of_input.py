"""Whatever a stdio client wrote before it left is acted on, in order."""

import json
import subprocess
import time

import pytest

from tests.support.proxy import COMMAND

CALLS = 40
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "script", "version": "1"}}


def script():
    """Longer than a pipe, and with no newline after its last line."""
    requests = [{"method": "initialize", "params": HELLO}]
    for number in range(CALLS):
        arguments = {"amount": number, "ref": "x" * 4000}
        requests.append({"method": "tools/call", "params": {"name": "bank__charge", "arguments": arguments}})
    return "\n".join(json.dumps({"jsonrpc": "2.0", "id": number, **each}) for number, each in enumerate(requests))


@pytest.mark.parametrize("ending", ["pipe", "file", "kill"])
def test_every_request_before_the_end_is_sent(proxy, ending):
    proxy.configure()
    if ending == "file":
        (path := proxy.root / "requests").write_text(script())
        with path.open() as requests:
            subprocess.run([COMMAND, "serve"], stdin=requests, capture_output=True, env=proxy.env, timeout=60)
    elif ending == "pipe":
        proxy.run("serve", input=script())
    else:
        client = proxy.connect(handshake=False)
        client.write(script())
        client.kill()
    received = proxy.ledger.wait_for("received", CALLS)
    assert [each["arguments"]["amount"] for each in received] == list(range(CALLS))


def test_calls_that_wait_for_their_server_to_start_keep_their_order(proxy):
    proxy.configure({"bank": proxy.bank("--start-delay", 1.5)})
    client = proxy.connect()
    for number in range(CALLS):
        params = {"name": "bank__charge", "arguments": {"amount": number, "ref": "x"}}
        client.write(
            json.dumps({"jsonrpc": "2.0", "id": f"c{number}", "method": "tools/call", "params": params}) + "\n"
        )
        time.sleep(0.03)  # so that each has waited for a different time when the server is there
    received = proxy.ledger.wait_for("received", CALLS)
    assert [each["arguments"]["amount"] for each in received] == list(range(CALLS))
