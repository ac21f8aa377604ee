"""What both kinds of chaos run ask of the bank, and the promises that they check afterwards."""

import itertools
import random
from collections import defaultdict

from mcp_durable.catalog.settings import Settings
from mcp_durable.engine.queries import replayed
from mcp_durable.engine.steps import recover
from mcp_durable.journal import CallFilter, Journal

KEY = "mcp-durable/idempotency-key"
PROBE = {
    "tool": "find_charge",
    "arguments": {"ref": "$.arguments.ref"},
    "after": "200ms",
    "applied_if": {"path": "$.output.found", "equals": True},
}
CHARGE_RULES = ({"reconcile": PROBE}, {"idempotency_arg": "request_id"})
"""Rounds take turns with these. `refund` has no rule, so its lost answers stay unknown."""


def writes_of(agent, seed, over):
    """The ref of each write that this agent makes until `over` is set, and its own dice."""
    dice = random.Random(f"{seed}/{agent}")
    for count in itertools.count():
        if over.is_set():
            return
        yield f"{agent}-{count}", dice


def stamp_of(response):
    return (response or {}).get("result", {}).get("_meta", {}).get("mcp-durable/call", {})


async def replayed_records(world):
    """What `replay` prints, for every call, without a process for each."""
    journal = await Journal.open(world.home, Settings.model_validate({"store": world.store} if world.store else {}))
    try:
        await recover.tidy(journal)
        return await journal.read(lambda tx: [replayed(tx, call) for call in tx.calls.find(CallFilter())])
    finally:
        await journal.close()


def broken_promises(effects, told, records, forgotten=(), may_repeat=()):
    """`effects` counts the ledger's by ref, and `told` has each write's last answer."""
    by_id, claimed = {each["id"]: each for each in records}, defaultdict(set)
    for each in records:
        claimed[each["arguments"]["ref"]].add(each["effect"])
    answered = [each for each in told.values() if each]
    known = [ref for ref in effects if ref not in forgotten]
    return {
        "effects that happened twice": [ref for ref, count in effects.items() if count > 1 + (ref in may_repeat)],
        "answered calls missing from the journal": [
            each["id"]
            for each in answered
            if each["id"] not in by_id or (each["effect"] == "applied" != by_id[each["id"]]["effect"])
        ],
        "effects neither applied nor unknown": [ref for ref in known if not claimed[ref] & {"applied", "unknown"}],
        "applied calls with no effect": [ref for ref in claimed if "applied" in claimed[ref] and not effects[ref]],
        "writes that never got an outcome": [ref for ref, each in told.items() if each is None],
        "calls left open": [each["id"] for each in records if each["state"] in ("held", "running")],
        "records that do not replay": [each["id"] for each in records if not each["verified"]],
    }
