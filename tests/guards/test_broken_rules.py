"""While rules do not load, servers stay connected, no write is sent, and the journal can be read."""

import json

import pytest

from tests.delegation.kit import files_with
from tests.holds.kit import BACKGROUND, KEY, after, begin, collect, comes_to, refs, standing, stands, words
from tests.support.client import RpcError
from tests.support.proxy import call_id, call_meta

GOOD = {"bank/refund": {"approval": True}, "bank/big": {"hide": True}}
TYPO = {**GOOD, "bank/charge": {"aproval": True}}


def assert_refused(result, cause):
    assert (standing(result), result["isError"]) == ("failed", True)
    assert cause in words(result)
    assert "Nothing was sent" in words(result)


def assert_only_plain_reads_go(client, cause, prefix="bank__"):
    assert_refused(client.call(f"{prefix}charge", {"ref": "broken"}), cause)
    assert_refused(client.call(f"{prefix}refund", {"ref": "broken"}, BACKGROUND), cause)
    assert_refused(client.call(f"{prefix}set_limit", {"limit": 1}), cause)
    assert standing(client.call(f"{prefix}balance")) == "completed"
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call(f"{prefix}big", {"bytes": 1})


def connect(proxy, mode):
    if mode == "http":
        return proxy.serve_http().connect()
    return proxy.connect(args=["--name", "bank", "--", *proxy.bank_command()] if mode == "wrapped" else [])


@pytest.mark.parametrize("mode", ["catalog", "wrapped", "http"])
def test_a_typo_stops_writes_at_once_in_running_and_new_workers(proxy, mode):
    prefix = "" if mode == "wrapped" else "bank__"
    proxy.configure(tools=GOOD)
    running = connect(proxy, mode)
    first = running.call(f"{prefix}charge", {"ref": "before"}, {KEY: "k"})
    proxy.configure(tools=TYPO)
    clients = [running]
    assert_only_plain_reads_go(running, 'unknown key "aproval"', prefix)
    clients.append(connect(proxy, mode))
    assert_only_plain_reads_go(clients[1], 'unknown key "aproval"', prefix)
    replayed = clients[1].call(f"{prefix}charge", {"ref": "before"}, {KEY: "k"})
    assert (call_id(replayed), call_meta(replayed)["replayed"]) == (call_id(first), True)

    proxy.configure(tools={**GOOD, "bank/charge": {"approval": True}})
    for number, client in enumerate(clients):
        assert standing(client.call(f"{prefix}charge", {"ref": "asks"}, BACKGROUND)) == "approval"
        assert standing(client.call(f"{prefix}set_limit", {"limit": number})) == "completed"
    assert refs(proxy) == ["before"]
    assert len(proxy.ledger.effects()) == 3


BREAKS = {
    "not valid JSON": lambda path: path.write_text(path.read_text().replace("true", "true true")),
    "closing": lambda path: path.write_text(path.read_text()[:20]),
    "is empty": lambda path: path.write_text(""),
    "does not exist": lambda path: path.unlink(),
    'Did you mean "durable"': lambda path: path.write_text(path.read_text().replace('"durable"', '"durabel"')),
    "twin_window": lambda path: path.write_text(path.read_text().replace('"1h"', '"soon"')),
}


@pytest.mark.parametrize("cause", BREAKS)
def test_any_fault_of_a_file_does_the_same(proxy, cause):
    proxy.configure(tools=GOOD, twin_window="1h")
    running = proxy.connect()
    BREAKS[cause](proxy.catalog)
    assert_only_plain_reads_go(running, cause)
    proxy.catalog = proxy.root / "unused.json"  # or the kit would write a missing one again
    assert_only_plain_reads_go(proxy.connect(), cause)
    assert len(proxy.calls()) == 8
    assert not proxy.ledger.effects()


def test_a_file_that_never_loaded_costs_no_server(proxy):
    proxy.configure(tools={**GOOD, "bank/charge": {"aproval": True}, "bank/find_*": {"hid": True}})
    client = proxy.connect()
    assert_only_plain_reads_go(client, "unknown key")
    assert_refused(client.call("bank__find_charge", {"ref": "a"}), "unknown key")

    proxy.configure()
    rules = proxy.root / "rules.json"
    client = proxy.connect(args=["--config", proxy.catalog, "--config", rules])
    assert_refused(client.call("bank__charge", {"ref": "a"}), "rules.json does not exist")
    rules.write_text(json.dumps({"durable": {"tools": GOOD}}))
    assert standing(client.call("bank__charge", {"ref": "b"})) == "completed"
    assert refs(proxy) == ["b"]


@pytest.mark.parametrize("rule", ['{"aproval": true}', '{"hide" true}', '{"hide": true}, "x/y": 1'])
def test_a_read_that_the_broken_rules_name_is_not_sent(proxy, rule):
    proxy.configure(tools={"bank/*": {"deadline": "1m"}, "bank/find_charge": {"cost": 1}})
    running = proxy.connect()
    text = json.dumps(json.loads(proxy.catalog.read_text()))
    proxy.catalog.write_text(text.replace('{"cost": 1}', rule))
    for client in (running, proxy.connect()):
        assert_refused(client.call("bank__find_charge", {"ref": "a"}), "catalog.json")
        assert standing(client.call("bank__balance")) == "completed"


def test_held_calls_wait_for_the_file_to_be_mended(proxy):
    proxy.configure(tools=GOOD)
    client = proxy.connect()
    approved = begin(client, "bank__refund", ref="approved")
    timed = begin(client, "bank__charge", {"mcp-durable/not-before": after(2)}, ref="timed")
    proxy.configure(tools=TYPO)
    proxy.cli("approve", approved)
    for each in (approved, timed):
        comes_to(client, each, "upstream_unavailable")
    assert "aproval" in proxy.show(approved)["reason"]
    assert not proxy.ledger.effects()
    proxy.configure(tools={**GOOD, "bank/charge": {"approval": True}})
    assert standing(collect(client, approved)) == "completed"
    comes_to(client, timed, "approval")
    assert [each["tool"] for each in proxy.ledger.effects()] == ["refund"]


def test_a_valid_edit_holds_for_the_very_next_call(proxy):
    client, asks, lifts = proxy.connect(), {"bank/*": {"approval": True}}, {"bank/charge": {"approval": False}}
    is_one, is_true = ({"approval": {"when": {"path": "$.arguments.x", "equals": each}}} for each in (1, True))
    edits = [({"bank/charge": is_true}, "completed"), ({"bank/charge": is_one}, "approval")]
    edits += [(asks | lifts, "completed"), (lifts | asks, "approval")]
    for number, (rules, expected) in enumerate(edits):
        proxy.configure(tools=rules)
        comes_to(client, begin(client, "bank__charge", ref=str(number), x=False), expected)
    assert refs(proxy) == ["0", "2"]


def test_commands_read_the_right_journal_and_say_what_is_wrong(proxy, store):
    proxy.configure(retention={"records": "365d"})
    client = proxy.connect()
    charged = call_id(client.call("bank__charge", {"ref": "a"}))
    unclosed = proxy.catalog.read_text()[:-1]
    for cause, damage in {
        "closing": lambda: proxy.catalog.write_text(unclosed),
        "aproval": lambda: proxy.configure(tools=TYPO),
    }.items():
        damage()
        done = proxy.run("calls")
        assert (done.returncode, charged in done.stdout, cause in done.stderr) == (0, True, True)
    assert "aproval" in proxy.run("prune", "--older-than", "0").stderr
    assert stands(client, charged) == "completed"
    assert proxy.show(charged)["arguments"] == {"ref": "a"}
    doctor = proxy.run("doctor")
    assert (doctor.returncode, "aproval" in doctor.stdout) == (1, True)


@pytest.mark.parametrize("broken", [{"auth": "token"}, {"auht": "tokens"}, {"tools": {"auth": "tokens"}}], ids=str)
def test_a_broken_auth_opens_nothing(proxy, broken):
    proxy.configure(**broken)
    done = proxy.run("serve", "--http", "127.0.0.1:0", timeout=20)
    assert (done.returncode, "who may call" in done.stderr) == (2, True)


def test_the_last_good_auth_holds(proxy):
    proxy.configure(auth="tokens")
    proxy.connect()
    proxy.catalog.write_text("")
    assert proxy.serve_http().connect(handshake=False).write("{}").status == 401


def test_a_worker_that_began_on_the_wrong_journal_sends_no_write(proxy, database):
    rules = proxy.root / "rules.json"
    client = proxy.connect(args=["--config", proxy.catalog, "--config", rules])
    rules.write_text(json.dumps({"durable": {"store": database}}))
    assert_refused(client.call("bank__charge", {"ref": "a"}), "Restart it")


def test_no_secret_is_copied_to_the_home(proxy):
    secrets = {"BANK_TOKEN": "hunter2-hunter2", "ODD": "unnamed-s3cret"}
    hook = {"url": "http://127.0.0.1:9/hook", "secret": "hook-s3cret", "events": ["unknown"]}
    proxy.configure({"bank": {**proxy.bank(), "env": secrets}}, webhooks=[hook], tools=GOOD)
    proxy.connect().tools()
    assert not files_with(proxy.home, *secrets.values(), hook["secret"])
    BREAKS["not valid JSON"](proxy.catalog)
    assert_only_plain_reads_go(proxy.connect(), "not valid JSON")
    assert secrets.items() <= proxy.ledger.entries("started")[-1]["env"].items()
    proxy.catalog.write_text("")
    with pytest.raises(RpcError, match="a secret of its entry"):
        proxy.connect().call("bank__balance")
