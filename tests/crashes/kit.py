"""What the crash tests share: a world for each crash, and the audit that follows it."""

import asyncio
from collections import Counter

import psutil

from benchmarks.chaos import replayed_records
from mcp_durable.journal import LEASE
from tests.support.postgres import query
from tests.support.proxy import eventually

CRASH_AT = "MCP_DURABLE_CRASH_AT"


def records(world):
    """Every call as `replay` gives it, oldest first."""
    return asyncio.run(replayed_records(world))[::-1]


def outlast_grace(world):
    """For a lease's length after PostgreSQL starts, every worker counts as alive."""
    old_enough = f"SELECT now() - pg_postmaster_start_time() > interval '{LEASE} s'"
    eventually(lambda: not world.store or query(world.store, old_enough)[0][0], interval=0.5)


def age_leases(world):
    """On PostgreSQL, let a lease's time pass for the workers that are dead."""
    if not world.store:
        return
    for worker, pid in query(world.store, "SELECT id, (record::json ->> 'pid')::int FROM workers"):
        if not _runs(pid):
            query(world.store, "UPDATE workers SET lease_until = 0 WHERE id = %s", (worker,))


def _runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def all_gone(world):
    eventually(
        lambda: not world.processes(), message=lambda: [each.cmdline() for each in world.processes()], interval=0.1
    )
    age_leases(world)


def audit(world):
    """The journal against the ledger: nothing twice, nothing hidden, nothing made up, and nothing left open."""
    found = records(world)
    effects = Counter(each["arguments"]["ref"] for each in world.ledger.effects() if "ref" in each["arguments"])
    assert set(effects.values()) <= {1}, effects
    assert [each["problems"] for each in found] == [[]] * len(found)
    assert not [each for each in found if each["state"] in ("held", "running")]
    applied = {each["arguments"]["ref"] for each in found if each["effect"] == "applied"}
    unknown = {each["arguments"]["ref"] for each in found if each["effect"] == "unknown"}
    assert applied <= set(effects) <= applied | unknown
    checkpointed = Counter({each["id"]: each["attempts"] for each in found})
    received = Counter(each["_meta"].get("mcp-durable/call-id") for each in world.ledger.entries("received"))
    del received[None]  # probes and polls
    assert received <= checkpointed
    return found
