"""What the tests of durability share."""

import time

from mcp_durable.core.races import TOGETHER
from tests.support.proxy import eventually

TIMED_OUT = "McpError: MCP error -32001: Request timed out"
KEY = "mcp-durable/idempotency-key"
BACKGROUND = {"mcp-durable/background": True}


def words(result):
    return " ".join(block.get("text", "") for block in result["content"])


def under_way(proxy, client, **more):
    """A charge that the bank has taken and not answered: its request, its arguments and its gate."""
    gate = proxy.gate()
    pending = client.start("bank__charge", arguments := {"ref": "a", "gate": gate.path, **more})
    proxy.ledger.wait_for("received", arguments=arguments)
    return pending, arguments, gate


def pause_between_tries():
    time.sleep(TOGETHER + 0.3)


def timed_out(proxy, client, **arguments):
    """A charge whose client gave up on it, and the gate that holds its answer."""
    gate = proxy.gate()
    arguments = {"ref": "a", "amount": 5, "gate": gate.path, **arguments}
    pending = client.start("bank__charge", arguments)
    proxy.ledger.wait_for("received", arguments={"gate": gate.path})
    pending.cancel(TIMED_OUT)
    return arguments, gate


def first_call(proxy, state, **fields):
    return proxy.wait_for_state(proxy.calls()[-1]["id"], state, **fields)


def wait_for_events(proxy, kind, count):
    """Until the first call has this many events of a kind."""
    call = eventually(proxy.calls)[-1]["id"]
    eventually(lambda: sum(each["kind"] == kind for each in proxy.show(call)["events"]) == count)
