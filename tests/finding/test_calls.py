"""`calls` and ids, as a person uses them."""

import json
import time

from click.testing import CliRunner

from mcp_durable.cli.calls import calls
from tests.cli.terminal import Terminal, plain
from tests.delegation.kit import issue
from tests.journal.kit import run_on
from tests.support.proxy import call_id, eventually

RULES = {
    "bank/refund": {"rename": "give_back"},
    "bank/set_limit": {"record": "digests"},
    "bank/start_job": {"approval": True},
}


def test_each_filter_before_and_after_a_worker_has_indexed(proxy, store):
    proxy.configure(tools=RULES)
    (other := proxy.root / "other").mkdir()
    client, helper = proxy.connect(), issue(proxy, "helper")
    trace = {"traceparent": f"00-{'5a' * 16}-{'1b' * 8}-01", "mcp-durable/idempotency-key": "Order 66"}
    failure = {"isError": True, "content": [{"type": "text", "text": "No funds"}]}
    results = {
        "late": client.call("bank__start_job", {"ref": "late"}, {"mcp-durable/background": True}),
        "charge": client.call("bank__charge", {"ref": "50% of\nit's", "amount": 5}, trace),
        "refund": client.call("give_back", {"ref": "Ärger"}, {"mcp-durable/run": "nightly"}),
        "failure": client.call("bank__reply", {"result": failure}),
        "digests": client.call("bank__set_limit", {"limit": 42424242}, {"mcp-durable/idempotency-key": "hush"}),
        "helper": client.call("bank__find_charge", {"ref": "it's"}, helper.meta),
        "token": client.call("bank__reply", {"result": {"content": [{"type": "text", "text": helper.token}]}}),
        "wrapped": proxy.connect(args=["--name", "shop", "--", *proxy.bank_command()], cwd=other).call("balance"),
    }
    ids = {each["id"]: name for name, each in zip(results, reversed(proxy.calls()), strict=True)}
    late, token = (call_id(results[name]) for name in ("late", "token"))
    middle = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(turn := int(time.time()) + 1))
    eventually(lambda: time.time() > turn)
    proxy.cli("approve", late[:-8])
    proxy.wait_for_state(late, "completed")
    # Its arguments have the token too, and are shown. Take them away, so that only the blanked answer is left.
    run_on(proxy, f"UPDATE history SET slot = NULL, payload = NULL WHERE subject = '{token}' AND slot = 'request'")

    def found(*options, env=None):
        """In this process, since there are so many."""
        done = CliRunner().invoke(calls, ["--json", "--limit=0", *map(str, options)], env=proxy.env | (env or {}))
        records = json.loads(done.stdout)
        return " ".join(ids[each["id"]] for each in records if each["id"] in ids)

    searches = {
        **dict.fromkeys(("bank__charge", "mcp__bank__charge", "mcp__proxy__bank__charge", "order 6"), "charge"),
        **dict.fromkeys(("%", "% of\nit", '"amount": 5', "5a5a5a5a5a", "charged"), "charge"),
        **dict.fromkeys(("give_back", "mcp__durable__give_back", "bank/refund", "äRGER", "nightl"), "refund"),
        **dict.fromkeys(("mcp__shop__balance", "mcp_shop_balance", "mcp__shop"), "wrapped"),
        **dict.fromkeys(("42424242", "hus", helper.token[10:40], "mcp__shop__charge", "b_nk", "' OR 1=1 --"), ""),
        "no funds": "failure",
        "hush": "digests",
        "it's": "helper charge",
    }

    def check():
        assert {text: found("--search", text) for text in searches} == searches
        assert found("--errors") == found("--errors", "--since", "1h", "--until", middle) == "failure"
        assert found("--since", middle) == "late"
        assert found("--changes", "--search", "bank/re") == "token refund"
        assert found("--effect", "none", "--until", "0s") == "wrapped helper"
        assert found("--workspace", "other") == found("--workspace", other) == "wrapped"
        assert (found("--run", "nightly"), found("--run", "nightly", "--errors")) == ("refund", "")

    check()
    for _ in range(500):
        client.call("bank__echo")
    eventually(lambda: run_on(proxy, "SELECT 1 FROM search_segments"), interval=0.2)
    assert found("--search", "it's", env=helper.env) == "helper"
    check()
    proxy.cli("prune", "--older-than", "0")
    assert found("--search", "no funds") == found("--search", "% of") == ""


def test_a_prefix_of_an_id_will_do_and_no_id_is_broken(proxy):
    proxy.configure(tools={"bank/charge": {"approval": True}})
    client, helper = proxy.connect(), issue(proxy, "a helper with a long name")
    background = {"mcp-durable/background": True}
    own = call_id(client.call("bank__charge", {"ref": 'a\n\n\n\n\n"amount": 1', "amount": 5}, background))
    theirs = call_id(client.call("bank__charge", {"ref": "b"}, background | helper.meta))
    shared = next(own[:end] for end in range(len(own), 0, -1) if theirs.startswith(own[:end]))

    refused = proxy.cli("show", shared, status=1)["error"]
    assert (refused["code"], own in refused["message"], theirs in refused["message"]) == ("ambiguous", True, True)
    assert proxy.cli("show", shared, env=helper.env)["id"] == theirs  # the other does not exist for it
    for nothing in ("c_", "", "c_f"):
        assert proxy.cli("show", nothing, status=1)["error"]["code"] == "not_found"
    assert proxy.cli("pause", helper.id[:20])["id"] == helper.id
    block = '"ref": "\n      │ a\n      ┆ (4 blank lines)\n      │ \\"amount\\": 1\n    ",\n    "amount": 5'
    assert block in proxy.run("show", own[:20]).stdout

    lines = plain(Terminal(proxy, "calls", columns=60).finish()).splitlines()
    assert max(map(len, lines)) <= 60
    assert any(own in line for line in lines)
    (worker,) = proxy.cli("status")["workers"]
    assert proxy.cli("stop", worker["id"][:12], "--wait", "0")["stopped"] == [worker["id"]]
