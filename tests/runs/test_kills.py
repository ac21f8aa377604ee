"""A script that starts over, while it and the proxy are killed at random."""

import random
import sys
import time

from tests.runs.kit import charged
from tests.support.proxy import eventually

REFS = "abbcbaadbb" * 3
SCRIPT = f"""
from mcp_durable.client import Client

with Client(reconnect_for=0) as client:
    for ref in {REFS!r}:
        client.call("bank__charge", {{"ref": ref, "sleep": 0.02, "effect_at": "end" if ref in "ac" else "start"}})
"""


def settle_by_the_ledger(proxy):
    calls = proxy.calls()
    for call in (each for each in calls if each["uncertain"]):
        known = sum(each["effect"] == "applied" for each in calls)
        outcome = "applied" if len(charged(proxy)) > known else "not_applied"
        proxy.cli("resolve", call["id"], outcome, "--evidence", "the ledger")


def test_every_write_happens_once_and_in_order(proxy):
    proxy.configure()
    dice, kills = random.Random(17), 0

    def start():
        return proxy.spawn([sys.executable, "-c", SCRIPT], {"MCP_DURABLE_RUN": "r", "MCP_DURABLE_ATTEMPT": kills})

    while (goal := len(charged(proxy)) + dice.randint(2, 6)) < len(REFS):
        script, log = start()
        eventually(lambda goal=goal: len(charged(proxy)) >= goal, message=log.read_text, interval=0.002)
        time.sleep(dice.uniform(0, 0.03))
        if kills % 2:
            script.kill()
            eventually(lambda: not proxy.processes())
        else:
            proxy.kill_all()
            settle_by_the_ledger(proxy)
        kills += 1
    script, log = start()
    assert script.wait(60) == 0, log.read_text()
    assert kills >= 3
    assert charged(proxy) == list(REFS)
