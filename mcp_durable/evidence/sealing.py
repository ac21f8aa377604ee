"""Turning events into the signed chain.

Any process may seal. It drafts and signs from a snapshot, outside the write lock, and its commit counts only if
the chain has not moved meanwhile. So there is one chain, and nobody waits for a sealer that has died. One that loses
such a race stands back for as long as the winner goes on.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import iso
from mcp_durable.evidence import signing_key
from mcp_durable.evidence.drafting import Drafter, ReceiptDraft
from mcp_durable.evidence.measures import Histogram, Totals
from mcp_durable.evidence.story import steps_in
from mcp_durable.evidence.tallies import Tallies
from mcp_durable.journal import Journal, ReceiptRow, Tx
from receipts.chain import Tip, digest

if TYPE_CHECKING:
    from receipts.keys import Signer

LOCK = "receipts"
"""What a write locks to change the chain or its facts."""
TOTALS = "receipts/totals"
_PLACE = "receipts/place"
_KEYS = "receipts/keys"
_BATCH = 400
_STAND_BACK = 0.5
_LARGEST_FIELD = 2**20


class ChainEnd(NamedTuple):
    event: int
    """Every event up to this one is sealed."""
    tip: Tip


def place(tx: Tx) -> ChainEnd:
    event, *tip = tx.fact(_PLACE) or (0, *Tip())
    return ChainEnd(event, Tip(*tip))


def public_keys(tx: Tx) -> dict[str, str]:
    """Each key that has signed for this journal, in PEM, by its id, oldest first."""
    return dict(tx.fact(_KEYS) or {})


def enrol(tx: Tx, signer: "Signer") -> None:
    tx.set_fact(_KEYS, {**public_keys(tx), signer.key_id: signer.public_pem})


@dataclass
class _Sealed:
    start: ChainEnd
    end: ChainEnd
    rows: list[ReceiptRow]
    signer: "Signer | None"
    tallies: dict[str, JsonObject | None]
    totals: Totals


def _payload(tip: Tip, draft: ReceiptDraft) -> bytes:
    """Peers choose some of the names in it. A huge one stands as its digest, or the line could never be verified."""
    payload = tip.next_payload(draft.kind, iso(draft.at), draft.fields)
    if len(payload) <= _LARGEST_FIELD:
        return payload
    encoded = {name: jsontext.canonical(value) for name, value in draft.fields.items()}
    digests = {name: digest(each) for name, each in encoded.items() if len(each) > _LARGEST_FIELD}
    return tip.next_payload(draft.kind, iso(draft.at), {**draft.fields, **digests})


def _prepare(tx: Tx, get_signer: Callable[[], "Signer"]) -> _Sealed | None:
    start = place(tx)
    if not (batch := tx.events_after(start.event, _BATCH)):
        return None
    steps, tallies, totals = steps_in(tx, batch), Tallies(tx), Totals(tx.fact(TOTALS))
    tallies.read_ahead(steps)
    totals.add(steps)
    tip, rows, signer = start.tip, [], None
    for draft in Drafter(tallies, tx.key).drafts(batch, steps):
        signer = signer or get_signer()
        payload = _payload(tip, draft)
        tip = tip.after(payload)
        rows.append(ReceiptRow(tip.seq, draft.subject, payload.decode(), signer.key_id, signer.sign(payload)))
    return _Sealed(start, ChainEnd(batch[-1].seq, tip), rows, signer, tallies.changes(), totals)


def _commit(tx: Tx, sealed: _Sealed, latency: Histogram) -> bool:
    if place(tx) != sealed.start:
        return False
    for row in sealed.rows:
        tx.receipts.insert(row)
    if sealed.signer:
        enrol(tx, sealed.signer)
    for name, tally in sealed.tallies.items():
        if tally is None:
            tx.drop_fact(name)
        else:
            tx.set_fact(name, tally)
    totals = Totals(sealed.totals.stored())  # a copy, since this may be run again
    totals.times["journal_latency"].merge(latency)
    tx.set_fact(TOTALS, totals.stored())
    tx.set_fact(_PLACE, [sealed.end.event, *sealed.end.tip])
    return True


class Sealer:
    def __init__(self, journal: Journal, settings: Settings, home: Path) -> None:
        self._journal = journal
        self._prepare = partial(_prepare, get_signer=partial(signing_key.signer, settings, home))
        self.latency = Histogram()
        """This process's journal writes since it last sealed."""

    async def seal(self, report: Callable[[int, int], None] | None = None) -> None:
        """Up to the latest event as of now, however many more arrive meanwhile."""
        goal = await self._journal.latest_event()
        reached = first = (await self._journal.read(place)).event
        while reached < goal and (sealed := await self._journal.read(self._prepare)):
            latency, self.latency = self.latency, Histogram()
            if await self._journal.write(partial(_commit, sealed=sealed, latency=latency), locking=LOCK):
                reached = sealed.end.event
            else:
                self.latency.merge(latency)
                reached = await self._after_others(sealed.start.event, goal)
            if report:
                report(min(reached, goal) - first, goal - first)

    async def _after_others(self, reached: int, goal: int) -> int:
        """How far they have come, once they have reached the goal or stopped."""
        while reached < (theirs := (await self._journal.read(place)).event) < goal:
            reached = theirs
            await asyncio.sleep(_STAND_BACK)
        return theirs


async def seal(
    journal: Journal, settings: Settings, home: Path, report: Callable[[int, int], None] | None = None
) -> None:
    """Bring the chain up to date. Raises `ConfigError` when there is something to sign and no key to do it with."""
    await Sealer(journal, settings, home).seal(report)
