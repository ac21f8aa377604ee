"""`mcp_durable.client`, against real proxies. Effects are counted in the bank's ledger."""

import asyncio
import json
import os
import pickle
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from mcp_durable import client as durable
from mcp_durable.client import AsyncClient, Client
from tests.support.issuer import Issuer
from tests.support.proxy import eventually, free_port

APPROVAL = {"bank/charge": {"approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}}}}


@pytest.fixture(autouse=True)
def _environment(proxy, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MCP_DURABLE_", "OTEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(proxy.user_home))


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def on_stdio(proxy):
    return {"config": proxy.catalog, "home": proxy.home, "workspace": proxy.workspace}


@pytest.fixture(params=["stdio", "http"])
def place(request, proxy):
    """Call it once the catalog is written, for a client's arguments."""
    return lambda: on_stdio(proxy) if request.param == "stdio" else {"url": proxy.serve_http().url}


def raised(kind, function, *arguments, **options):
    with pytest.raises(durable.CallError) as caught:
        function(*arguments, **options)
    assert type(caught.value) is kind, repr(caught.value)
    return caught.value


def held_call(proxy):
    return eventually(lambda: proxy.calls("--state", "held"))[0]["id"]


def test_each_way_that_a_call_ends(proxy, place):
    proxy.configure({"bank": proxy.bank()})
    with Client(**place()) as client:
        first, again = (client.call("bank__charge", {"ref": "a", "amount": 2**70}, key="a") for _ in range(2))
        assert (first.structured, first.replayed, again.replayed) == ({"ref": "a", "charged": 2**70}, False, True)
        assert (again.call_id, again.text) == (first.call_id, first.text)
        assert client.wait(first.call_id).structured == first.structured
        conflict = raised(durable.KeyConflict, client.call, "bank__charge", {"ref": "b"}, key="a")
        assert (conflict.call_id, conflict.key) == (first.call_id, "a")
        assert len(proxy.ledger.effects("charge")) == 1

        client.call("bank__charge", {"ref": "no key"})
        client.call("bank__charge", {"ref": "no key"})
        assert len(proxy.ledger.effects("charge", ref="no key")) == 2

        sorry = {"content": [{"type": "text", "text": "No funds"}], "isError": True, "x-extra": 1}
        error = raised(durable.ToolError, client.call, "bank__reply", {"result": sorry})
        copy = pickle.loads(pickle.dumps(error))
        assert (str(copy), copy.result.raw["x-extra"], copy.call_id) == ("No funds", 1, error.call_id)

        # The code that the proxy itself uses for an unknown tool, so the code alone cannot tell them apart.
        refusal = {"error": {"code": -32602, "message": "Bad amount", "data": {"field": "amount"}}}
        errors = [raised(durable.UpstreamError, client.call, "bank__reply", refusal, key="e") for _ in range(2)]
        assert {(str(each), each.code, each.data["field"]) for each in errors} == {("Bad amount", -32602, "amount")}
        assert proxy.show(errors[1].call_id)["error"]["message"] == "Bad amount"
        assert len(proxy.ledger.effects("reply", **refusal)) == 1

        assert raised(durable.NotSent, client.call, "bank__nothing").call_id is None
        assert "the limit is 255" in str(raised(durable.NotSent, client.call, "bank__charge", key="k" * 256))
        assert "no call" in str(raised(durable.CallError, client.wait, "c_none"))
        raised(durable.CallError, client.cancel, "c_none")

        odd = {"content": [{"type": "hologram"}, 7], "structuredContent": [1]}
        assert client.call("bank__reply", {"result": odd}).raw["content"] == odd["content"]
        assert len(client.call("bank__big", {"bytes": 3_000_000}).text) == 3_000_000
    raised(durable.NotSent, client.call, "bank__balance")


def test_an_unknown_outcome_blocks_its_key_until_it_is_settled(proxy, place):
    proxy.configure()
    with Client(**place()) as client:

        def lose(ref, fault):
            arguments = {"ref": ref, "fault": fault, "fault_times": 1}
            errors = [raised(durable.OutcomeUnknown, client.call, "bank__charge", arguments, key=ref) for _ in range(2)]
            assert errors[0].call_id == errors[1].call_id
            return errors[0].call_id, lambda: client.call("bank__charge", arguments, key=ref)

        call_id, repeat = lose("applied", "exit_after")
        client.resolve(call_id, "applied", "It is in the ledger.")
        assert repeat().call_id == client.wait(call_id).call_id == call_id
        assert raised(durable.CallError, client.resolve, call_id, "not_applied", "Or not.").call_id == call_id

        call_id, repeat = lose("not applied", "exit_before")
        client.resolve(call_id, "not_applied", "It is not in the ledger.")
        raised(durable.NotSent, client.wait, call_id)
        assert repeat().call_id != call_id

        call_id, repeat = lose("again", "exit_before")
        client.resolve(call_id, "run_again", "It is not in the ledger.")
        assert client.wait(call_id).call_id == repeat().call_id != call_id
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects("charge")] == ["applied", "not applied", "again"]


def test_it_waits_through_hand_offs_with_no_control_tool(proxy, place, threads):
    proxy.configure(hand_off_after="50ms", control_tools=[], tools=APPROVAL)
    with Client(**place()) as client:
        assert client.call("bank__charge", {"ref": "slow", "amount": 1, "sleep": 0.5}).structured["charged"] == 1

        # A denial and a cancel free the key. A client that waited by repeating its request would run the call anew.
        for action, kind in (("deny", durable.Denied), ("cancel", durable.Cancelled)):
            waiting = threads.submit(client.call, "bank__charge", {"ref": action, "amount": 500}, key=action)
            proxy.cli(action, call_id := held_call(proxy))
            assert raised(kind, waiting.result, 30).call_id == call_id

        waiting = threads.submit(client.call, "bank__charge", {"ref": "approve", "amount": 500})
        proxy.cli("approve", held_call(proxy))
        assert waiting.result(30).structured == {"ref": "approve", "charged": 500}
    assert len(proxy.calls()) == 4
    assert len(proxy.ledger.effects("charge")) == 2


def test_only_cancel_stops_a_call(proxy, place):
    proxy.configure()
    options, gate = place(), proxy.gate()
    slow = {"gate": gate.path, "effect_at": "end"}

    async def leave_and_come_back():
        async with AsyncClient(**options) as client:
            await client.call("bank__balance")
            named = None
            while not named:  # a timeout may come before the proxy has named the call
                with pytest.raises(durable.StillRunning) as late:
                    await client.call("bank__charge", {"ref": "timeout", **slow}, key="timeout", timeout=0.5)
                named = late.value.call_id
            assert isinstance(late.value, TimeoutError)

            task = asyncio.create_task(client.call("bank__charge", {"ref": "task", **slow}, key="task"))
            stopped = await client.start("bank__charge", {"ref": "stopped", **slow})
            await asyncio.to_thread(proxy.ledger.wait_for, "received", 3, tool="charge")
            task.cancel()
            await client.cancel(stopped)
            with pytest.raises(durable.Cancelled) as cancelled:
                await client.wait(stopped)
            assert cancelled.value.effect == "unknown"
            await asyncio.to_thread(proxy.ledger.wait_for, "cancelled")

            soon = datetime.now(UTC) + timedelta(seconds=1)
            await client.wait(await client.start("bank__charge", {"ref": "later"}, not_before=soon))
            assert proxy.ledger.effects("charge", ref="later")[0]["at"] >= soon.timestamp()
        gate.open()
        async with AsyncClient(**options) as client:
            assert (await client.wait(late.value.call_id)).structured["ref"] == "timeout"
            assert (await client.call("bank__charge", {"ref": "task", **slow}, key="task")).replayed

    asyncio.run(leave_and_come_back())
    assert sorted(each["arguments"]["ref"] for each in proxy.ledger.effects("charge")) == ["later", "task", "timeout"]


def test_closing_releases_a_thread_that_waits(proxy, place, threads):
    proxy.configure()
    gate = proxy.gate()
    with Client(**place()) as client:
        waiting = threads.submit(client.call, "bank__charge", {"gate": gate.path, "effect_at": "end"})
        proxy.ledger.wait_for("received")
    assert "closed" in str(raised(durable.Unavailable, waiting.result, 30))
    gate.open()
    proxy.ledger.wait_for("effect")


def test_it_starts_its_proxy_again(proxy, threads):
    proxy.configure()
    with Client(**on_stdio(proxy)) as client:

        def begin(ref):
            gate = proxy.gate()
            waiting = threads.submit(client.call, "bank__charge", {"ref": ref, "gate": gate.path})
            proxy.ledger.wait_for("effect", arguments={"ref": ref})
            return gate, waiting

        gate, waiting = begin("launcher")
        (launcher,) = (each for each in proxy.processes() if each.ppid() == os.getpid())
        launcher.kill()
        eventually(lambda: len(proxy.ledger.entries("started")) == 2)
        gate.open()
        assert waiting.result(30).structured["ref"] == "launcher"

        gate, waiting = begin("everything")
        proxy.kill_all()
        assert proxy.show(raised(durable.OutcomeUnknown, waiting.result, 30).call_id)["state"] == "unknown"
    assert len(proxy.ledger.entries("received", tool="charge")) == 2
    eventually(lambda: not proxy.processes())


@pytest.mark.parametrize("point", ["before_checkpoint", "after_outcome"])
def test_it_outlasts_the_restart_of_an_http_proxy(proxy, threads, point):
    server = proxy.serve_http(env={"MCP_DURABLE_CRASH_AT": point})
    with Client(server.url) as client:
        waiting = threads.submit(client.call, "bank__charge", {"ref": "a", "amount": 5})
        server.process.wait(30)
        proxy.serve_http(port=server.port)
        assert waiting.result(30).structured == {"ref": "a", "charged": 5}
    assert len(proxy.ledger.effects("charge")) == 1


def test_a_proxy_that_stays_away_is_not_taken_for_a_call_that_was_not_sent(proxy):
    server = proxy.serve_http(env={"MCP_DURABLE_CRASH_AT": "after_send"})
    with Client(server.url, reconnect_for=0.3) as client:
        assert raised(durable.Unavailable, client.call, "bank__charge", {"ref": "a"}, key="a").key == "a"
    with Client(f"http://127.0.0.1:{free_port()}/mcp", reconnect_for=0) as client:
        raised(durable.NotSent, client.call, "bank__charge", {"ref": "b"})


def test_a_token_bounds_the_client(proxy, place):
    tools = proxy.root / "tools.json"
    properties = {"region": {"type": "string", "x-mcp-header": "Region"}}
    tools.write_text(json.dumps([{"name": "routed", "inputSchema": {"type": "object", "properties": properties}}]))
    proxy.configure({"bank": proxy.bank("--tools", tools)}, auth="tokens")
    options, token = place(), proxy.cli("delegate", "--to", "job", "--scope", "bank/routed")["token"]
    with Client(**options, token=token) as client:
        assert client.call("bank__routed", {"region": "süd"}).structured == {"region": "süd"}
        assert proxy.show(raised(durable.Denied, client.call, "bank__charge").call_id)["state"] == "denied"
    with Client(**options, token="wrong") as client:
        assert "token" in str(raised(durable.NotSent, client.call, "bank__charge"))
    assert not proxy.ledger.effects("charge")


def test_wrong_arguments_and_a_bad_catalog_say_what_is_wrong(proxy):
    with pytest.raises(ValueError, match="use config="):
        Client("catalog.json")
    with pytest.raises(ValueError, match="not for a url"):
        Client("http://127.0.0.1:1/mcp", config="catalog.json")
    proxy.configure(twin_windw="1h")
    with Client(**on_stdio(proxy)) as client:
        assert "twin_window" in str(raised(durable.NotSent, client.call, "bank__charge"))


def test_the_examples_in_the_manual(proxy):
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    blocking, asynchronous = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    proxy.configure().rename(proxy.workspace / "catalog.json")

    def run(example):
        place = {"cwd": proxy.workspace, "env": proxy.env}
        done = subprocess.run([sys.executable, "-W", "error", "-c", example], capture_output=True, text=True, **place)
        assert (done.returncode, [line for line in done.stderr.splitlines() if "bank" not in line]) == (0, [])
        return done.stdout

    first = run(blocking)
    assert ' False {"ref": "order-17", "charged": 40}' in first
    assert run(blocking) == first.replace("False", "True")
    assert run(asynchronous) == "{'ref': 'order-18', 'charged': 25}\n"
    crashing = blocking.replace("order-17", "order-19").replace("amount}", 'amount, "fault": "exit_after"}')
    assert "took effect" in run(crashing)
    assert len(proxy.ledger.effects("charge")) == 3
    assert sorted(re.findall(r"^\| `([A-Z]\w+)` \|", page, re.MULTILINE)) == sorted(
        each.__name__ for each in durable.CallError.__subclasses__()
    )


def test_a_program_that_starts_over_under_a_new_attempt_repeats_no_write(proxy, place, monkeypatch):
    proxy.configure()
    where = place()
    with Client(**where, run="nightly", attempt="1") as client:
        first = [client.call("bank__charge", {"ref": "a"}).call_id for _ in range(2)]
    monkeypatch.setenv("MCP_DURABLE_RUN", "nightly")
    monkeypatch.setenv("MCP_DURABLE_ATTEMPT", "2")
    with Client(**where) as client:
        again = [client.call("bank__charge", {"ref": "a"}) for _ in range(3)]
    assert [each.call_id for each in again if each.replayed] == first
    assert len(proxy.ledger.effects("charge")) == len(proxy.calls("--run", "nightly")) == 3


def test_in_a_run_an_unknown_twin_and_an_uncollected_one_are_met(proxy):
    proxy.configure(replay_window="0s")
    url, lost = proxy.serve_http().url, {"ref": "a", "fault": "exit_after"}
    with Client(url, run="one") as one, Client(url, run="two") as two:
        unknown = raised(durable.OutcomeUnknown, one.call, "bank__charge", lost)
        assert raised(durable.OutcomeUnknown, two.call, "bank__charge", lost).call_id == unknown.call_id

        gate = proxy.gate()
        slow = {"ref": "b", "amount": 5, "gate": gate.path}
        raised(durable.StillRunning, one.call, "bank__charge", slow, timeout=1)
        proxy.ledger.wait_for("effect", 2)
        gate.open()
        proxy.wait_for_state(proxy.calls()[0]["id"], "completed")
        one.call("bank__refund", {"ref": "a"})
        result = one.call("bank__charge", slow)
    assert (result.replayed, result.structured["charged"]) == (True, 5)
    assert len(proxy.ledger.effects("charge")) == 2


def test_a_token_that_expires_during_an_approval_is_renewed(proxy, threads):
    issued = []

    async def fresh_token():
        life = 600 if issued else -2  # the proxy allows 5 s for clocks that differ
        issued.append(issuer.token("ada", exp=int(time.time()) + life))
        return issued[-1]

    with Issuer() as issuer:
        proxy.configure(tools=APPROVAL, auth=issuer.auth())
        url = proxy.serve_http().url
        with Client(url, token=fresh_token) as client:
            charging = threads.submit(client.call, "bank__charge", {"ref": "a", "amount": 500})
            eventually(lambda: len(issued) == 2 and proxy.calls())
            proxy.cli("approve", proxy.calls()[0]["id"])
            assert charging.result(30).structured["charged"] == 500
        assert (len(issued), len(proxy.ledger.effects("charge"))) == (2, 1)

        for supply, cause in [(lambda: "stale", "401"), (lambda: None, "NoneType"), (lambda: 1 / 0, "ZeroDivision")]:
            with Client(url, token=supply, reconnect_for=0.1) as client:
                assert cause in str(raised(durable.NotSent, client.call, "bank__charge", {"ref": "b"}))
