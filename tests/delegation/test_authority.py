"""A token gives exactly its envelope's authority, and a bad one gives none."""

import json

import pytest

from tests.delegation.kit import files_with, grant, issue
from tests.holds.kit import ENVELOPE, EVERY_CONTROL_TOOL, KEY, begin, collect, refs, refusal, standing, stands, words
from tests.support.client import MODERN, RpcError
from tests.support.collector import Collector
from tests.support.protocol import TASKS
from tests.support.proxy import call_id, call_meta, eventually


def upstream_tools(client):
    return {tool["name"] for tool in client.tools() if not tool["name"].startswith("durable_")}


def test_a_token_works_by_flag_variable_header_and_meta_and_is_kept_nowhere(proxy):
    with Collector() as backend:
        servers = {"bank": {**proxy.bank(), "inherit_env": True}, "remote": proxy.bank(transport="http")}
        proxy.configure(servers, telemetry={"endpoint": backend.url, "capture_payloads": True})
        helper = issue(proxy, "helper", scope=["*/charge"])
        ways = [
            (proxy.connect(args=["--envelope", helper.token]), None),
            (proxy.connect(env=helper.env), None),
            (proxy.serve_http().connect(MODERN, headers=helper.headers), None),
            (proxy.connect(), helper.meta),
        ]
        for number, (client, meta) in enumerate(ways):
            for tool in ("bank__charge", "remote__charge"):
                assert standing(client.call(tool, {"ref": str(number)}, meta)) == "completed"
            assert standing(client.call("bank__refund", {}, meta)) == "denied"
            assert meta or upstream_tools(client) == {"bank__charge", "remote__charge"}
        backend.wait_for_spans(12, "execute_tool")
        assert not any(helper.token.encode() in post.body for post in backend.posts)

    assert {call["envelope_id"] for call in proxy.calls()} == {helper.id}
    received = proxy.ledger.entries("received")[0]["_meta"]
    delegation = received["mcp-durable/delegation"]
    assert (delegation["delegatee"], delegation["capability_scope"]) == ("helper", ["*/charge"])
    assert (delegation["tool_call_id"], delegation["cancellation_epoch"]) == (received["mcp-durable/call-id"], 0)
    assert helper.token not in proxy.run("receipts", "export").stdout + proxy.ledger.path.read_text()
    assert not files_with(proxy.home, helper.token)


def test_a_wrong_expired_or_dead_token_never_falls_back_to_the_root(proxy):
    proxy.configure(control_tools=EVERY_CONTROL_TOOL)
    root, server = proxy.connect(), proxy.serve_http()
    expired, dead, sibling = grant(root, "brief", ttl="1s"), grant(root, "dead"), grant(root, "sibling")
    waiting = begin(root, "bank__charge", {**expired.meta, "mcp-durable/not-before": "2999-01-01"})
    inside = proxy.connect(env=dead.env)
    assert "does not lie inside" in words(inside.call("bank__charge", {}, sibling.meta))
    root.call("durable_cancel", {"id": dead.id})
    assert standing(collect(root, waiting)) == "cancelled"

    for tool in ("bank__charge", "durable_calls"):
        assert "token is dead" in words(inside.call(tool))
    with pytest.raises(RpcError, match="token is dead"):
        inside.tools()
    anonymous = server.connect(MODERN)
    for token, why in (("mcpd_wrong", "not valid"), ("", "not valid"), (expired.token, "dead"), (dead.token, "dead")):
        assert why in words(root.call("bank__charge", {}, {ENVELOPE: token}))
        by_meta = anonymous.start("bank__charge", {}, {ENVELOPE: token})
        by_header = anonymous.send("tools/list", headers={"authorization": f"Bearer {token}"})
        for pending in (by_meta, by_header):
            assert ("error" in pending.wait(), pending.status) == (True, 401)
    assert proxy.run("serve", "--envelope", dead.token).returncode == 1
    assert proxy.run("serve", env={"MCP_DURABLE_ENVELOPE": ""}).returncode == 1
    assert "dead" in refusal(proxy, "delegate", "--to", "heir", "--scope", "bank/*", "--from", expired.token)
    assert not proxy.ledger.entries("received")


def test_a_scope_with_conditions_covers_tools_resources_and_prompts(proxy):
    small = {"tool": "bank/charge", "when": {"path": "$.arguments.amount", "at_most": 100}}
    own = {"tool": "bank/prompt:statement", "when": {"path": "$.arguments.account", "equals": "mine"}}
    folder = {"tool": "bank/echo", "when": {"path": "$.arguments.text", "matches": "/safe/*"}}
    resources = ["bank/resource:bank://terms", "bank/resource:bank://charges/*"]
    parent = issue(proxy, "parent", scope=[*map(json.dumps, (small, own, folder)), *resources])
    child = issue(proxy, "child", scope=["bank/charge"], parent=parent)
    client = proxy.connect(env=parent.env)

    assert upstream_tools(client) == {"bank__charge", "bank__echo"}
    for meta in (None, child.meta):
        results = [
            client.call("bank__charge", given, meta)
            for given in ({"amount": 100}, {"amount": 101}, {"amount": "5"}, {})
        ]
        assert [standing(each) for each in results] == ["completed"] + ["denied"] * 3
        assert "at_most 100" in words(results[1])
    paths = ("/safe/a..b", "/safe/../etc", "/safe/%2e%2e/etc", "/etc")
    assert [standing(client.call("bank__echo", {"text": path})) for path in paths] == ["completed"] + ["denied"] * 3

    assert [each["uri"] for each in client.listing("resources/list", "resources")] == ["bank://terms"]
    assert [each["name"] for each in client.listing("prompts/list", "prompts")] == ["bank__statement"]
    completing = {"argument": {"name": "account", "value": "c"}}
    asked = [
        (True, "resources/read", {"uri": "bank://terms"}),
        (True, "resources/read", {"uri": "bank://charges/a"}),
        (False, "resources/read", {"uri": "bank://rates"}),
        (False, "resources/read", {"uri": "bank://charges/../rates"}),
        (False, "resources/read", {"uri": "bank://terms", "_meta": child.meta}),
        (False, "resources/subscribe", {"uri": "bank://rates"}),
        (True, "prompts/get", {"name": "bank__statement", "arguments": {"account": "mine"}}),
        (False, "prompts/get", {"name": "bank__statement", "arguments": {"account": "yours"}}),
        (False, "prompts/get", {"name": "bank__interview"}),
        (False, "completion/complete", {"ref": {"type": "ref/prompt", "name": "bank__interview"}, **completing}),
    ]
    for allowed, method, params in asked:
        before = len(proxy.ledger.entries("message", method=method))
        assert ("result" in client.request(method, params)) == allowed, params
        assert len(proxy.ledger.entries("message", method=method)) == before + allowed


def test_a_grant_that_is_too_wide_or_malformed_is_refused_with_the_part_at_fault(proxy):
    proxy.configure(control_tools=["delegate"])
    small = {"tool": "bank/charge", "when": {"path": "$.arguments.amount", "at_most": 100}}
    larger = {**small, "when": {**small["when"], "at_most": 101}}
    limits = ("--max-calls", "5", "--max-cost", "2.5", "--max-depth", "1", "--ttl", "1h")
    parent = issue(proxy, "parent", *limits, scope=["bank/find_*", json.dumps(small)])
    for options, part in (
        (["--scope", "bank/*"], "scope 'bank/*'"),
        (["--max-calls", "9" * 400], "max_calls"),
        (["--max-calls", "-1"], "max_calls"),
        (["--max-cost", "nan"], "max_cost"),
        (["--scope", "{oops"], "neither a pattern nor JSON"),
    ):
        assert part in refusal(
            proxy, "delegate", "--to", "child", "--scope", "bank/find_charge", *options, env=parent.env
        )

    client = proxy.connect(env=parent.env)
    for terms, part in (
        ({"scope": [larger]}, "at_most 101"),
        ({"max_cost": 2.6}, "max_cost is 2.6"),
        ({"max_depth": 1}, "max_depth"),
        ({"ttl": "2h"}, "ttl"),
        ({"ttl": -1}, "ttl"),
        ({"max_outstanding": 0}, "max_outstanding"),
    ):
        result = client.call("durable_delegate", {"to": "child", "scope": ["bank/charge"], **terms})
        assert (result["isError"], part in words(result)) == (True, True)
    child = grant(client, "child", scope=["bank/charge"])
    too_deep = client.call("durable_delegate", {"to": "grandchild", "scope": ["bank/charge"]}, child.meta)
    assert "no further delegation" in words(too_deep)
    _, issued, inherited = proxy.cli("envelopes")
    assert (inherited["expires_at"], inherited["scope"][0]["when"]) == (issued["expires_at"], [small["when"]])


def test_siblings_cannot_reach_each_others_calls_tasks_or_keys(proxy):
    proxy.configure(control_tools=EVERY_CONTROL_TOOL, tools={"bank/refund": {"approval": True}})
    server = proxy.serve_http()
    root = server.connect()
    ada, bob = grant(root, "ada"), grant(root, "bob")
    mine, theirs = server.connect(headers=ada.headers), server.connect(headers=bob.headers)
    modern = server.connect(MODERN, headers=bob.headers, capabilities={"extensions": {TASKS: {}}})
    lost = {"ref": "lost", "fault": "exit_after", "fault_times": 1}
    unknown, held = call_id(mine.call("bank__charge", lost)), begin(mine, "bank__refund", ref="secret")

    def attempts(id, envelope):
        results = [
            theirs.call("durable_wait", {"call_id": id, "seconds": 0}),
            theirs.call("durable_cancel", {"id": id}),
            theirs.call("durable_cancel", {"id": envelope}),
            theirs.call("durable_resolve", {"call_id": id, "outcome": "not_applied", "evidence": "none"}),
        ]
        assert all(each["isError"] for each in results)
        errors = [theirs.request(f"tasks/{verb}", {"taskId": id})["error"] for verb in ("get", "result", "cancel")]
        errors += [modern.request(f"tasks/{verb}", {"taskId": id})["error"] for verb in ("get", "update", "cancel")]
        return json.dumps([results, errors]).replace(id, "ID").replace(envelope, "ENVELOPE")

    assert attempts(unknown, ada.id) == attempts(held, proxy.show(held)["envelope_id"]) == attempts("c_0", "e_0")
    assert theirs.call("durable_calls")["structuredContent"]["calls"] == []
    assert theirs.listing("tasks/list", "tasks") == proxy.cli("calls", env=bob.env) == []
    assert [each["id"] for each in proxy.cli("envelopes", env=bob.env)] == [bob.id]
    assert theirs.write(None, {"mcp-session-id": mine.session_id}, "DELETE").status == 404

    blocked = theirs.call("bank__charge", lost)
    assert ("outcome is unknown" in words(blocked), unknown in json.dumps(blocked)) == (True, False)
    assert call_id(theirs.call("bank__refund", {"ref": "secret"}, {"mcp-durable/background": True})) != held
    for client, ref in ((mine, "ada's"), (theirs, "bob's")):
        assert not call_meta(client.call("bank__charge", {"ref": ref}, {KEY: "same"}))["replayed"]
    assert refs(proxy) == ["lost", "ada's", "bob's"]
    assert (stands(root, unknown), stands(root, held)) == ("unknown", "approval")


def test_an_isolated_envelope_has_upstream_processes_of_its_own_until_it_ends(proxy):
    proxy.configure(control_tools=EVERY_CONTROL_TOOL)
    client, isolated = proxy.connect(), issue(proxy, "isolated", "--isolate")
    metas = (None, grant(client, "sharing").meta, isolated.meta, grant(client, "beneath", isolated).meta)
    for meta in metas:
        client.call("bank__charge", {}, meta)
    root, sharing, own, beneath = (each["pid"] for each in proxy.ledger.effects())
    assert root == sharing != own == beneath

    client.call("durable_cancel", {"id": isolated.id})
    eventually(lambda: own not in {each.pid for each in proxy.processes()})
    assert root in {each.pid for each in proxy.processes()}
