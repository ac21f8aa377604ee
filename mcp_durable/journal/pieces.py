"""Writing or deleting a large payload a piece to each transaction, so that no other write waits for all of it.

Nothing rests on this. Until its call's own transaction takes it over, such a payload is partial, and nobody reads it.
If it is not all there by then, that transaction writes it whole. What a crash leaves behind goes with the next pruning.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from mcp_durable.core.units import HOUR
from mcp_durable.journal.journal import Journal
from mcp_durable.journal.payloads import Payload, Slot
from mcp_durable.journal.store import JournalError
from mcp_durable.journal.transaction import Tx

_ABANDONED_AFTER = HOUR
_PATIENCE = 1.0


@asynccontextmanager
async def written_ahead(journal: Journal, call_id: str, payload: Payload) -> AsyncIterator[None]:
    """Record the payload in this block. If nothing has taken it over by the end, it is deleted."""
    begun = False
    with suppress(JournalError, TimeoutError):
        # A transaction that fills the disk is undone. Pieces that did so would stay, and stop every other write.
        if not journal.fault and journal.has_room_for(len(payload.body)):
            begun = await _write(journal, lambda tx: tx.calls.begin_partial(call_id, payload, tx.now))
        while begun and await _write(journal, lambda tx: tx.calls.add_piece(call_id, payload)):
            pass
    yield
    with suppress(JournalError, TimeoutError):
        if begun and await _write(journal, lambda tx: tx.calls.abandon_partial(call_id, payload)):
            await _delete(journal, call_id, payload.slot)


async def _write(journal: Journal, work: Callable[[Tx], bool]) -> bool:
    """With a journal that is stuck, the call is not to wait here as well as for its own transaction."""
    async with asyncio.timeout(_PATIENCE):
        return await journal.write(work, bulky=True)


async def delete_abandoned(journal: Journal) -> None:
    for call_id, slot in await journal.write(lambda tx: tx.calls.abandon_partials(tx.now - _ABANDONED_AFTER)):
        await _delete(journal, call_id, slot)


async def _delete(journal: Journal, call_id: str, slot: Slot) -> None:
    while await journal.write(lambda tx: tx.calls.delete_piece(call_id, slot), bulky=True):
        pass
