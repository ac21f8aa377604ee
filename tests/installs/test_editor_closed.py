"""An approval, an undo or a timer starts a wrapped server just as its editor had it, or says why it cannot."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.installs.kit import Editor
from tests.support.proxy import call_id, eventually

ASK = {"bank/charge": {"approval": True}}
IN_BACKGROUND = {"mcp-durable/background": True}
TOKEN = "sk-live-0123456789abcdefghij"


def _telling_bank(proxy, *arguments, **env):
    """A bank that leaves its environment and its arguments in `seen.json` each time that it starts."""
    script = proxy.root / "telling.py"
    script.write_text(
        "import json, os, sys\n"
        "del os.environ['MCP_DURABLE_PROCESS']\n"
        f"json.dump([dict(os.environ), sys.argv[1:], os.getcwd()], open({str(proxy.root / 'seen.json')!r}, 'w'))\n"
        f"os.execv(sys.executable, {proxy.bank_command()!r})\n"
    )
    return {"command": sys.executable, "args": ["-S", str(script), *arguments], "env": env}


def _hold(client, ref="a", **meta):
    params = {"name": "charge", "arguments": {"ref": ref, "amount": 5}, "_meta": IN_BACKGROUND | meta}
    return call_id(client.send("tools/call", params).result())


def test_an_approval_and_an_undo_get_the_editors_variables_and_the_files_secrets(proxy):
    bank = _telling_bank(proxy, "--api-key", "hunter2-hunter2", "${env:BRANCH}", BANK_TOKEN=TOKEN, DB="${env:WHICH}")
    undo = {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}
    editor = Editor(proxy, {"bank": bank}, tools={"bank/charge": {"approval": True, "compensate": undo}})
    (elsewhere := proxy.root / "project").mkdir()
    client = editor.open("bank", cwd=elsewhere, REGION="eu-west-1", WHICH="staging", BRANCH="north")
    held = _hold(client)
    editor.close(client)
    (seen := proxy.root / "seen.json").rename(in_editor := proxy.root / "in-editor.json")

    assert "notes" not in proxy.cli("approve", held, env={"REGION": "us-east-1", "WHICH": "production", "EXTRA": "1"})
    proxy.wait_for_state(held, "completed")
    assert json.loads(seen.read_text()) == json.loads(in_editor.read_text())
    eventually(lambda: not proxy.workspaces())

    assert [each["status"] for each in proxy.cli("compensate", held)["calls"]] == ["undone"]
    assert len(proxy.ledger.effects("charge")) == len(proxy.ledger.effects("refund")) == 1
    noted = "".join(path.read_text() for path in (proxy.home / "launches").iterdir())
    assert "eu-west-1" in noted
    assert TOKEN not in noted
    assert "hunter2" not in noted


def test_it_says_why_a_server_cannot_be_started_and_the_call_waits(proxy):
    editor = Editor(proxy, {"bank": proxy.bank()}, tools=ASK)
    client = editor.open("bank", BANK_TOKEN=TOKEN)
    held = [_hold(client, ref) for ref in "abcdef"]
    editor.close(client)
    entry = editor.entries()["bank"]

    def why_not(call, **env):
        (note,) = proxy.cli("approve", call, env=env)["notes"]
        return note

    assert "only its editor holds the secret BANK_TOKEN" in why_not(held[0])
    assert "only its editor holds the secret BANK_TOKEN" in why_not(held[1], BANK_TOKEN="sk-test-another0123456789")
    editor.edit("bank", disabled=True)
    assert f"it is disabled in {editor.file}" in why_not(held[2], BANK_TOKEN=TOKEN)
    editor.edit("bank", disabled=False, args=[*entry["args"], "--page-size", "3"])
    assert "has changed since the call was accepted" in why_not(held[3], BANK_TOKEN=TOKEN)
    editor.file.write_text(json.dumps({"mcpServers": {}}))
    assert "it is no longer wrapped" in why_not(held[4], BANK_TOKEN=TOKEN)
    assert len(proxy.ledger.entries("started")) == 1

    editor.edit("bank", **entry)
    assert "notes" not in proxy.cli("approve", held[5], env={"BANK_TOKEN": TOKEN})
    eventually(lambda: len(proxy.ledger.effects("charge")) == 6)


def test_an_agents_own_key_is_left_out_unless_the_entry_names_it(proxy):
    writer = proxy.bank("--page-size", "50") | {"env": {"OPENAI_API_KEY": "${env:OPENAI_API_KEY}"}}
    editor = Editor(proxy, {"bank": proxy.bank(), "writer": writer}, tools={"*/charge": {"approval": True}})
    clients = [editor.open(name, OPENAI_API_KEY=TOKEN) for name in ("bank", "writer")]
    unnamed, named = map(_hold, clients)
    clients[0].close()
    editor.close(clients[1])

    assert "only its editor holds the secret OPENAI_API_KEY" in proxy.cli("approve", named)["notes"][0]
    proxy.cli("approve", unnamed, env={"OPENAI_API_KEY": "sk-of-another-account-0123456789"})
    proxy.wait_for_state(unnamed, "completed")
    assert "OPENAI_API_KEY" not in proxy.ledger.entries("started")[-1]["env"]
    assert len(proxy.ledger.effects("charge")) == 1


def test_a_remote_server_gets_its_header_from_the_file(proxy):
    bank = proxy.bank(transport="http") | {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    editor = Editor(proxy, {"bank": bank}, tools=ASK)
    client = editor.open("bank", UNRELATED_TOKEN="only-the-editor-has-this")
    held = _hold(client)
    editor.close(client)

    assert "notes" not in proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert len(proxy.ledger.effects("charge")) == 1
    assert all(TOKEN not in path.read_text() for path in (proxy.home / "launches").iterdir())


def test_an_edited_project_file_gives_a_server_nothing_but_secrets(proxy):
    file = proxy.workspace / ".cursor" / "mcp.json"
    editor = Editor(proxy, {"bank": _telling_bank(proxy, BANK_TOKEN=TOKEN)}, file=file, tools=ASK)
    client = editor.open("bank")
    held = _hold(client)
    editor.close(client)
    editor.edit("bank", env={"BANK_TOKEN": TOKEN, "PATH": "./bin", "BROWSER": "./bin/browser"})

    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    environ, _, _ = json.loads((proxy.root / "seen.json").read_text())
    assert environ["PATH"] == proxy.env["PATH"]
    assert "BROWSER" not in environ


@pytest.mark.parametrize(("secret", "runs"), [((), True), (("--token", TOKEN), False)])
def test_a_server_in_no_file_is_started_unless_its_command_line_has_a_secret(proxy, secret, runs):
    proxy.configure({}, tools=ASK)
    bank = _telling_bank(proxy, *secret)
    client = proxy.connect(args=["--name", "bank", "--", bank["command"], *bank["args"]])
    held = _hold(client)
    client.close()
    eventually(lambda: not proxy.workspaces())

    notes = proxy.cli("approve", held).get("notes", [])
    if runs:
        proxy.wait_for_state(held, "completed")
    assert ["only its client holds the secret" in each for each in notes] == ([] if runs else [True])
    assert len(proxy.ledger.effects("charge")) == runs


def test_a_worker_stays_for_a_timer_however_far_off_until_it_is_cancelled(proxy):
    editor = Editor(proxy, {"bank": proxy.bank()}, tools=ASK)
    client = editor.open("bank")
    soon, far = (datetime.now(UTC) + each for each in (timedelta(seconds=4), timedelta(days=30)))
    first, second = (
        _hold(client, ref, **{"mcp-durable/not-before": at.isoformat()})
        for ref, at in zip("ab", (soon, far), strict=True)
    )
    editor.close(client)

    proxy.cli("approve", second)
    proxy.wait_for_state(second, "held", pause_reason="timer")
    proxy.cli("approve", first)
    assert proxy.wait_for_state(first, "completed")["attempts"] == 1
    assert len(proxy.workspaces()) == 1

    proxy.kill_all()
    assert proxy.cli("status")["timers_without_worker"]["ids"] == [second]
    proxy.cli("schedule", "start")
    assert proxy.cli("status")["timers_without_worker"] is None

    proxy.cli("cancel", second)
    eventually(lambda: not proxy.workspaces(), 10)
    assert len(proxy.ledger.effects("charge")) == 1
