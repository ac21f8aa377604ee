"""The bank, with the habits of real servers. Run it as a script, with `--quirk NAME` for each that it should have.

    slow_start        it takes 11 s to answer its handshake, longer than a catalog waits for a listing
    refuses_hello     it answers `initialize` with an error of its own
    ignores_discover  it never answers `server/discover`
    dies_of_discover  it exits at `server/discover`
    odd_hello         a title, icons, vendor fields, and capabilities that announce no change
    no_tools          it has resources alone
    odd_names         tools that no model's provider would take as they are
    unlisted          it runs a tool that it does not list
    failing_lists     every listing is answered with -32603
    failing_page      the second page of each listing is
    empty_cursor      each last page has a `nextCursor` of "", which it does not take back
    refuses_meta      any `_meta` in a call is an error
    talks_at_once     it logs, and announces a change, as soon as its handshake is over
    asks_roots        it asks for roots after its handshake, and takes a moment to apply them
    asks_roots_late   it asks in its first call, and keeps the reply

Its tool `where` returns the roots that it has applied.
"""

import os
import sys
import threading
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support import protocol, transports
from tests.support.bank import Bank
from tests.support.protocol import RpcError, notification
from tests.support.server import Cancelled, Request

ODD_NAMES = ["admin.wipe", "2fa_reset", "x" * 70, "größe", "a b/c", "durable_wait"]


def _tool(name):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": {}}}


class Quirky(Bank):
    def __init__(self, options):
        self.quirks, self.revision, self.roots = set(options.quirk), options.revision, {}
        super().__init__(options)

    def _load_tools(self):
        super()._load_tools()
        self.tools += map(_tool, ["where", *(ODD_NAMES if "odd_names" in self.quirks else ())])

    def receive(self, message, connection, send=None, headers=None):
        method = message.get("method")
        if method == "notifications/initialized" and "talks_at_once" in self.quirks:
            connection.send(notification("notifications/message", {"level": "info", "data": "Ready."}))
            connection.send(notification("notifications/tools/list_changed"))
            connection.send(notification("notifications/resources/updated", {"uri": "bank://rates"}))
        prompts_roots = method in ("notifications/initialized", "notifications/roots/list_changed")
        if prompts_roots and "asks_roots" in self.quirks and "roots" in connection.capabilities:
            threading.Thread(target=self._fetch_roots, args=(connection,), daemon=True).start()
        return super().receive(message, connection, send, headers)

    def _fetch_roots(self, connection):
        asking = Request({"id": None, "method": ""}, connection, connection.send, {})
        try:
            reply = asking.ask(roots={"method": "roots/list"})["roots"]
        except Exception:
            return
        time.sleep(0.05)
        self.roots[connection] = reply["roots"]
        self.ledger.append("roots", roots=reply["roots"])

    def introduction(self, modern):
        said = super().introduction(modern)
        if "odd_hello" in self.quirks:
            said |= {"x-region": "north", "capabilities": {"tools": {}, "experimental": {"x": {"y": 1}}, "z": {}}}
        if "no_tools" in self.quirks:
            said["capabilities"] = {"resources": {}}
        return said

    def on_initialize(self, request):
        if "slow_start" in self.quirks:
            time.sleep(11)
        if "refuses_hello" in self.quirks:
            raise RpcError(-32099, "The licence has run out.", {"renew": "by post"})
        result = super().on_initialize(request)
        if "odd_hello" in self.quirks:
            result["serverInfo"] = {**self.info, "title": "The Bank", "icons": [{"src": "data:,"}]}
        return result | ({"protocolVersion": self.revision} if self.revision else {})

    def _handler(self, request):
        if request.method == "server/discover" and "dies_of_discover" in self.quirks:
            os._exit(1)
        if request.method == "server/discover" and "ignores_discover" in self.quirks:
            raise Cancelled
        if request.method.startswith("tools/") and "no_tools" in self.quirks:
            raise RpcError(-32601, "There are no tools here.")
        return super()._handler(request)

    def _page(self, request, key, items):
        cursor = request.params.get("cursor")
        if "failing_lists" in self.quirks or ("failing_page" in self.quirks and cursor):
            raise RpcError(-32603, "The database is away.")
        if "empty_cursor" not in self.quirks:
            return super()._page(request, key, items)
        if cursor == "":
            raise RpcError(-32602, "That is no cursor.")
        return {"nextCursor": ""} | super()._page(request, key, items)

    def on_tools_call(self, request):
        name = request.params["name"]
        if "refuses_meta" in self.quirks and "_meta" in request.params:
            raise RpcError(-32602, "Unexpected field _meta.")
        if name == "where":
            if "asks_roots_late" in self.quirks and request.connection not in self.roots:
                self.roots[request.connection] = request.ask(roots={"method": "roots/list"})["roots"]["roots"]
            self.effect(request)
            return protocol.text(" ".join(each["uri"] for each in self.roots.get(request.connection, ())))
        if name in ODD_NAMES or ("unlisted" in self.quirks and name.lower() == "secret"):
            self.effect(request)
            return protocol.text(f"Ran {name}.")
        return super().on_tools_call(request)


def main():
    parser = transports.arguments(__doc__)
    parser.add_argument("--ledger", required=True, metavar="FILE")
    parser.add_argument("--quirk", action="append", default=[])
    parser.add_argument("--revision", help="answer `initialize` with this one, whichever was asked for")
    parser.add_argument("--page-size", type=int, metavar="N")
    parser.set_defaults(tasks=False, mute=False, tools=None)
    options = parser.parse_args()
    server = Quirky(options)
    server.ledger.append("started")
    transports.run(server, options)


if __name__ == "__main__":
    main()
