"""What a client pipes in just before it leaves is run as a direct connection would run it."""

import json

import pytest

from tests.durability.kit import TIMED_OUT
from tests.support.proxy import eventually

CHARGE = {"ref": "a", "amount": 5}


def charge(number):
    return {
        "jsonrpc": "2.0",
        "id": number,
        "method": "tools/call",
        "params": {"name": "bank__charge", "arguments": CHARGE},
    }


def pipe_in_and_leave(proxy, client, *messages):
    client.write("".join(json.dumps(each) + "\n" for each in messages))
    client.close()
    client.process.wait(30)
    eventually(lambda: not proxy.workers())


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_repeat_just_before_the_end_of_input_runs(proxy, repeats):
    client = proxy.connect()
    client.call("bank__charge", CHARGE)
    pipe_in_and_leave(proxy, client, *(charge(100 + number) for number in range(repeats)))
    assert len(proxy.ledger.effects("charge")) == 1 + repeats


def test_equal_calls_that_are_piped_in_together_all_run_even_before_the_server_is_up(proxy):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "script", "version": "1"}}
    opening = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
    pipe_in_and_leave(proxy, proxy.connect(handshake=False), opening, charge(1), charge(2), charge(3))
    assert len(proxy.ledger.effects("charge")) == 3


def test_a_repeat_from_a_new_connection_runs(proxy):
    first = proxy.connect()
    first.call("bank__charge", CHARGE)
    pipe_in_and_leave(proxy, first)
    pipe_in_and_leave(proxy, proxy.connect(), charge(100))
    assert len(proxy.ledger.effects("charge")) == 2


def test_a_retry_that_is_piped_in_behind_its_timeout_does_not(proxy):
    gave_up = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 100, "reason": TIMED_OUT}}
    pipe_in_and_leave(proxy, proxy.connect(), charge(100), gave_up, charge(101))
    assert len(proxy.ledger.effects("charge")) == 1
