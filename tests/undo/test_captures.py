"""A capture never stops a write, never keeps the wrong thing, and shows what it read to no agent."""

import json

import psutil

from tests.cli.terminal import Terminal
from tests.crashes.kit import all_gone
from tests.holds.kit import ENVELOPE, begin, collect, refusal, words
from tests.support.collector import Collector
from tests.support.proxy import call_id, call_meta, eventually
from tests.undo.kit import REFERENCE_NAME, RESTORES, notebook, outcomes, rows, switched_on


def file_with(proxy, text, name="a.txt"):
    (path := proxy.workspace / name).write_text(text)
    return path


def writing(path, content):
    return "notes__write_file", {"path": str(path), "content": content}


def heard(proxy):
    return [each["tool"] for each in proxy.ledger.entries("received")]


def test_a_read_that_fails_hangs_or_kills_its_server_costs_only_the_undo(proxy):
    def limit(**captures):
        proxy.configure({"notes": notebook(proxy)}, tools={"notes/write_file": RESTORES}, captures=captures)

    limit(timeout="1m", max_size=10)
    client, file, why = proxy.connect(), file_with(proxy, "old"), {}
    for switch, said in (("reads-fail", "reported an error"), ("reads-crash", "read before it failed")):
        with switched_on(proxy, switch):
            why[call_id(client.call(*writing(file, switch)))] = said
        assert file.read_text() == switch
    why[call_id(client.call(*writing(file, "short")))] = "limit of 10 bytes"

    limit(timeout="2s")
    with switched_on(proxy, "reads-hang"):
        earlier = len(heard(proxy))
        pending = [client.start(*writing(file, str(n))) for n in range(3)]
        ids = [call_id(each.result()) for each in pending]
    assert heard(proxy)[earlier:] == ["read_text_file", *["write_file"] * 3]
    why |= {ids[0]: "not done within 2s", ids[2]: "left a read unanswered"}

    # A write that outlasts the patience of the next is overlapped by it, and neither capture can be relied on.
    with switched_on(proxy, "writes-hang"):
        pending = [client.start(*writing(file, content)) for content in ("slow", "next")]
        proxy.ledger.wait_for("received", tool="write_file", arguments={"content": "next"})
    why |= dict.fromkeys((call_id(each.result()) for each in pending), "at the same time")

    plan = rows(proxy.cli("compensate", "--since", "1h", "--dry-run"))
    assert {each["status"] for each in plan.values()} == {"no_undo"}
    assert [plan[id]["detail"] for id, said in why.items() if said not in plan[id]["detail"]] == []


def test_later_calls_wait_behind_a_capture_and_a_crash_there_leaves_nothing_unknown(proxy):
    proxy.configure({"notes": notebook(proxy)}, tools={"notes/write_file": RESTORES}, captures={"timeout": "1m"})
    client, file = proxy.connect(), file_with(proxy, '{"a":  1}')

    def burst():
        append, read = ("notes__append", {"path": str(file), "content": "+"}), ("notes__get_file_info", {"path": "."})
        return [client.start(*each) for each in (append, writing(file, "new"), read, append)]

    _, written, *_ = (each.result() for each in burst())
    assert [each for each in heard(proxy) if each != "read_text_file"] == [
        "append",
        "write_file",
        "get_file_info",
        "append",
    ]
    assert file.read_text() == "new+"
    assert outcomes(proxy.cli("compensate", call_id(written), status=1), [call_id(written)]) == ["changed"]
    file.write_text("new")
    proxy.cli("compensate", call_id(written))
    assert file.read_text() == '{"a":  1}+'

    with switched_on(proxy, "reads-hang"):
        earlier = len(heard(proxy))
        burst()
        eventually(
            lambda: heard(proxy)[earlier:] == ["append", "read_text_file"] and len(proxy.calls("--state", "held")) == 3
        )
        proxy.kill_all()
    assert [(each["state"], each["effect"]) for each in proxy.calls()[:3]] == [("failed", "none")] * 3
    assert call_meta(proxy.connect().call(*writing(file, "new")))["effect"] == "applied"


def test_a_write_that_is_sent_again_keeps_its_first_capture_unless_another_came_between(proxy):
    proxy.configure({"notes": notebook(proxy, REFERENCE_NAME)}, captures={"timeout": "1m"})
    client, ids = proxy.connect(), []
    for name, meanwhile in (("landed", "new"), ("edited", "the person's")):
        file = file_with(proxy, "old", name)
        with switched_on(proxy, "writes-hang"):
            pending = client.start(*writing(file, "new"))
            (sent,) = proxy.ledger.wait_for("received", tool="write_file", arguments={"path": str(file)})
            file.write_text(meanwhile)
            (server := psutil.Process(sent["pid"])).kill()
            eventually(lambda server=server: not server.is_running())
        ids.append(call_id(pending.result()))
    assert outcomes(proxy.cli("compensate", "--since", "1h", "--yes"), ids) == ["undone", "no_undo"]
    assert [(proxy.workspace / name).read_text() for name in ("landed", "edited")] == ["old", "new"]


def test_two_workers_that_write_one_file_are_undone_in_one_order(proxy, store):
    proxy.configure({"notes": notebook(proxy, REFERENCE_NAME)}, captures={"timeout": "1m"})
    (other := proxy.root / "other").mkdir()
    clients, file = [proxy.connect(own_worker=True), proxy.connect(own_worker=True, cwd=other)], file_with(proxy, "0")
    for client in clients:
        client.tools()
    pending = [clients[n % 2].start(*writing(file, str(n))) for n in range(1, 7)]
    ids = [call_id(each.result()) for each in pending]
    written = ["0", *(each["arguments"]["content"] for each in proxy.ledger.effects())]

    assert "--yes" in refusal(proxy, "compensate", "--since", "1h")
    assert outcomes(proxy.cli("compensate", "--since", "1h", "--yes"), ids) == ["undone"] * 6
    assert [each["arguments"]["content"] for each in proxy.ledger.effects()[6:]] == written[-2::-1]


def test_what_runs_is_the_plan_that_was_shown_and_is_checked_again_as_it_runs(proxy):
    proxy.configure({"notes": notebook(proxy, REFERENCE_NAME)}, tools={"notes/write_file": {"approval": True}})
    client, files = proxy.connect(), [file_with(proxy, "old", name) for name in "abc"]

    def write(file):
        held = begin(client, "notes__write_file", path=str(file), content="new")
        assert not proxy.ledger.entries("received", arguments={"path": str(file)})
        file.write_text("just before")
        proxy.cli("approve", held)
        collect(client, held)

    write(files[0])
    write(files[1])
    terminal = Terminal(proxy, "compensate", "--since", "1h")
    terminal.wait_for("Undo 2 calls?")
    files[1].write_text("the person's")
    write(files[2])
    terminal.type("y\n")
    assert "Undone: 1 of 2 calls" in terminal.finish(1)
    assert [each.read_text() for each in files] == ["just before", "the person's", "new"]


def test_what_was_captured_reaches_no_agent_and_no_evidence_and_is_pruned(proxy):
    secret = "the launch code"
    with Collector() as collector:
        telemetry = {"endpoint": collector.url, "capture_payloads": True}
        private = {"hide": True, "approval": True, "deny": {"when": {"path": "$.arguments.path", "matches": "*.env"}}}
        servers = {name: notebook(proxy, REFERENCE_NAME) for name in ("notes", "unstored")}
        servers["unread"] = notebook(proxy, REFERENCE_NAME, disabled_tools=["read_text_file"])
        rules = {"notes/read_text_file": private, "unstored/*": {"record": "digests"}}
        proxy.configure(servers, telemetry=telemetry, tools=rules)
        token = proxy.cli("delegate", "--to", "typist", "--scope", "notes/write_file")["token"]
        client, file = proxy.connect(), file_with(proxy, secret)
        result = client.call(*writing(file, "new"), {ENVELOPE: token})
        (undone,) = proxy.cli("compensate", call_id(result))["calls"]
        assert file.read_text() == secret
        as_delegate = {"env": {"MCP_DURABLE_ENVELOPE": token}}
        assert "Only an operator" in refusal(proxy, "compensate", call_id(result), "--captured", **as_delegate)

        reads = heard(proxy).count("read_text_file")
        kept = call_id(client.call(*writing(file_with(proxy, secret, ".env"), "new")))
        for server in ("unstored", "unread"):
            client.call(f"{server}__write_file", {"path": str(file_with(proxy, secret, server)), "content": "new"})
        assert heard(proxy).count("read_text_file") == reads
        assert "the rules restrict read_text_file" in refusal(proxy, "compensate", kept)

        last = call_id(client.call(*writing(file, "again")))
        seen = [result, client.call("durable_calls"), collect(client, undone["compensation"], 0), client.notifications]
        assert "There is no call" in words(seen[2])
        seen += [proxy.show(call_id(result)), proxy.run("receipts", "export").stdout]
        client.close()
        all_gone(proxy)
        assert any(b"again" in each.body for each in collector.posts)
    logs = [path.read_text() for path in proxy.home.rglob("*.log")]
    assert secret not in json.dumps([seen, logs, client.stderr]) + str([each.body for each in collector.posts])

    assert proxy.cli("replay", last)["verified"]
    proxy.configure(servers, retention={"writes": 0})
    proxy.cli("prune")
    assert "no longer stored" in refusal(proxy, "compensate", last)
    assert not [path for path in proxy.home.glob("journal*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_rule_that_is_added_later_undoes_a_wrapped_servers_call(proxy):
    client = proxy.connect(args=["--name", "bank", "--", *proxy.bank_command()])
    id = call_id(client.call("charge", {"ref": "a"}))
    undo = {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}
    proxy.configure({}, tools={"bank/*[destructive]": {"compensate": undo}})
    assert outcomes(proxy.cli("compensate", "--since", "1h", "--yes"), [id]) == ["undone"]
    assert len(proxy.ledger.effects("refund", ref="a")) == 1
    assert proxy.cli("compensate", "--since", "0", "--yes")["calls"] == []
