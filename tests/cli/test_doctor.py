"""`doctor`, on things that are really broken."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mcp_durable.doctor.journal import check_folder
from mcp_durable.platform import volumes
from tests.cli.terminal import Terminal, plain
from tests.support.collector import Collector, Listener
from tests.support.proxy import free_port

SECRET = "sk-live-0123456789abcdef"


def examine(proxy, *arguments, status, **options):
    report = proxy.cli("doctor", *arguments, status=status, **options)
    assert report["ok"] is (status == 0)
    return {f"{each['area']} {each['name']}": each for each in report["checks"]}


def failed(checks):
    return {name for name, check in checks.items() if check["status"] == "failed"}


def said(check):
    return f"{check['status']}: {check['detail']} {check['advice'] or ''}"


def test_a_healthy_setup(proxy, store):
    tools = proxy.root / "tools.json"
    tools.write_text(json.dumps([{"name": "bare"}]))
    servers = {"bank": proxy.bank("--tools", tools), "far": proxy.bank("--era", "modern", transport="http")}
    with Collector() as collector:
        rules = {"bank/charge": {"compensate": {"tool": "refund"}}}
        proxy.configure(servers, tools=rules, telemetry={"endpoint": collector.url})
        checks = examine(proxy, status=0)
        assert collector.posts
    bank, far = checks["server bank"], checks["server far"]
    assert (bank["revision"], far["revision"], far["transport"]) == ("2025-11-25", "2026-07-28", "http")
    assert (bank["tools"] - far["tools"], bool(bank["repairs"]), far["repairs"]) == (1, True, 0)
    assert bank["started_in"] > 0
    assert checks["journal size"]["bytes"] > 0
    assert {name for name, each in checks.items() if each["status"] != "ok"} <= {"journal integrity", "system notices"}
    assert {"rule all", "journal write", "journal privacy", "system detaching", "system telemetry"} < set(checks)
    assert not proxy.ledger.entries("received")


def test_each_fault_is_named_with_what_to_do_and_no_secret(proxy):
    (tucked := proxy.user_home / ".local" / "bin").mkdir(parents=True)
    (shell_only := proxy.root / "bin").mkdir()
    for script in (tucked / "tucked-mcp", shell_only / "shell-mcp"):
        script.write_text(f"#!/bin/sh\nexec {' '.join(proxy.bank_command())}\n")
        script.chmod(0o755)
    proxy.env["PATH"] += f":{shell_only}"
    dying = r'printf "bad key $API_KEY \033[31m\n" >&2; exit 3'
    nowhere = f"http://127.0.0.1:{free_port()}"
    with Listener() as guarded:
        guarded.answer = lambda post: (401, {"www-authenticate": "Bearer"})
        servers = {
            "bank": proxy.bank(),
            "missing": {"command": "no-such-mcp"},
            "tucked": {"command": "tucked-mcp"},
            "shell": {"command": "shell-mcp"},
            "crash": {"command": "sh", "args": ["-c", dying], "env": {"API_KEY": SECRET}},
            "mute": proxy.bank("--mute"),
            "variable": {"command": "sh", "env": {"A": "${NOT_SET}"}},
            "login": {"url": f"{guarded.url}/mcp"},
            "away": {"url": f"{nowhere}/mcp?api_key={SECRET}"},
            "off": {"command": "sh", "disabled": True},
        }
        job = {"ref": "$.output.id", "poll": {"tool": "job_status"}, "cancel": {"tool": "halt"}}
        job["done_if"] = {"path": "$.output.done", "equals": True}
        rules = {"bank/chrage": {"approval": True}, "bank/start_job": {"job": job}, "mute/anything": {"hide": True}}
        proxy.configure(servers, tools=rules, telemetry={"endpoint": nowhere, "headers": {"key": SECRET}})
        terminal = Terminal(proxy, "doctor", "--timeout", "8s")
        checks = examine(proxy, "--timeout", "8s", status=1)
        output = terminal.finish(1)
    expected = {
        "server missing": "no-such-mcp was not found",
        "server tucked": f'Set "command" to {tucked}/tucked-mcp',
        "server crash": "status 3. Its last output: bad key ***",
        "server mute": "within 8s",
        "server variable": "NOT_SET is not set",
        "server login": "mcp-durable login",
        "server away": "away",
        "rule bank/chrage": "matches no tool",
        "rule bank/start_job": "job.cancel step names the tool 'halt'",
        "system telemetry": "Start the backend",
    }
    assert failed(checks) == set(expected)
    assert [said(checks[name]) for name, words in expected.items() if words not in said(checks[name])] == []
    assert [checks[f"server {name}"]["status"] for name in ("bank", "shell", "off")] == ["ok", "warning", "skipped"]
    assert f"{shell_only}/shell-mcp" in said(checks["server shell"])
    assert SECRET not in json.dumps(checks) + output
    assert "\\u001b[31m" in output
    assert "Checking" in output
    assert plain(output).endswith("10 checks failed; 1 warning.\n")
    assert proxy.processes() == []


@pytest.mark.parametrize(("damage", "check"), [("garbage", "open"), ("page", "integrity"), ("no home", "open")])
def test_a_broken_journal_stops_no_other_check(proxy, damage, check):
    path = proxy.home / "journal.db"
    if damage == "no home":
        proxy.home.write_text("a file")
    else:
        proxy.cli("status")
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'receipts'"
            (offset,) = database.execute(query).fetchone()
        with path.open("r+b") as file:
            file.seek(offset if damage == "page" else 0)
            file.write(b"garbage " * 64)
    checks = examine(proxy, status=1)
    assert failed(checks) == {f"journal {check}"}
    assert checks["server bank"]["status"] == checks["system detaching"]["status"] == "ok"


def test_what_needs_a_person_is_a_warning(proxy):
    proxy.connect().call("bank__charge", {"fault": "exit_after"})
    checks = examine(proxy, status=0, env={"MCP_DURABLE_NO_DETACH": "1"})
    assert (checks["journal outcomes"]["status"], checks["journal outcomes"]["unknown"]) == ("warning", 1)
    assert said(checks["system detaching"]).startswith("warning: Workers run in place")


def test_an_untrusted_workspace_an_open_home_and_a_bad_catalog(proxy):
    (proxy.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"bank": proxy.bank()}}))
    proxy.home.mkdir()
    proxy.home.chmod(0o1777)
    checks = examine(proxy, status=1, env={"MCP_DURABLE_CONFIG": None})
    assert failed(checks) == {"catalog .mcp.json", "journal privacy"}
    assert "mcp-durable trust" in said(checks["catalog .mcp.json"])
    assert not proxy.ledger.entries("started")

    proxy.configure(twin_windw="1h")
    checks = examine(proxy, status=1)
    assert "twin_window" in said(checks["catalog file"])
    assert checks["journal write"]["status"] == "ok"


@pytest.mark.parametrize(
    ("home", "status"),
    [
        ("/people/ann/state", "ok"),
        ("/people/shared files/state", "failed"),
        ("/people/shared files/disk/state", "ok"),
        ("/people/shared files too/state", "ok"),
        ("/people/ann/Dropbox/state", "failed"),
        ("/people/ann/OneDrive - Work/state", "failed"),
    ],
)
def test_network_and_synced_folders(home, status):
    mounts = (
        "sda / ext4 rw 0 0\nnas:/x /people/shared\\040files nfs4 rw 0 0\nsdb /people/shared\\040files/disk xfs rw 0 0"
    )
    assert check_folder(Path(home), volumes.from_mounts(Path(home), mounts)).status == status
