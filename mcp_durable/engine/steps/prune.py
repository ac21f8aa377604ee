"""Dropping old payloads and records, a few at a time so that no call waits for it.

Nothing open or unknown is dropped, and no record goes before its receipts are sealed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.events import CallPurged
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import DAY
from mcp_durable.engine import ids
from mcp_durable.journal import Journal, Tx

KEY_LIFE = 7 * DAY
_BATCH = 50


def take_turn(tx: Tx, every: float) -> bool:
    """Whether it is time for some worker to prune, and this one is to."""
    if 0 <= tx.now - (tx.fact("pruned_at") or 0) < every:
        return False
    tx.set_fact("pruned_at", tx.now)
    return True


def _purge(tx: Tx, *, reads: bool, age: float, most_bytes: float) -> list[int]:
    """The sizes of the payloads that were dropped."""
    sizes: list[int] = []
    for call in tx.calls.with_old_payloads(reads=reads, closed_before=tx.now - age, limit=_BATCH):
        if sum(sizes) < most_bytes:
            tx.calls.drop_payloads(call.id)
            tx.record(call, CallPurged(tx.now))
            sizes.append(call.payload_bytes)
    return sizes


def _expired_records(tx: Tx, settings: Settings) -> list[str]:
    """A record outlasts the window in which it could stop a twin, whatever the retention says."""
    moment = tx.now - settings.retention.records
    keyed = min(moment, tx.now - KEY_LIFE)
    return tx.calls.closed_before(
        ids.earliest_id("c", moment + 1), moment, keyed, tx.now - settings.twin_window, _BATCH
    )


def _delete(tx: Tx, call_ids: list[str]) -> None:
    for call_id in call_ids:
        if (call := tx.calls.get(call_id)) and not (call.requests or call.owner or call.due_at):
            tx.forget(call_id)


async def prune(
    journal: Journal, settings: Settings, home: Path, report: Callable[[int, int], None] = lambda done, total: None
) -> JsonObject:
    kept = settings.retention
    payloads = freed = records = 0
    total = await journal.read(lambda tx: tx.calls.prunable_bytes())
    # First by age. Then the size cap takes the oldest, reads before writes.
    for reads, age in ((True, kept.reads), (False, kept.writes), (True, None), (False, None)):
        while (excess := total - freed - kept.max_size) > 0 or age is not None:
            most = excess if age is None else float("inf")
            if not (sizes := await journal.write(partial(_purge, reads=reads, age=age or 0, most_bytes=most))):
                break
            payloads, freed = payloads + len(sizes), freed + sum(sizes)
            report(freed, total)
    if await journal.read(partial(_expired_records, settings=settings)):
        from mcp_durable.evidence.sealing import seal

        await seal(journal, settings, home)  # receipts are made from the events that are about to go
        while expired := await journal.read(partial(_expired_records, settings=settings)):
            await journal.write(partial(_delete, call_ids=expired))
            records += len(expired)
    return {"payloads_dropped": payloads, "bytes_freed": freed, "records_deleted": records}
