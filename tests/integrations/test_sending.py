"""The waiting that the integrations share, where a real framework would take minutes to show it."""

import asyncio
import itertools
import subprocess
import sys
from types import SimpleNamespace

import pytest

from mcp_durable.integrations import sending
from mcp_durable.integrations.sending import Paused, Reply, Sender
from tests.integrations.agents import ROOT

LOST = ConnectionError("Connection closed")


def stamped(state, effect="none", is_error=True, **more):
    return Reply(state, is_error, {"mcp-durable/call": {"id": "c_1", "state": state, "effect": effect, **more}}, "")


ANSWER = stamped("completed", "applied", is_error=False)


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each pause between requests, none of which is waited for."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(sending, "asyncio", SimpleNamespace(sleep=sleep))
    return taken


def send(replies, sender=None, reachable=False, tool="charge"):
    """Takes from `replies` for each request."""

    async def request(anew):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    async def reach():
        if not reachable:
            raise LOST

    return asyncio.run((sender or Sender()).send(tool, request, reach))


def test_it_waits_while_the_proxy_is_finding_out_or_stopping(pauses):
    stopping = Reply("", True, None, "This call was not sent, because the proxy is stopping. Try again shortly.")
    settling = stamped("unknown", "unknown", settling=True)
    assert send([stamped("held", pause_reason="paused"), settling, stopping, ANSWER]) == "completed"
    assert pauses == [0.1, 0.2, 0.4]


def test_a_cancelled_write_pauses_only_if_it_was_sent():
    assert send([stamped("cancelled")]) == "cancelled"
    with pytest.raises(Paused, match="mcp-durable resolve c_1 "):
        send([stamped("cancelled", "unknown")])


def test_it_gives_up_after_about_a_minute_without_the_proxy(pauses):
    with pytest.raises(ConnectionError):
        send([stamped("running"), *[LOST] * 100])
    assert 55 < sum(pauses) < 65


def test_losses_with_answers_between_them_do_not_add_up(pauses):
    assert send([stamped("running"), LOST, LOST] * 100 + [ANSWER], reachable=True) == "completed"


def test_long_requests_that_a_gateway_cuts_are_not_taken_for_an_upstreams_error(pauses, monkeypatch):
    monkeypatch.setattr(sending, "time", SimpleNamespace(monotonic=itertools.count(step=60).__next__))
    assert send([stamped("running"), *[LOST] * 10, ANSWER], reachable=True) == "completed"


def test_a_loss_is_raised_at_once_until_its_tool_is_known_to_be_behind_the_proxy(pauses):
    sender = Sender()
    sender.read_listing([SimpleNamespace(name="durable_wait", description="Wait for an orchestration.")])
    with pytest.raises(ConnectionError):
        send([LOST, ANSWER], sender)
    send([ANSWER], sender)
    assert send([LOST, ANSWER], sender) == "completed"
    with pytest.raises(ConnectionError):
        send([LOST, ANSWER], sender, tool="another_of_a_gateways")


@pytest.mark.parametrize("wrapping", [False, True])
def test_the_proxy_is_known_by_its_listing(proxy, wrapping):
    client = proxy.connect(args=["--", *proxy.bank_command()] if wrapping else [])
    listed = [SimpleNamespace(**tool) for tool in client.request("tools/list")["result"]["tools"]]
    sender = Sender()
    sender.read_listing(tool for tool in listed if not tool.name.startswith("durable_"))
    assert not sender.is_durable("charge")
    sender.read_listing(listed)
    assert sender.is_durable("charge")


def test_the_shared_modules_need_only_the_standard_library():
    code = "import mcp_durable.integrations.positions, mcp_durable.integrations.sending"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, check=True)
