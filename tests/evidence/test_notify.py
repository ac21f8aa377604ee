"""What a person is told, by real workers and commands: on a private session bus, and through Apprise on loopback."""

import html
import json
import re
import subprocess

import psutil

from tests.evidence.kit import BACKGROUND, RECONCILE, charge, leave
from tests.support.desktop import Desktop
from tests.support.proxy import eventually

ASKS = {"bank/charge": {"approval": True}}


def paste(body, way):
    """Run a notice's command as a person would: in a shell that knows nothing of the proxy."""
    command = re.search(rf"^{way}:\r?\n(.*)", body, re.MULTILINE)[1].strip()
    done = subprocess.run(command, shell=True, cwd="/", env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def couriers(proxy):
    def is_courier(process):
        try:
            return "mcp_durable.evidence.notify" in process.cmdline()
        except psutil.Error:
            return False

    return list(filter(is_courier, proxy.processes()))


def test_the_desktop_tells_once_of_each_hold_and_uncertain_write_and_sums_up_a_burst(proxy):
    proxy.home = proxy.env["MCP_DURABLE_HOME"] = proxy.root / "R&D <home>"
    asks = {"approval": {"when": {"path": "$.arguments.amount", "equals": 5}}}
    proxy.configure(tools={"bank/charge": asks, "bank/refund": {"reconcile": RECONCILE}})
    with Desktop(proxy) as desktop:
        client, neighbour = proxy.connect(), proxy.connect(own_worker=True)
        client.call("bank__refund", {"ref": "settles itself", "fault": "exit_before"})

        held = charge(client, "private", BACKGROUND, fault="exit_after")
        title, body = desktop.wait_for(held)
        assert title == "mcp-durable: bank/charge waits for approval"
        assert "private" not in body
        assert "<home>" not in body
        paste(html.unescape(body), "Approve it")
        paste(html.unescape(desktop.wait_for(held, "may or may not").body), "If it took effect")
        assert len(proxy.ledger.effects("charge")) == 1

        cancelled = charge(client, "stopped", BACKGROUND, amount=1, gate=proxy.gate().path)
        eventually(lambda: proxy.ledger.effects("charge", ref="stopped"))
        client.call("durable_cancel", {"id": cancelled})
        desktop.wait_for(cancelled, "cancelled after it was sent")

        neighbour.close()
        cut_off = charge(client, "killed", BACKGROUND, amount=1, gate=proxy.gate().path)
        eventually(lambda: proxy.ledger.effects("charge", ref="killed") and not couriers(proxy))
        proxy.kill_all()
        assert proxy.run("status").returncode == 0  # no worker is left, so this recovers it
        desktop.wait_for(cut_off, "may or may not")

        client = proxy.connect()
        burst = [client.start("bank__charge", {"ref": str(each), "amount": 5}, BACKGROUND) for each in range(150)]
        assert all(each.result() for each in burst)

        def told_of():
            return sum(int(re.search(r"(\d+) calls|$", each.title)[1] or 1) for each in desktop.shown)

        eventually(lambda: told_of() >= 4 + 150, message=lambda: desktop.shown)
        leave(proxy, client)
        assert (told_of(), desktop.about("refund")) == (4 + 150, [])
        assert len(desktop.shown) < 12


def test_a_url_is_told_after_an_outage_and_a_restart_and_its_secret_goes_nowhere_else(proxy, database, receiver):
    proxy.store = database
    proxy.configure(tools=ASKS)
    client = proxy.connect()
    charge(client, "from before", BACKGROUND)
    url = receiver.url.replace("http://", "json://ann:hush-password@") + "/hush-path"
    proxy.configure(tools=ASKS, notify=[url], notify_arguments=True)

    receiver.awake.clear()
    settled = charge(client, "settled", BACKGROUND)
    eventually(lambda: receiver.posts)
    waiting = charge(client, "<!channel>", BACKGROUND)
    client.call("durable_cancel", {"id": settled})
    (courier,) = couriers(proxy)
    seen = [*courier.cmdline(), *courier.environ().values()]
    client.close()
    eventually(lambda: proxy.processes() == [courier], message="the worker's exit, while its notifier hangs")

    receiver.awake.set()  # which cuts off the post that hangs
    eventually(lambda: not proxy.processes())
    doctor = proxy.cli("doctor", status=1)
    assert [each["status"] for each in doctor["checks"] if each["name"] == "notices"] == ["skipped", "failed"]
    proxy.connect()
    (post,) = eventually(lambda: receiver.taken)
    assert (post.path, post.json["title"]) == ("/hush-path", "mcp-durable: bank/charge waits for approval")
    arguments = re.search("Arguments: (.*)", post.json["message"])[1]
    assert ("<" in arguments, json.loads(arguments)) == (False, {"ref": "<!channel>", "amount": 5})
    assert waiting in paste(post.json["message"], "Deny it")

    eventually(lambda: not couriers(proxy))
    assert len(receiver.taken) == 1
    import psycopg

    with psycopg.connect(database) as journal:
        for table in ("calls", "history", "facts", "owed_notices", "workers"):
            seen += map(str, journal.execute(f"SELECT * FROM {table}"))
    seen += [
        json.dumps(doctor),
        *(each.read_text(errors="replace") for each in proxy.home.rglob("*") if each.is_file()),
    ]
    assert "will be tried again" in "".join(seen)
    assert "hush" not in "".join(seen)


def test_notify_test_tries_each_and_only_a_trusted_file_names_one(proxy, receiver):
    del proxy.env["MCP_DURABLE_CONFIG"]
    urls = [receiver.url.replace("http", "ntfy") + "/hush-topic?mode=private", "nosuch://hush-token"]
    (proxy.workspace / "mcp-durable.json").write_text(json.dumps({"durable": {"notify": urls}}))
    assert proxy.cli("notify", "test", status=1)["error"]["code"] == "no_notifiers"

    assert "hush" not in json.dumps(proxy.cli("trust"))
    with Desktop(proxy) as desktop:
        results = proxy.cli("notify", "test", status=1)
        sent = {each["notifier"]: each["sent"] for each in results}
        assert sent == {"desktop": True, "notify[0] (ntfy)": True, "notify[1] (nosuch)": False}
        assert "hush" not in json.dumps(results)
        assert [each.title for each in desktop.shown] == [receiver.posts[0].json["title"]] == ["mcp-durable: a test"]
