"""`/metrics` and the example alerts, as Prometheus's own promtool judges them."""

import http.client
import re
import subprocess
from contextlib import closing
from pathlib import Path

from tests.evidence.kit import BACKGROUND, DOCS, charge
from tests.support import tools
from tests.support.protocol import MODERN
from tests.support.proxy import call_id, eventually
from tests.support.waiting import TIMEOUT

ALERTS = DOCS.parent / "config" / "alerts.yaml"


def promtool(*arguments, input=""):
    done = subprocess.run([tools.program("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(server, headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT)) as link:
        link.request("GET", "/metrics", headers=headers)
        return link.getresponse().read().decode()


def figures(page):
    samples = (line.removeprefix("mcp_durable_").split(" ") for line in page.splitlines() if line[0] != "#")
    return {name: float(value) for name, value in samples}


def test_the_page_shows_what_the_alerts_ask_for_and_only_to_a_token(proxy, database, receiver):
    proxy.store = database
    receiver.answer = lambda post: 500
    hooks = [{"url": receiver.url, "secret": "hush"}]
    proxy.configure(auth="tokens", webhooks=hooks, tools={"bank/refund": {"approval": True}})
    server = proxy.serve_http()
    agent, scraper = (
        {"authorization": f"Bearer {proxy.cli('delegate', '--to', to, '--scope', scope)['token']}"}
        for to, scope in (("agent", "bank/*"), ("prometheus", "none/none"))
    )
    assert server.status("/metrics") == 401
    assert figures(scrape(server, scraper))["calls_unknown"] == 0

    client = server.connect(MODERN, headers=agent)
    held = call_id(client.call("bank__refund", {"ref": "a"}, BACKGROUND))
    unknown = charge(client, fault="exit_after")
    charge(client, fault="exit_after")
    eventually(lambda: receiver.posts)
    now = figures(page := scrape(server, scraper))
    counted = ("calls_unknown", 'calls_held{pause_reason="approval"}', "duplicates_prevented_total", "journal_up")
    assert [now[name] for name in counted] == [1] * 4
    ages = 'oldest_held_call_age_seconds{pause_reason="approval"}', 'outbox_age_seconds{outbox="webhook",entry="0"}'
    assert all(now[name] > 0 for name in ages)
    promtool("check", "metrics", input=page)
    assert set(re.findall(r"mcp_durable_(\w+)", ALERTS.read_text())) <= {name.partition("{")[0] for name in now}
    assert not any(word in page for word in ("bank", "127.0.0.1", "agent", "local:"))

    receiver.answer = lambda post: 200
    proxy.cli("deny", held)
    proxy.cli("resolve", unknown, "applied", "--evidence", "the statement")
    eventually(lambda: not any(map(figures(scrape(server, scraper)).get, (*ages, "calls_unknown"))), interval=0.2)
    proxy.configure(auth="tokens")
    eventually(lambda: "webhook" not in scrape(server, scraper), interval=0.2)


def test_the_example_alerts_fire_when_they_should_and_not_before():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))
