"""What roles give over time, and who may approve."""

import getpass
import itertools

from tests.delegation.kit import grant, issue
from tests.holds.kit import EVERY_CONTROL_TOOL, KEY, begin, collect, comes_to, refs, refusal, standing, stands, words
from tests.support.company import OPERATOR, User
from tests.support.proxy import call_id, call_meta, eventually

ROLES = {"clerk": {"scope": ["bank/*"]}, "viewer": {"scope": ["bank/balance"]}}
CHANGED, UPDATED = "notifications/tools/list_changed", "notifications/resources/updated"


def names(client):
    return {tool["name"] for tool in client.tools() if not tool["name"].startswith("durable_")}


def test_a_lost_role_reaches_sessions_delegates_replays_and_held_calls(company):
    company.configure(roles=ROLES, control_tools=EVERY_CONTROL_TOOL, tools={"bank/refund": {"approval": True}})
    (server,) = company.start()
    clerk, olga = company.user("ada", "clerk"), company.user("olga", OPERATOR).console(server)
    session = clerk.on(server, "2025-11-25")
    done = session.call("bank__charge", {"ref": "a", "amount": 7654321}, {KEY: "k"})
    helper = User(grant(session, "helper").token).on(server)
    held = begin(session, "bank__refund", ref="held")
    assert not helper.call("bank__charge", {"ref": "b"}).get("isError")

    heard = sum(each["method"] == CHANGED for each in session.notifications)
    session.headers |= company.user("ada", "viewer").headers
    assert names(session) == names(helper) == {"bank__balance"}
    session.wait_for_notification(CHANGED, heard + 1)
    assert [standing(each.call("bank__charge", {"ref": "c"})) for each in (session, helper)] == ["denied"] * 2
    assert "error" in session.send("resources/read", {"uri": "bank://terms"}).wait()
    assert "wider than its parent" in words(session.call("durable_delegate", {"to": "x", "scope": ["bank/*"]}))
    retry = session.call("bank__charge", {"ref": "a", "amount": 7654321}, {KEY: "k"})
    for told in (retry, collect(session, call_id(done))):
        assert ("ran and succeeded" in words(told), "7654321" in str(told)) == (True, False)

    assert "bank__charge" in names(clerk.on(server))  # the old token lasts until it expires, and brings nothing back
    olga.act("approve", held)
    comes_to(session, held, "denied")

    session.headers |= company.user("ada").headers
    assert session.tools() == helper.tools() == session.listing("tasks/list", "tasks") == []
    assert "No role gives oauth:ada anything" in words(collect(session, call_id(done)))
    assert "error" in session.send("tasks/get", {"taskId": call_id(done)}).wait()

    session.headers |= company.user("ada", "clerk").headers
    assert collect(session, call_id(done))["structuredContent"] == done["structuredContent"]
    held = begin(helper, "bank__refund", ref="held")
    company.configure(roles={**ROLES, "clerk": {"scope": ["bank/charge"]}})
    assert names(session) == names(helper) == {"bank__charge"}
    olga.act("approve", held)
    comes_to(helper, held, "denied")
    assert (refs(company.proxy), refs(company.proxy, "refund")) == (["a", "b"], [])


def test_a_subscription_is_told_nothing_more_once_the_role_for_it_is_lost(company):
    roles = {**ROLES, "notifier": {"scope": ["bank/notify", "bank/resource:bank://terms"]}}
    company.configure({"bank": company.proxy.bank()}, roles=roles, control_tools=["delegate"])
    (server,) = company.start()
    session = company.user("ada", "clerk").on(server, "2025-11-25")
    listeners = session, User(grant(session, "helper").token).on(server, "2025-11-25")
    for each, name in itertools.product(listeners, ("rates", "terms")):
        assert "result" in each.send("resources/subscribe", {"uri": f"bank://{name}"}).wait()

    def heard():
        for name in ("rates", "terms"):
            session.call("bank__notify", {"method": UPDATED, "params": {"uri": f"bank://{name}"}})
        found = [
            {said["params"]["uri"] for said in each.notifications if said["method"] == UPDATED} for each in listeners
        ]
        return found if all(found) else None

    session.headers |= company.user("ada", "notifier").headers
    assert eventually(heard, interval=0.1) == [{"bank://terms"}] * 2


def test_each_role_pays_for_its_own_calls(company):
    roles = {
        "reader": {"scope": ["bank/balance"]},
        "clerk": {"scope": ["bank/charge", "bank/balance"], "max_cost": 2, "ttl": "1d", "max_outstanding": 1},
    }
    rules = {"bank/charge": {"cost": 1}}
    company.configure(roles=roles, tools=rules, control_tools=EVERY_CONTROL_TOOL)
    (server,) = company.start()
    ada, gate = company.user("ada", "reader", "clerk").on(server), company.proxy.gate()
    ada.tools()
    begin(ada, "bank__charge", ref="first", gate=gate.path)
    withdrawn = begin(ada, "bank__charge", ref="withdrawn")
    assert stands(ada, withdrawn) == "backpressure"
    assert not ada.call("bank__balance").get("isError")
    ada.call("durable_cancel", {"id": withdrawn})
    helper = User(grant(ada, "helper", scope=["bank/charge"]).token).on(server)
    second = begin(helper, "bank__charge", ref="second")
    assert stands(ada, second) == "backpressure"
    gate.open()
    comes_to(ada, second, "completed")

    refused = ada.call("bank__charge", {"ref": "third"})
    assert "the budget of the role clerk is spent (max_cost is 2)" in words(refused)
    assert 86000 < call_meta(refused)["retry_after"] <= 86400
    company.user("bob", "clerk").on(server).call("bank__charge", {"ref": "bob"})
    assert refs(company.proxy) == ["first", "second", "bob"]


def test_a_wrapped_server_is_not_started_for_a_user_with_no_role_nor_when_the_roles_do_not_load(company):
    company.configure({}, roles=ROLES)
    wrapping = "--name", "bank", "--", *company.proxy.bank_command()
    (server,) = company.start(1, *wrapping)
    for revision in ("2025-06-18", "2026-07-28"):
        nat = company.user("nat", "unknown").on(server, revision)
        assert nat.tools() == nat.listing("resources/list", "resources") == []
        assert '["unknown"]' in words(nat.call("charge"))
        assert "error" in nat.send("bank/custom").wait()
    company.configure(roles={"clerk": {"scopes": ["bank/*"]}})
    (company.proxy.home / "copies").rename(company.proxy.root / "no-copies")
    (broken,) = company.start(1, *wrapping)
    assert company.user("ada", "clerk").on(broken).tools() == []
    assert 'Did you mean "scope"' in broken.stderr
    assert not company.ledger.entries("started")

    company.configure(roles=ROLES)
    viewer = company.user("vic", "viewer").on(server, "2025-06-18")
    assert names(viewer) == {"balance"}
    assert "error" in viewer.send("bank/custom").wait()
    viewer.notify("bank/custom")
    assert standing(viewer.call("charge")) == "denied"
    assert not viewer.call("balance").get("isError")
    assert not company.ledger.entries("message", method="bank/custom")


def test_only_those_whom_a_rule_names_approve_and_nobody_their_own_call(company):
    undo = {"compensate": {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}}
    rules = {"bank/refund": {"approval": {"by": ["role:finance"]}}, "bank/set_limit": {"approval": True}}
    company.configure(tools={**rules, "bank/charge": undo})
    (server,), proxy = company.start(), company.proxy
    ada = company.user("ada", "finance")
    own, fay, olga = (
        each.console(server) for each in (ada, company.user("fay", "finance"), company.user("olga", OPERATOR))
    )
    client = ada.on(server)
    refund, other = begin(client, "bank__refund", ref="a"), begin(client, "bank__set_limit", limit=1)
    charge = call_id(client.call("bank__charge", {"ref": "b"}))

    assert "Only role:finance may approve it" in words(collect(client, refund, 0))
    assert "your own" in own.act("approve", refund, 403)["error"]["message"]
    assert "role:finance" in olga.act("approve", refund, 403)["error"]["message"]
    assert f"you are local:{getpass.getuser()}" in refusal(proxy, "approve", refund)
    assert "role:finance" in olga.act("plan", charge, 403)["error"]["message"]
    company.user("bob", "sales").console(server).get("pulse", 403)

    assert [each["id"] for each in fay.get("attention")["approval"] + fay.get("calls")["calls"]] == [refund] * 2
    for view, status, query in [("call", 404, {"id": other}), ("envelopes", 403, {}), ("servers", 403, {})]:
        fay.get(view, status, **query)
    for action, subject, status in [("approve", other, 404), ("deny", other, 404), ("cancel", refund, 403)]:
        fay.act(action, subject, status)
    assert not refs(proxy, "refund")
    assert fay.act("approve", refund)["approval"]["by"] == "oauth:fay"
    comes_to(client, refund, "completed")
    fay.get("payload", 403, id=refund, part="result")

    # A command whose own catalog names nobody cannot get round the server's.
    company.configure(tools={"bank/set_limit": {"approval": {"by": ["role:finance"]}}})
    client.tools()
    (lax := proxy.root / "lax.json").write_text('{"mcpServers": {}}')
    proxy.cli("approve", other, env={"MCP_DURABLE_CONFIG": lax})
    eventually(lambda: "must be approved by role:finance" in (olga.get("call", id=other)["reason"] or ""))
    assert not company.ledger.effects("set_limit")
    fay.act("approve", other)
    comes_to(client, other, "completed")


def test_with_tokens_alone_each_holder_has_its_own_requests_and_there_can_be_an_operator(proxy):
    rules = {
        "bank/refund": {"approval": {"by": ["role:finance"]}},
        "bank/charge": {"rate_limit": {"requests": 1, "per": "1h"}},
    }
    settings = {"auth": "tokens", "tools": rules, "control_tools": EVERY_CONTROL_TOOL}
    proxy.configure(**settings, rate_limit={"requests": 6, "per": "1h"})
    server = proxy.serve_http()
    ada, bob = (User(issue(proxy, name).token).on(server, handshake=False) for name in ("ada", "bob"))
    helper = User(grant(ada, "helper").token).on(server, handshake=False)
    charged = [standing(each.call("bank__charge", {"ref": "a"})) for each in (ada, helper, bob)]
    assert charged == ["completed", "denied", "completed"]
    held = begin(helper, "bank__refund", ref="a")

    def status(client):
        (pending := client.start("bank__balance")).wait()
        return pending.status

    assert [status(each) for each in (ada, helper, ada, helper, bob)] == [200, 200, 429, 429, 200]

    appointed = {name: proxy.cli("operator", name, "--role", "finance") for name in ("ada", "grace")}
    own, grace = (User(each["token"]) for each in appointed.values())
    assert "your own" in own.console(server).act("approve", held, 403)["error"]["message"]
    assert grace.on(server).tools() == []
    as_grace = {"env": {"MCP_DURABLE_ENVELOPE": grace.token}}
    assert "Only the OS user" in refusal(proxy, "operator", "eve", **as_grace)
    assert proxy.cli("approve", held, **as_grace)["approval"]["by"] == "operator:grace"
    proxy.ledger.wait_for("effect", tool="refund")
    for action, answer in [("pause", 403), ("resume", 200), ("cancel", 401)]:
        own.console(server).act(action, appointed["grace"]["id"])
        grace.console(server).get("recovery", answer)
