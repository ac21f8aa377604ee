"""Replicas with one catalog, one database and one HTTP bank. Each has a home of its own, as on separate machines."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.protocol import MODERN
from tests.support.waiting import eventually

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


class Load:
    """Clients that charge under a key, and retry on any replica until they are told how it ended."""

    def __init__(self, replicas):
        self.replicas, self.told, self.stopped = replicas, {}, threading.Event()
        self._refs = itertools.count()

    def run(self, seed):
        choose = random.Random(seed).choice
        while not self.stopped.is_set():
            ref = f"order-{next(self._refs)}"
            self.told[ref] = eventually(lambda ref=ref: self._try(choose(self.replicas), ref), 100, ref, 0.1)

    def _try(self, replica, ref):
        try:
            result = replica.client.call("bank__charge", {"ref": ref, "sleep": 0.05}, keyed(ref), timeout=5)
        except OSError:
            return None
        state = result.get("_meta", {}).get("mcp-durable/call", {}).get("state")
        return state if state in ("completed", "unknown") else None

    def wait_for_more(self):
        enough = len(self.told) + 20
        eventually(lambda: len(self.told) >= enough, 60)
