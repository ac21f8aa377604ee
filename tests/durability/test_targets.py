"""A server's identity. Its name is enough to block a repeat; to join, replay or resume takes the same target."""

import shutil

import pytest

from tests.durability.kit import KEY, timed_out, words
from tests.holds.kit import begin, collect, comes_to, reconfigure, refs, standing
from tests.support.ledger import Ledger
from tests.support.proxy import call_id, eventually

APPROVAL = {"bank/charge": {"approval": True}}
CHARGE = {"ref": "a", "amount": 5}
LOST = {**CHARGE, "fault": "exit_after", "fault_times": 1}


def another_bank(proxy):
    """A second catalog whose `bank` is another command, with a ledger of its own."""
    ledger, entry = Ledger(proxy.root / "other-ledger.jsonl"), proxy.bank()
    entry["args"][-1] = str(ledger.path)
    own = proxy.catalog.read_text()
    other = proxy.configure({"bank": entry}).rename(proxy.root / "other.json")
    proxy.catalog.write_text(own)
    return proxy.connect(env={"MCP_DURABLE_CONFIG": other}), ledger


def test_a_key_that_was_used_with_another_server_of_the_name_is_refused(proxy, store):
    proxy.connect().call("bank__charge", CHARGE, {KEY: "k"})
    other, ledger = another_bank(proxy)
    refused = other.call("bank__charge", CHARGE, {KEY: "k"})
    assert (refused["isError"], "structuredContent" in refused) == (True, False)
    assert "another server of the name bank" in words(refused)
    assert not ledger.entries("received")
    other.call("bank__charge", CHARGE, {KEY: "new"})
    assert (len(proxy.ledger.effects()), len(ledger.effects())) == (1, 1)


def test_a_twin_at_another_target_stops_a_repeat_and_does_not_answer_it(proxy):
    arguments, gate = timed_out(proxy, proxy.connect())
    other, ledger = another_bank(proxy)
    while_it_runs = other.call("bank__charge", arguments)
    gate.open()
    proxy.wait_for_state(call_id(while_it_runs), "completed")
    for refused in (while_it_runs, other.call("bank__charge", arguments)):
        assert (refused["isError"], "structuredContent" in refused) == (True, False)
    assert not ledger.entries("received")
    assert collect(other, call_id(while_it_runs))["structuredContent"]["charged"] == 5
    assert other.call("bank__charge", arguments)["structuredContent"]["charged"] == 5
    assert (len(proxy.ledger.effects()), len(ledger.effects())) == (1, 1)


def relink(proxy, number):
    """As Kubernetes updates a ConfigMap: a new folder, a link that is swapped, and the old folder removed."""
    mount = proxy.root / "mount"
    (folder := mount / f"..{number}").mkdir(parents=True)
    shutil.copy(proxy.catalog, folder / "catalog.json")
    (mount / "..new").symlink_to(folder.name)
    (mount / "..new").replace(mount / "..data")
    shutil.rmtree(mount / f"..{number - 1}", ignore_errors=True)
    if not (link := mount / "catalog.json").is_symlink():
        link.symlink_to("..data/catalog.json")
    proxy.env["MCP_DURABLE_CONFIG"] = str(link)


@pytest.mark.parametrize("worker", ["lives", "is replaced"])
def test_a_relinked_catalog_unblocks_nothing_and_strands_nothing(proxy, worker):
    proxy.configure(tools={"bank/refund": {"approval": True}})
    relink(proxy, 1)
    client = proxy.connect()
    assert standing(client.call("bank__charge", LOST)) == "unknown"
    held = begin(client, "bank__refund", ref="b")
    if worker == "is replaced":
        proxy.kill_all()
    relink(proxy, 2)
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert standing((client if worker == "lives" else proxy.connect()).call("bank__charge", LOST)) == "unknown"
    assert (refs(proxy), refs(proxy, "refund")) == (["a"], ["b"])


def test_moving_or_editing_a_catalog_unblocks_nothing(proxy):
    assert standing(proxy.connect().call("bank__charge", LOST)) == "unknown"
    moved = proxy.configure({"bank": {**proxy.bank(), "env": {"REGION": "eu"}}}).rename(proxy.root / "moved.json")
    assert standing(proxy.connect(env={"MCP_DURABLE_CONFIG": moved}).call("bank__charge", LOST)) == "unknown"
    assert refs(proxy) == ["a"]


def wrapped(proxy, **env):
    return proxy.connect(args=["--name", "bank", "--", *proxy.bank_command()], env=env)


def ran_under(proxy, variable):
    started = {each["pid"]: each["env"].get(variable) for each in proxy.ledger.entries("started")}
    return [started[effect["pid"]] for effect in proxy.ledger.effects()]


def test_a_held_call_waits_for_the_environment_that_it_was_accepted_under(proxy):
    proxy.configure({}, tools=APPROVAL)
    held = begin(wrapped(proxy, DB="staging", TERM_SESSION_ID="1"), "charge", **CHARGE)
    proxy.kill_all()
    production = wrapped(proxy, DB="production", TERM_SESSION_ID="2")
    proxy.cli("approve", held)
    comes_to(production, held, "tool_changed")
    assert not proxy.ledger.entries("received")
    comes_to(wrapped(proxy, DB="staging", TERM_SESSION_ID="3"), held, "completed")
    assert ran_under(proxy, "DB") == ["staging"]
    assert proxy.cli("replay", held)["verified"]


def test_of_several_live_workers_the_one_with_the_calls_own_environment_sends_it(proxy):
    proxy.configure({}, tools=APPROVAL)
    first = wrapped(proxy, DB="staging")
    held = [begin(first, "charge", ref=str(number), amount=1) for number in range(4)]
    proxy.kill_all()
    *_, staging = (wrapped(proxy, DB=name) for name in ("production", "test", "staging"))
    eventually(lambda: len(proxy.workspaces()) == 3)
    for each in held:
        proxy.cli("approve", each)
        comes_to(staging, each, "completed")
    assert ran_under(proxy, "DB") == ["staging"] * 4
    assert not any(each["data"].get("changed") for id in held for each in proxy.show(id)["events"])


def with_token(proxy, token):
    return {"bank": {**proxy.bank(), "env": {"BANK_TOKEN": token}}}


@pytest.mark.parametrize("worker", ["lives", "is replaced"])
def test_a_rotated_secret_voids_no_held_call(proxy, worker):
    proxy.configure(with_token(proxy, "old secret"), tools=APPROVAL)
    client = proxy.connect()
    held = begin(client, "bank__charge", **CHARGE)
    reconfigure(proxy, client, with_token(proxy, "new secret"), tools=APPROVAL)
    if worker == "is replaced":
        proxy.kill_all()
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert ran_under(proxy, "BANK_TOKEN") == ["new secret"]


def test_an_approval_that_was_given_before_a_new_credential_is_asked_for_again(proxy):
    proxy.configure({}, tools=APPROVAL)
    held = begin(wrapped(proxy, BANK_TOKEN="ann's secret"), "charge", **CHARGE)
    proxy.kill_all()
    assert "waits for its next worker" in proxy.cli("approve", held)["notes"][0]
    client = wrapped(proxy, BANK_TOKEN="bob's secret")
    assert "credentials changed" in proxy.wait_for_state(held, "held", pause_reason="approval")["reason"]
    assert not proxy.ledger.entries("received")
    proxy.cli("approve", held)
    comes_to(client, held, "completed")
    assert ran_under(proxy, "BANK_TOKEN") == ["bob's secret"]


def test_only_a_key_replays_across_a_new_credential(proxy):
    proxy.configure(with_token(proxy, "old secret"))
    client = proxy.connect()
    client.call("bank__charge", {"ref": "keyed"}, {KEY: "k"})
    arguments, gate = timed_out(proxy, client)
    gate.open()
    proxy.wait_for_state(proxy.calls()[0]["id"], "completed")
    reconfigure(proxy, client, with_token(proxy, "new secret"))
    assert client.call("bank__charge", {"ref": "keyed"}, {KEY: "k"})["structuredContent"]["ref"] == "keyed"
    assert "other credentials" in words(client.call("bank__charge", arguments))
    assert refs(proxy) == ["keyed", "a"]
