"""The chain on its way out of the journal: as an export, and for good as an archive.

An export begins after the latest receipt that was archived, and its signed head says so. So a file that was merely cut
at its start still fails to verify.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcp_durable.core.errors import Refusal
from mcp_durable.core.units import iso
from mcp_durable.evidence import sealing
from mcp_durable.journal import Journal, Tx
from mcp_durable.platform import files
from receipts import chain, keys
from receipts import verify as verifier

_ARCHIVED = "receipts/archived"
_PAGE = 1000


class Exported(NamedTuple):
    after: int
    """The receipts up to this one were archived before."""
    last: int


def archived(tx: Tx) -> int:
    return int(tx.fact(_ARCHIVED) or 0)


async def export(journal: Journal, signer: keys.Signer, file: BinaryIO) -> Exported:
    """All that is sealed, and not archived."""

    def vouch(tx: Tx) -> tuple[int, chain.Tip, float]:
        sealing.enrol(tx, signer)
        tx.set_fact("receipts/exported_at", tx.now)
        return archived(tx), sealing.place(tx).tip, tx.now

    def page(tx: Tx, after: int) -> bytes:
        if archived(tx) != start:
            raise Refusal("Receipts were archived during this export, so it is incomplete. Run it again.")
        rows = tx.receipts.between(after, min(after + _PAGE, tip.seq))
        return b"".join(chain.line(row.payload.encode(), row.key_id, row.signature) for row in rows)

    # Synced, so that a power cut cannot take back a receipt that a head has vouched for.
    start, tip, now = await journal.write(vouch, locking=sealing.LOCK, sync=True)
    for after in range(start, tip.seq, _PAGE):
        file.write(await journal.read(partial(page, after=after)))
    file.write(signer.line(tip.next_payload(chain.HEAD, iso(now), {"archived": start})))
    file.flush()
    return Exported(start, tip.seq)


async def archive(journal: Journal, signer: keys.Signer, path: Path, report: Callable[[int, int], None]) -> Exported:
    """No receipt is deleted before the file is on disk, and has been read back and verified."""
    if os.path.lexists(path):
        raise Refusal(f"{path} exists, and may be the one copy of earlier receipts. Name a new file.", code="exists")
    async with journal.pruning():
        with files.replacing(path) as file:
            exported = await export(journal, signer, file)
        known = await journal.read(sealing.public_keys)
        with path.open("rb") as file:
            verifier.verify(file, keys.public_keys("".join(known.values()).encode()))
        await journal.write(
            lambda tx: tx.set_fact(_ARCHIVED, max(archived(tx), exported.last)), sync=True, locking=sealing.LOCK
        )
        while left := await journal.write(
            lambda tx: tx.receipts.delete_some(up_to=exported.last), locking=sealing.LOCK
        ):
            report(exported.last - exported.after - left, exported.last - exported.after)
    return exported
