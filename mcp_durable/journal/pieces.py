"""Writing or deleting a large payload a piece to each transaction, so that no other write waits for all of it.

Nothing rests on this. Until its call's own transaction takes it over, such a payload is partial, and nobody reads it.
If it is not all there by then, that transaction writes it whole. What a crash leaves behind goes with a later pruning.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from mcp_durable.core.units import HOUR
from mcp_durable.journal.journal import Journal
from mcp_durable.journal.locks import Locking, tree_of
from mcp_durable.journal.payloads import Payload, Slot
from mcp_durable.journal.store import JournalError
from mcp_durable.journal.transaction import Tx

_ABANDONED_AFTER = HOUR
_PATIENCE = 1.0


@asynccontextmanager
async def written_ahead(
    journal: Journal, call_id: str, payload: Payload, locking: Locking = None
) -> AsyncIterator[None]:
    """Record the payload in this block. If nothing takes it over there, it is deleted, which nobody waits for."""
    try:
        with suppress(JournalError, TimeoutError):
            await _write_pieces(journal, call_id, payload, locking)
        yield
    finally:
        delete = partial(_delete_the_rest, journal, call_id, payload.slot, locking)
        journal.write(lambda tx: tx.calls.abandon_partial(call_id, payload), locking=locking, patient=True, then=delete)


async def _write_pieces(journal: Journal, call_id: str, payload: Payload, locking: Locking) -> None:
    async def write(work: Callable[[Tx], bool]) -> bool:
        # With a journal that is stuck, the call is not to wait here as well as for its own transaction.
        async with asyncio.timeout(_PATIENCE):
            return await journal.write(work, locking=locking, bulky=True)

    # A transaction that fills the disk is undone. Pieces that did so would stay, and stop every other write.
    if journal.fault or not journal.has_room_for(len(payload.body)):
        return
    more = await write(lambda tx: tx.calls.begin_partial(call_id, payload, tx.now))
    while more:
        more = await write(lambda tx: tx.calls.add_piece(call_id, payload))


async def delete_abandoned(journal: Journal) -> None:
    for call_id, slot, path in await journal.read(lambda tx: tx.calls.leftovers(tx.now - _ABANDONED_AFTER)):
        tree = path and tree_of(path)
        await journal.write(partial(_abandon_if_old, call_id=call_id, slot=slot), locking=tree)
        while await journal.write(partial(_delete_piece, call_id=call_id, slot=slot), locking=tree, bulky=True):
            pass


def _abandon_if_old(tx: Tx, call_id: str, slot: Slot) -> None:
    tx.calls.abandon_if_old(call_id, slot, tx.now - _ABANDONED_AFTER)


def _delete_the_rest(journal: Journal, call_id: str, slot: Slot, locking: Locking, any_left: bool) -> None:
    """Each commit queues the next."""
    if any_left:
        go_on = partial(_delete_the_rest, journal, call_id, slot, locking)
        journal.write(partial(_delete_piece, call_id=call_id, slot=slot), locking=locking, bulky=True, then=go_on)


def _delete_piece(tx: Tx, call_id: str, slot: Slot) -> bool:
    return tx.calls.delete_piece(call_id, slot)
