"""Users with different roles, on two replicas and PostgreSQL, through the official SDK's client."""

import asyncio
import itertools

import pytest
from mcp import MCPError

from tests.holds.kit import begin, collect, comes_to, refs, words
from tests.support.company import OPERATOR

CONTROL = {"durable_wait", "durable_calls", "durable_cancel", "durable_resolve"}
SMALL = {"tool": "bank/charge", "when": {"path": "$.arguments.amount", "at_most": 100}}
ROLES = {
    "intern": {"scope": [SMALL, "bank/balance", "bank/resource:bank://terms"]},
    "treasurer": {"scope": ["bank/refund", "bank/set_limit", "bank/prompt:statement", "vault/echo"]},
}


@pytest.fixture
def replicas(database, company):
    company.proxy.store = database
    company.configure({"bank": company.proxy.bank(transport="http"), "vault": company.proxy.bank()}, roles=ROLES)
    return company.start(2)


async def listed(client):
    return (
        {each.name for each in (await client.list_tools()).tools},
        {str(each.uri) for each in (await client.list_resources()).resources},
        {each.name for each in (await client.list_prompts()).prompts},
    )


async def reaches(asking):
    try:
        return not getattr(await asking, "is_error", False)
    except MCPError:
        return False


async def reached(client, ref):
    attempts = {
        "small": client.call_tool("bank__charge", {"ref": ref, "amount": 100}),
        "large": client.call_tool("bank__charge", {"ref": ref, "amount": 101}),
        "refund": client.call_tool("bank__refund", {"ref": ref}),
        "vault": client.call_tool("vault__echo", {}),
        "terms": client.read_resource("bank://terms"),
        "rates": client.read_resource("bank://rates"),
        "statement": client.get_prompt("bank__statement"),
        "calls": client.call_tool("durable_calls", {}),
    }
    return {name for name, asking in attempts.items() if await reaches(asking)}


def test_each_user_lists_and_reaches_only_their_own_and_a_new_token_binds_on_every_replica(company, replicas):
    interns = CONTROL | {"bank__charge", "bank__balance"}, {"bank://terms"}, set()
    treasurers = CONTROL | {"bank__refund", "bank__set_limit", "vault__echo"}, set(), {"bank__statement"}
    expected = {
        "ivy": (company.user("ivy", "intern"), interns, {"small", "terms", "calls"}),
        "tom": (company.user("tom", "treasurer", "other"), treasurers, {"refund", "vault", "statement", "calls"}),
        "nat": (company.user("nat", "other"), (set(), set(), set()), set()),
    }

    async def try_all():
        for replica, mode in zip(replicas, ("auto", "legacy"), strict=True):
            for name, (user, lists, gets) in expected.items():
                async with user.sdk(replica, mode=mode) as client:
                    assert (await listed(client), await reached(client, name)) == (lists, gets), (name, mode)

    asyncio.run(try_all())
    effects = [(each["tool"], *each["arguments"].values()) for each in company.ledger.effects()]
    assert effects == [("charge", "ivy", 100), ("refund", "tom")] * 2
    assert len(company.ledger.entries("started")) == 3  # the bank, and Tom's vault on each replica

    company.configure(tools={"bank/refund": {"approval": True}})
    tom = expected["tom"][0].on(replicas[0])
    held = begin(tom, "bank__refund", ref="held")
    company.user("tom", "intern").on(replicas[1]).tools()
    company.user("olga", OPERATOR).console(replicas[0]).act("approve", held)
    comes_to(tom, held, "denied")
    assert "outside the scope of the roles of oauth:tom (intern)" in words(collect(tom, held))
    assert "held" not in refs(company.proxy, "refund")


def test_limits_are_counted_exactly_across_replicas(company, replicas):
    rules = {
        "bank/charge": {"rate_limit": {"requests": 3, "per": "1h"}},
        "bank/refund": {"rate_limit": {"requests": 4, "per": "1h", "shared": True}},
        "bank/set_limit": {"max_concurrent": {"calls": 2, "shared": True}},
    }
    company.configure(roles={"all": {"scope": ["bank/*"]}, "few": {"scope": ["bank/*"], "max_calls": 5}}, tools=rules)
    users, gate = {name: company.user(name, "all") for name in ("ada", "bob", "cyd")}, company.proxy.gate()

    async def send(user, replica, tool, ref, **arguments):
        async with user.sdk(replica) as client:
            calls = (client.call_tool(tool, {"ref": ref, "nth": [replica.port, nth], **arguments}) for nth in range(3))
            return await asyncio.gather(*calls)

    async def from_all(tool, users=users, **arguments):
        pairs = itertools.product(users.items(), replicas)
        sent = await asyncio.gather(*(send(user, replica, tool, name, **arguments) for (name, user), replica in pairs))
        return [each for results in sent for each in results if each.is_error]

    async def flood():
        refused = await from_all("bank__charge")
        assert sorted(refs(company.proxy)) == sorted([*users] * 3)
        assert len(refused) == 9
        assert all(3500 < each.meta["mcp-durable/call"]["retry_after"] <= 3600 for each in refused)
        assert len(await from_all("bank__refund")) == 18 - 4
        assert len(await from_all("bank__reply", {"dee": company.user("dee", "few")}, result={"content": []})) == 1

        capped = asyncio.create_task(from_all("bank__set_limit", gate=gate.path))
        console = company.user("olga", OPERATOR).console(replicas[0])
        async with asyncio.timeout(60):
            while len(console.get("calls", state="denied", search="set_limit")["calls"]) < 16:
                await asyncio.sleep(0.1)
        gate.open()
        assert len(await capped) == 16

    asyncio.run(flood())
    assert [len(company.ledger.effects(tool)) for tool in ("refund", "reply", "set_limit")] == [4, 5, 2]
    assert not users["ada"].on(replicas[1]).call("bank__set_limit", {"limit": 1}).get("isError")
