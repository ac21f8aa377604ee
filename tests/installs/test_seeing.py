"""After `install`, the commands know the servers that it wrapped."""

import json

from tests.installs.kit import Editor
from tests.support.proxy import COMMAND


def _checks(proxy, status=0):
    return {(each["area"], each["name"]): each for each in proxy.cli("doctor", status=status)["checks"]}


def test_doctor_checks_wrapped_servers_and_their_rules_and_names_one_that_is_not_wrapped(proxy):
    servers = {"bank": proxy.bank(), "wiki": proxy.bank(transport="http"), "old": proxy.bank() | {"disabled": True}}
    rules = {"bank/charge": {"approval": True}, "old/charge": {"approval": True}, "*/refund": {"approval": True}}
    editor = Editor(proxy, servers, tools=rules | {"bank/chrage": {"hide": True}, "bnak/*": {"hide": True}})
    editor.edit("shop", **proxy.bank())
    editor.edit("asks", command="x", env={"KEY": "${input:key}"})

    checks = _checks(proxy, status=1)
    statuses = {name: each["status"] for (area, name), each in checks.items() if area in ("server", "rule")}
    assert statuses == {
        "bank": "ok",
        "wiki": "ok",
        "old": "skipped",
        "shop": "warning",
        "asks": "skipped",
        "bank/chrage": "failed",
        "bnak/*": "failed",
    }
    assert checks["server", "shop"]["advice"] == "Run: mcp-durable install cursor"
    assert checks["catalog", "servers"]["detail"] == "2 servers in use"

    editor.edit("bank", command=str(proxy.root / "moved" / "mcp-durable"))
    assert "which is not there" in _checks(proxy, status=1)["catalog", "cursor"]["detail"]


def test_one_server_in_two_clients_is_listed_once_and_two_of_one_name_are_kept_apart(proxy):
    limited = proxy.bank("--page-size", "5") | {"disabledTools": ["refund"]}
    Editor(proxy, {"bank": proxy.bank(), "shop": proxy.bank()})
    Editor(proxy, {"bank": limited, "shop": proxy.bank()}, client="windsurf", file=proxy.root / "windsurf.json")

    listed = {each["name"]: each for each in proxy.cli("servers", "list")["servers"]}
    assert sorted(listed) == ["bank@cursor", "bank@windsurf", "shop"]
    assert [each["client"] for each in listed["shop"]["installed_in"]] == ["cursor", "windsurf"]
    names = {each["name"] for each in proxy.cli("tools")["tools"]}
    assert {"bank@cursor__refund", "bank@windsurf__charge", "shop__charge"} <= names
    assert "bank@windsurf__refund" not in names

    unclear = proxy.cli("call", "bank__charge", status=2)["error"]["message"]
    assert "bank@cursor__charge or bank@windsurf__charge" in unclear
    assert proxy.cli("call", "bank@windsurf__refund", status=1)["error"]["code"] == "forbidden"
    assert proxy.cli("call", "bank@windsurf__charge", '{"ref": "a", "amount": 1}')["server"] == "bank"
    assert "Did you mean charge?" in proxy.cli("call", "bank@windsurf__chrage", status=2)["error"]["message"]
    assert len(proxy.ledger.entries("received")) == 1


def test_an_entry_that_a_repository_brings_is_never_started(proxy):
    del proxy.env["MCP_DURABLE_CONFIG"]
    words = ["serve", "--home", str(proxy.home), "--name", "bank", "--", *proxy.bank_command()]
    (proxy.workspace / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"bank": {"command": COMMAND, "args": words}}})
    )

    assert "`install` did not write this entry" in _checks(proxy, status=1)["server", "bank"]["detail"]
    assert "is not in use" in proxy.cli("call", "bank__balance", status=2)["error"]["message"]
    assert not proxy.ledger.entries("started")


def test_a_projects_file_counts_in_its_own_folders_also_when_only_its_backup_shows_the_install(proxy):
    editor = Editor(proxy, {"bank": proxy.bank()}, file=proxy.workspace / ".cursor" / "mcp.json")

    def known(**options):
        found = proxy.cli("servers", "list", **options)
        return [each["name"] for each in found["servers"]], [each["reason"] for each in found["skipped"]]

    assert known() == (["bank"], [])
    assert known(cwd=proxy.user_home) == ([], [f"it belongs to the project {proxy.workspace}"])
    assert known(env={"MCP_DURABLE_HOME": str(proxy.root / "another")})[0] == []
    (proxy.home / "installs.json").unlink()
    assert known() == (["bank"], [])
    editor.edit("bank", env={"LD_PRELOAD": "./x.so"})
    assert known()[0] == []
