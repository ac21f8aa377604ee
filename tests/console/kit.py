"""A running console, and calls in each state that a person acts on."""

import contextlib
import http.client
import json
from urllib.parse import urlencode, urlsplit

from tests.support.proxy import COMMAND, call_id, eventually
from tests.support.waiting import TIMEOUT

BACKGROUND = {"mcp-durable/background": True}
RULES = {
    "bank/charge": {
        "approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}},
        "compensate": {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}},
    }
}


class Console:
    """A client of the console at `base`, which ends in a slash."""

    def __init__(self, base, token):
        self.base, self.token = base, token
        self.url = f"{base}#token={token}"

    @classmethod
    def start(cls, proxy, *args, env=None):
        process, log = proxy.spawn([COMMAND, "console", "--json", *(args or ["--no-browser"])], env)
        eventually(lambda: log.read_text().endswith("\n") or process.poll() is not None, 60)
        printed = json.loads(log.read_text())
        console = cls(printed["origin"] + "/", printed["token"])
        assert console.url == printed["url"]
        console.process, console.log = process, log
        return console

    def request(self, path, body=None, **headers):
        """A header that is None is left out."""
        parts = urlsplit(self.base)
        usual = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        headers = usual | {name.replace("_", "-"): value for name, value in headers.items()}
        data = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=TIMEOUT)) as link:
            sent = {name: value for name, value in headers.items() if value is not None}
            link.request("GET" if body is None else "POST", parts.path + path, data, sent)
            response = link.getresponse()
            response.text = response.read().decode()
        return response

    def get(self, view, status=200, **query):
        response = self.request(f"api/{view}?{urlencode(query)}")
        assert response.status == status, response.text
        return json.loads(response.text)

    def act(self, action, subject, status=200, **more):
        response = self.request("api/actions", {"action": action, "id": subject, **more})
        assert response.status == status, response.text
        return json.loads(response.text)

    def wait_for(self, subject, **fields):
        eventually(lambda: fields.items() <= self.get("call", id=subject).items(), interval=0.05)


def awaiting_approval(client, ref, meta=None, **arguments):
    return call_id(client.call("bank__charge", {"ref": ref, "amount": 500, **arguments}, BACKGROUND | (meta or {})))


def running(proxy, client, ref):
    call = call_id(client.call("bank__charge", {"ref": ref, "amount": 5, "sleep": 600}, BACKGROUND))
    proxy.ledger.wait_for("received", arguments={"ref": ref})
    return call


def unknown(client, ref):
    """With an HTTP bank, whose gateway times out after the effect."""
    return call_id(client.call("bank__charge", {"ref": ref, "amount": 5, "fault": "504", "fault_times": 1}))


def applied(client, ref, meta=None):
    return call_id(client.call("bank__charge", {"ref": ref, "amount": 5}, meta))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def visit(page, path):
    page.evaluate("path => location.hash = '#/' + path", path)
