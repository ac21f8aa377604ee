"""What the views hold, on each store."""

import asyncio
import json

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.grants import Grant
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import root_caller
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.overview import Overview
from mcp_durable.journal import Journal
from tests.console.kit import RULES, Console, awaiting_approval, running
from tests.support.proxy import call_id, eventually


def as_operator(proxy, work):
    async def run():
        settings = Settings(store=proxy.store)
        journal = await Journal.open(proxy.home, settings)
        try:
            operations = Operations(journal, settings, proxy.home, proxy.env, Actor("operator"))
            await work(Overview(operations), operations)
        finally:
            await journal.close()

    asyncio.run(run())


def test_a_crowded_root_hides_no_other_and_all_its_envelopes_can_be_reached(proxy, store):
    async def work(overview, operations):
        grant, names = Grant(scope=["*"]), ["ada"] * 90 + ["bob", "cyd"]
        issued = await asyncio.gather(*(operations.delegate(root_caller(name), grant) for name in names))
        trees = {each["envelopes"][0]["principal"]: each for each in (await overview.trees(None, None))["trees"]}
        assert {name: len(each["envelopes"]) for name, each in trees.items()} == {"ada": 41, "bob": 2, "cyd": 2}
        assert trees["bob"]["older"] is None
        root, *newer = trees["ada"]["envelopes"]
        (rest,) = (await overview.trees(root["id"], trees["ada"]["older"]))["trees"]
        assert rest["older"] is None
        assert sorted(each["id"] for each in newer + rest["envelopes"][1:]) == sorted(e["id"] for e in issued[:90])

    as_operator(proxy, work)


def test_what_needs_a_person_and_what_is_known_of_servers(proxy, store):
    extra = proxy.root / "tools.json"
    tool = {
        "name": "pay",
        "description": "Old",
        "inputSchema": {"type": "object", "properties": {"a": {"type": "array"}}},
    }
    extra.write_text(json.dumps([tool]))
    servers = {"bank": proxy.bank("--tools", extra), "mail": {"command": str(proxy.root / "missing")}}
    proxy.configure(servers, tools={**RULES, "bank/pay": {"approval": True}})
    console = Console.start(proxy)
    assert console.get("servers")["servers"] == []
    assert not proxy.ledger.entries("started")

    client = proxy.connect()
    large = awaiting_approval(client, "large", note="é" * 50_000)
    changed = call_id(client.call("bank__pay", {}, {"mcp-durable/background": True}))
    extra.write_text(json.dumps([{**tool, "description": "New"}]))
    client.tools()
    console.act("approve", changed)
    console.wait_for(changed, pause_reason="tool_changed")
    cancelled, lost = running(proxy, client, "cancelled"), running(proxy, client, "lost")
    console.act("cancel", cancelled)

    def health():
        return {each["name"]: each["health"] for each in console.get("servers")["servers"]}

    eventually(lambda: health() == {"bank": "up", "mail": "down"}, interval=0.2)
    bank, mail = console.get("servers")["servers"]
    assert [each["path"] for each in bank["repairs"]] == ["/inputSchema/properties/a"]
    assert '+ "description": "New"' in bank["changes"][0]["diff"]
    assert "missing" in mail["problems"][0]

    proxy.kill_all(spare=[console.process.pid])
    queues = {"approval": [large], "unknown": [cancelled, lost], "blocked": [changed]}
    eventually(
        lambda: console.get("pulse")["waiting"] == {name: len(ids) for name, ids in queues.items()}, 60, interval=0.25
    )
    waiting = console.get("attention")
    assert {name: [each["id"] for each in calls] for name, calls in waiting.items()} == queues
    assert waiting["approval"][0]["arguments"] is None
    pages = [console.get("payload", id=large, part="arguments", page=n)["text"] for n in (1, 2, 3)]
    assert json.loads("".join(pages)) == {"ref": "large", "amount": 500, "note": "é" * 50_000}
    assert console.get("recovery")["states"]["unknown"] == 1

    proxy.configure(servers, trace_url="http://127.0.0.1:9/{trace_id}")
    eventually(lambda: console.get("call", id=lost)["trace_url"], interval=0.25)
