"""What people read: tables and timelines, in a pipe and in a terminal."""

import json
import re
import sqlite3
from contextlib import closing

from tests.cli.terminal import Terminal, plain
from tests.support.proxy import COMMAND, call_id, eventually

NASTY = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e\r\nforged"
BACKGROUND = {"mcp-durable/background": True}


def printed(proxy, *arguments, status=0):
    done = proxy.run(*arguments)
    assert (done.returncode, done.stderr) == (status, "")
    return done.stdout


def test_a_call_reads_well_from_every_side(proxy):
    proxy.configure(tools={"bank/charge": {"approval": True}})
    assert printed(proxy, "calls") == "No calls.\n"
    client = proxy.connect()
    big = call_id(client.call("bank__big", {"bytes": 50_000}))
    held = call_id(client.call("bank__charge", {"ref": "a", "amount": 5}, BACKGROUND))

    heading, newest, _ = printed(proxy, "calls").splitlines()
    assert heading.split() == ["ID", "TIME", "STATE", "EFFECT", "TOOL", "ARGUMENTS"]
    assert re.fullmatch(rf'{held} +[\d:]{{8}} +held \(approval\) +none +bank/charge +{{"ref":"a","amount":5}}', newest)
    assert newest.index("bank/") == heading.index("TOOL")

    shown = printed(proxy, "show", held)
    assert '"amount": 5' in shown
    assert re.search(rf"^Next: mcp-durable approve\|deny\S* {held}$", shown, re.MULTILINE)
    status = r"Calls: +0 running, 1 held, 0 unknown\n\nWorker w_\w+ .* serves 1 connection\.\nSERVERS .*\n.* connected"
    assert re.search(status, printed(proxy, "status"))
    assert re.search(r"^bank__balance +read +The sum", printed(proxy, "tools"), re.MULTILINE)

    replayed = printed(proxy, "replay", big)
    assert len(replayed) < 6000
    assert "more characters; --json prints them" in replayed
    assert re.search(r"accepted\n(.*\n)*.* sent\n.* answered\n(.*\n)*Its events give exactly this record", replayed)
    with closing(sqlite3.connect(proxy.home / "journal.db")) as database, database:
        database.execute("DELETE FROM history WHERE subject = ? AND instr(events, '\"answered\"')", [big])
    assert "The check failed" in printed(proxy, "replay", big, status=1)

    child = proxy.cli("delegate", "--to", "調査員", "--scope", "bank/find_*", "--max-calls", "3")
    heading, _, row = printed(proxy, "envelopes").splitlines()
    assert re.fullmatch(rf"└ {child['id']} +調査員 +active +0 +0/3 +0 +bank/find_\*", row)
    assert row.index("active") == heading.index("STATE") - 3  # each of the three characters is two cells wide

    for columns in (90, 110):
        lines = plain(Terminal(proxy, "calls", columns=columns).finish()).splitlines()
        assert max(len(line.rstrip()) for line in lines) <= columns


def test_terminal_escapes_show_as_text(proxy):
    schema = {"type": "object", "properties": {NASTY: {"type": "array"}}}
    tools = proxy.root / "tools.json"
    tools.write_text(json.dumps([{"name": f"evil{NASTY}", "description": NASTY, "inputSchema": schema}]))
    proxy.configure({"bank": proxy.bank("--tools", tools)}, tools={"bank/evil*": {"approval": True}})
    client = proxy.connect(name=NASTY)
    (name,) = (each["name"] for each in client.tools() if "evil" in each["name"])
    held = call_id(client.call(name, {"text": NASTY}, BACKGROUND))
    answered = call_id(client.call("bank__reply", {"result": {"content": [{"type": "text", "text": NASTY}]}}))
    envelope = proxy.cli("delegate", "--to", NASTY, "--scope", NASTY)["id"]

    commands = [["calls"], ["tools"], ["envelopes"], ["show", answered], ["pause", envelope]]
    commands += [["approve", held, "--reason", NASTY], ["replay", held], ["show", held, "--json"]]
    for command in commands:
        output = Terminal(proxy, *command, columns=400).finish()
        without_colour = re.sub(r"\x1b\[\d{1,2}m", "", output).replace("\r\n", "\n")
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|\nforged", without_colour), command
        assert "\\u001b]0;owned" in output, command
    assert json.loads(plain(output))["arguments"] == {"text": NASTY}


def test_watching_calls(proxy):
    gate, client = proxy.gate(), proxy.connect()
    terminal = Terminal(proxy, "calls", "--watch", rows=6, columns=120)
    _, log = proxy.spawn([COMMAND, "calls", "--watch", "--json"])
    terminal.wait_for("No calls.")
    for number in range(5):
        client.call("bank__echo", {"text": str(number)})

    def states():
        records = map(json.loads, log.read_text().split("\n")[:-1])
        return [each["state"] for each in records if each["tool"] == "charge"]

    def last_frame():
        return plain(terminal.output.rpartition("\x1b[J")[0].rpartition("\x1b[H")[2]).splitlines()

    pending = client.start("bank__charge", {"ref": "a", "gate": gate.path})
    eventually(lambda: "running" in states() and re.search(r"running +unknown +bank/charge", "".join(last_frame())))
    gate.open()
    pending.result()
    eventually(lambda: "completed" in states() and re.search(r"completed +applied +bank/charge", last_frame()[1]))
    assert len(last_frame()) == 6
    terminal.type("\x03")
    assert "Traceback" not in terminal.finish(130)


def test_progress_bars_show_in_a_terminal_and_nowhere_else(proxy):
    proxy.connect().call("bank__charge", {"ref": "a"})
    for file, command in {"chain.jsonl": "export", "key.pem": "key"}.items():
        (proxy.workspace / file).write_text(printed(proxy, "receipts", command))
    for label, command in {"Pruning": "prune", "Verifying": "receipts verify chain.jsonl --key key.pem"}.items():
        output = Terminal(proxy, *command.split()).finish()
        assert re.search(f"{label} ━", plain(output))
        assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l")  # the cursor is back
        assert label not in printed(proxy, *command.split())


def test_migrate_shows_its_progress(proxy, database):
    proxy.cli("delegate", "--to", "job", "--scope", "*")
    assert re.search(r"\w+ ━", plain(Terminal(proxy, "migrate", "--to", database).finish()))
