"""Replicas with one catalog, one database and one HTTP bank. Each has a home of its own, as on separate machines."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.protocol import MODERN

BACKGROUND = {"mcp-durable/background": True}


def keyed(key):
    return {"mcp-durable/idempotency-key": key}


def text_of(result):
    return " ".join(block["text"] for block in result["content"])


class Team:
    def __init__(self, proxy, database):
        self.proxy, self.ledger = proxy, proxy.ledger
        proxy.store = database
        self._homes = iter(range(1000))

    def start(self, count, **durable):
        self.proxy.configure({"bank": self.proxy.bank(transport="http")}, **durable)
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda _: self.add(), range(count)))

    def add(self, port=None):
        """A replica, with a 2026-07-28 `client`."""
        home = self.proxy.root / f"home-{next(self._homes)}"
        replica = self.proxy.serve_http(env={"MCP_DURABLE_HOME": home}, port=port)
        replica.client = replica.connect(MODERN)
        replica.client.tools()
        return replica

    def only_call(self):
        [call] = self.proxy.calls()
        return call
