"""Which upstream serves whom, and when one is stopped."""

import asyncio
import dataclasses

import pytest

from mcp_durable.upstream.contract import AnswerLost, ClientIdentity, NotTaken
from mcp_durable.upstream.process import ServerProcess
from mcp_durable.wire import revisions
from tests.upstream.kit import LEGACY, MODERN, alive, call, outcome, until

pytestmark = pytest.mark.anyio

ROOTS = ClientIdentity(capabilities={"roots": {}})


async def test_a_legacy_upstream_is_shared_only_by_clients_that_it_cannot_tell_apart(world):
    pool, entry = world.pool(), world.bank()
    first = pool.get(entry, principal="a", client=LEGACY)
    for client in (None, MODERN, ClientIdentity("2024-11-05", name="another")):
        assert pool.get(dataclasses.replace(entry), principal="a", client=client) is first
    others = {
        pool.get(entry, principal="a", client=dataclasses.replace(ROOTS, connection="n1")),
        pool.get(entry, principal="a", client=dataclasses.replace(ROOTS, connection="n2")),
        pool.get(entry, principal="a", client=ClientIdentity(revisions.MODERN, {"sampling": {}})),
        pool.get(entry, principal="a", client=ClientIdentity(capabilities={"sampling": {"tools": {}}})),
        pool.get(entry, principal="a", client=ClientIdentity(introduction={"clientInfo": {"name": "another"}})),
        pool.get(entry, principal="b", client=LEGACY),
        pool.get(entry, principal="a", client=LEGACY, isolation="e1"),
    }
    assert len(others | {first}) == len(pool.all()) == 8


async def test_one_principals_clients_make_way_for_each_other(world):
    pool, entry = world.pool(most=3), world.bank()
    await (bystander := pool.get(entry, principal="b")).ready()
    for number in range(4):
        await pool.get(entry, principal="a", client=dataclasses.replace(ROOTS, connection=f"n{number}")).ready()
    assert (bystander.up, len(pool.all())) == (True, 3)


async def test_a_modern_upstream_serves_everyone(world):
    pool, entry = world.pool(), world.bank("--era", "modern")
    first = pool.get(entry, principal="a", client=LEGACY)
    await first.ready()
    assert pool.get(entry, principal="a", client=ROOTS) is first


async def test_a_prestarted_process_waits_for_its_client(world):
    pool, entry = world.pool(), world.bank()
    pool.prestart([entry, entry], "a")
    await world.logged("started")
    assert not world.ledger.entries("initialize")
    await pool.get(entry, principal="a", client=ROOTS).ready()
    assert len(world.ledger.entries("started")) == 1
    assert world.ledger.entries("initialize")[0]["params"]["capabilities"] == {"roots": {}}


@pytest.mark.parametrize("end", [lambda pool: pool.retire([]), lambda pool: pool.release("e1")])
async def test_an_upstream_that_is_no_longer_wanted_finishes_its_calls(world, end):
    pool, gate = world.pool(), world.proxy.gate()
    upstream = pool.get(world.bank(), principal="a", isolation="e1")
    await upstream.ready()
    pool.retire([world.bank()])
    pool.release("e2")
    exchange = call(upstream, "charge", {"gate": gate.path})
    end(pool)
    pid = (await world.logged("effect"))[0]["pid"]
    gate.open()
    assert "result" in await outcome(exchange)
    await until(lambda: not alive(pid))
    assert pool.all() == []


async def test_an_idle_upstream_stops_unless_held_and_comes_back_on_need(world):
    pool = world.pool()
    upstream = pool.get(world.bank(), principal="a")
    await upstream.ready()
    with upstream.hold():
        await pool.stop_idle()
        assert upstream.up
    await pool.stop_idle()
    assert not alive(world.ledger.entries("started")[0]["pid"])
    assert "result" in await upstream.ask("ping", {})
    assert "restarted" in upstream.take_restart_notice()


async def test_idleness_is_noticed_without_being_asked(world):
    await world.ready(world.bank(), idle_after=0.2)
    await until(lambda: not alive(world.ledger.entries("started")[0]["pid"]))


async def test_the_cap_evicts_the_idle_and_never_the_busy(world):
    pool, entry = world.pool(most=1), world.bank()
    first = pool.get(entry, principal="a")
    await first.ready()
    with first.hold():
        second = pool.get(entry, principal="b")
        with pytest.raises(NotTaken, match="limit of 1"):
            await second.ready()
    await until(lambda: second.up)
    assert pool.all() == [second]


async def test_an_internal_error_costs_only_its_own_upstream(world, monkeypatch, caplog):
    async def broken(*_):
        raise RuntimeError("a bug")

    pool = world.pool()
    unlucky, other = (pool.get(world.bank(), principal=name) for name in "ab")
    await asyncio.gather(unlucky.ready(), other.ready())
    with monkeypatch.context() as patch:
        patch.setattr(ServerProcess, "stop", broken)
        assert isinstance(await outcome(call(unlucky, "charge", {"fault": "exit_after"})), AnswerLost)
    assert "a bug" in caplog.text
    for upstream in (unlucky, other):
        assert "result" in await upstream.ask("ping", {})
    assert (unlucky.generation, other.generation) == (2, 1)


async def test_a_listener_whose_own_wait_is_cancelled_spares_the_task_group(world):
    class Gone:
        async def asked(self, method, params):
            reply = asyncio.get_running_loop().create_future()
            reply.cancel()
            return await reply

    upstream = await world.ready(world.bank())
    assert "went away" in str(
        await outcome(call(upstream, "ask", {"method": "sampling/createMessage"}, listener=Gone()))
    )
    assert not world.tasks.cancel_scope.cancel_called


async def test_stopping_and_starting_at_any_moment_leaves_no_process(world):
    pool, entry = world.pool(), world.bank()
    for turns in range(12):
        upstream = pool.get(entry, principal="a")
        for _ in range(turns):
            await asyncio.sleep(0)
        upstream.stop()
    assert "result" in await upstream.ask("ping", {})
    await pool.close()
    assert not world.proxy.processes()
