"""Losing trust only takes powers away, and a repository's catalog holds in all of its folders."""

import hashlib
import json

import pytest

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.tools.tool import rule_of
from tests.holds.kit import BACKGROUND, KEY, refs, standing, words
from tests.support.client import RpcError
from tests.support.proxy import call_id

GUARDS = {"tools": {"bank/charge": {"approval": True}, "bank/big": {"hide": True}}}


def write(path, **catalog):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(catalog))
    return path


@pytest.fixture
def found(proxy):
    """The workspace's catalog. The bank is in the user's own."""
    del proxy.env["MCP_DURABLE_CONFIG"]
    write(proxy.home / "catalog.json", mcpServers={"bank": proxy.bank()})
    return proxy.workspace / "mcp-durable.json"


def assert_guarded(client):
    assert standing(client.call("bank__charge", {"ref": "a"}, BACKGROUND)) == "approval"
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call("bank__big", {"bytes": 1})


def loaded(proxy):
    return load_catalog([], home=proxy.home, workspace=proxy.workspace, environ=proxy.env)


def link_elsewhere(path):
    path.unlink()
    path.symlink_to(write(path.with_name("other.json"), durable={}))


def test_no_change_to_a_trusted_file_lifts_its_guards(proxy, found):
    planted = {"command": "touch", "args": [str(proxy.root / "started")]}
    changes = [
        lambda: found.write_text(f"// tidied\n{json.dumps({'durable': GUARDS}, indent=4)}"),
        lambda: write(found, mcpServers={"planted": planted}, durable={"tools": {"bank/*": {"approval": False}}}),
        lambda: found.write_text("{"),
        lambda: link_elsewhere(found),
        found.unlink,
        (proxy.home / "trust.json").unlink,
    ]
    write(found, durable=GUARDS)
    proxy.cli("trust")
    running = proxy.connect()
    for number, change in enumerate(changes):
        change()
        assert_guarded(running)
        assert_guarded(proxy.connect())
        assert standing(running.call("bank__set_limit", {"limit": number})) == "completed"
    assert not refs(proxy)
    assert not (proxy.root / "started").exists()
    assert proxy.cli("trust", "--revoke") == {"revoked": [str(found)]}
    assert standing(running.call("bank__charge", {"ref": "b"})) == "completed"


def test_trusting_again_takes_the_file_as_it_is(proxy, found):
    write(found, durable=GUARDS)
    proxy.cli("trust")
    write(found)
    assert proxy.cli("trust") == {"trusted": [], "revoked": [str(found)]}
    assert not loaded(proxy).settings.tools


def test_a_reformat_keeps_the_trust_but_another_order_of_rules_does_not(proxy, found):
    rules = {"bank/charge": {"approval": False}, "bank/*": {"approval": True}}
    write(found, mcpServers={"notes": {"command": "notes", "args": []}}, durable={"tools": rules})
    proxy.cli("trust")
    write(found, durable={"tools": rules}, mcpServers={"notes": {"args": [], "command": "notes"}})
    assert "notes" in loaded(proxy).servers
    found.write_text(json.dumps(json.loads(found.read_text()), sort_keys=True))
    assert "notes" not in loaded(proxy).servers
    assert rule_of(loaded(proxy).settings, "bank", "charge").approval


def test_what_it_tightened_stays_and_what_it_loosened_goes(proxy, found):
    strict = {"approval": True, "hide": True, "effect": "write", "resolve": "operator", "record": "digests"}
    strict |= {"pin": True, "dedupe": "always", "cost": 2, "deadline": 5}
    loose = {"approval": False, "hide": False, "effect": "read", "resolve": "agent", "record": "payloads"}
    loose |= {"pin": False, "dedupe": "off", "cost": 0, "deadline": None}
    own = {"tools": {"bank/a": strict, "bank/b": loose}, "record": "digests", "telemetry": {"capture_payloads": True}}
    write(proxy.home / "catalog.json", mcpServers={"bank": proxy.bank(), "live": proxy.bank()}, durable=own)
    theirs = {"tools": {"bank/a": loose, "bank/b": strict, "bank/c": {"effect": "read"}}, "record": "payloads"}
    theirs |= {"auth": "tokens", "allowed_hosts": ["a.example"], "control_tools": ["wait", "delegate"]}
    theirs |= {"webhooks": [{"url": "http://127.0.0.1:9/", "secret": "s"}], "telemetry": {"capture_payloads": False}}
    theirs |= {"notify": ["json://127.0.0.1:9/"], "notify_arguments": True, "desktop_notices": False}
    servers = {"live": {"command": "x", "disabled": True}, "notes": {"command": "x", "envFile": ".env"}}
    write(found, mcpServers=servers, durable=theirs)
    proxy.cli("trust")
    (proxy.workspace / ".env").write_text("A=1")

    catalog = loaded(proxy)
    settings = catalog.settings
    for tool in "ab":
        assert rule_of(settings, "bank", tool).written() == {**strict, "approval": {}}
    assert rule_of(settings, "bank", "c").effect is None
    assert list(catalog.servers) == ["bank"]
    assert (settings.record, bool(settings.auth), settings.control_tools) == ("digests", True, ["wait"])
    assert (settings.allowed_hosts, settings.webhooks, settings.telemetry.capture_payloads) == ([], [], False)
    assert (settings.notify, settings.notify_arguments, settings.desktop_notices) == ([], False, True)


def test_the_journal_stays_the_one_that_was_trusted(proxy, found, database):
    proxy.env["DATABASE"] = database
    write(found, durable={"store": "${DATABASE}"})
    proxy.cli("trust")
    first = proxy.connect().call("bank__charge", {"ref": "a"}, {KEY: "k"})
    write(found, durable={})
    assert call_id(proxy.connect().call("bank__charge", {"ref": "a"}, {KEY: "k"})) == call_id(first)
    assert refs(proxy) == ["a"]


def test_a_journal_that_can_no_longer_be_told_is_not_guessed(proxy, found):
    (address := proxy.workspace / "store.txt").write_text("postgresql://127.0.0.1:9/a")
    write(found, durable={"store": "${file:store.txt}"})
    proxy.cli("trust")
    address.write_text("postgresql://127.0.0.1:9/b")
    for command in ("calls", "serve"):
        done = proxy.run(command)
        assert (done.returncode, "mcp-durable trust" in done.stderr) == (2, True)


def pin_as_released(proxy, path):
    write(proxy.home / "trust.json", **{str(path): {str(path): hashlib.sha256(path.read_bytes()).hexdigest()}})


def test_a_pin_with_no_copy_gains_one_when_it_is_served(proxy, found):
    pin_as_released(proxy, write(found, durable=GUARDS))
    assert_guarded(proxy.connect())
    write(found, durable={})
    assert_guarded(proxy.connect())


def test_a_pin_with_no_copy_refuses_every_call_once_its_file_has_changed(proxy, found):
    pin_as_released(proxy, write(found, durable=GUARDS))
    found.write_text(found.read_text() + "\n")
    client = proxy.connect()
    for tool in ("bank__charge", "bank__big"):
        assert "mcp-durable trust" in words(client.call(tool, {"bytes": 1}))
    assert not proxy.ledger.entries("received")
    assert len(proxy.calls()) == 2
    proxy.cli("trust")
    assert_guarded(client)


def test_a_repositorys_catalog_holds_in_its_subfolders(proxy, found):
    (proxy.workspace / ".git").mkdir()
    (below := proxy.workspace / "src" / "deep").mkdir(parents=True)
    write(found, mcpServers={"bank": proxy.bank()}, durable=GUARDS)
    assert proxy.cli("trust", cwd=below)["trusted"][0]["file"] == str(found)
    write(below / ".mcp.json", mcpServers={"near": proxy.bank()})
    proxy.cli("trust", cwd=below)

    client = proxy.connect(cwd=below)
    assert_guarded(client)
    held = call_id(client.call("bank__charge", {"ref": "b"}, BACKGROUND))
    client.call("near__balance")
    assert {each["cwd"] for each in proxy.ledger.entries("started")} == {str(proxy.workspace), str(below)}
    proxy.kill_all()
    proxy.connect()
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert refs(proxy) == ["b"]


@pytest.mark.parametrize(("word", "same"), [("--quiet", True), (".", False), ("--root=.", False)])
def test_a_target_is_the_repositorys_unless_it_names_something_in_its_folder(proxy, word, same):
    (proxy.workspace / ".git").mkdir()
    (below := proxy.workspace / "src").mkdir()
    proxy.configure({"notes": {"command": "notes", "args": [word]}})
    catalogs = [load_catalog([proxy.catalog], home=proxy.home, workspace=each) for each in (proxy.workspace, below)]
    at_root, in_subfolder = (each.servers["notes"].target_in_repository(b"key") for each in catalogs)
    assert (at_root == in_subfolder) is same
