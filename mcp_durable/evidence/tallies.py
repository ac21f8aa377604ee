"""Running counts for each envelope and connection, as they stood at the event being sealed.

Records cannot serve: they have moved on by then, and old calls are pruned.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import ids_in
from mcp_durable.evidence.story import Transition, over
from mcp_durable.journal import Tx


class Share(NamedTuple):
    """What one call, as it stands, adds to a tally."""

    calls: int = 0
    sent: int = 0
    writes: int = 0
    open: int = 0
    awaited: int = 0
    unsettled: int = 0
    unconfirmed: int = 0
    """Unsettled, and with no word from the upstream that it stopped."""
    undelivered: int = 0


def share_of(call: Call) -> Share:
    if not call.version:
        return Share()
    sent = call.attempts > 0
    return Share(
        calls=not call.compensates and (call.open or sent),
        sent=sent,
        writes=sent and not call.is_read,
        open=not over(call),
        awaited=bool(call.requests),
        unsettled=call.uncertain,
        unconfirmed=call.uncertain and call.terminal_ack not in ("confirmed", "answered"),
        undelivered=call.answered and not call.delivered,
    )


@dataclass
class Tally:
    counts: list[int] = field(default_factory=lambda: list(Share()))
    endings: list[JsonObject] = field(default_factory=list)
    """Ends and cancels whose receipts wait for calls that are still open."""

    servers: list[str] = field(default_factory=list)
    """This and the next three are an envelope's."""
    budget: JsonObject = field(default_factory=dict)
    epoch: int = 0
    ended: bool = False

    envelope: str | None = None
    """This and the rest are a connection's."""
    lineage: list[str] = field(default_factory=list)
    workers: list[str] = field(default_factory=list)

    @property
    def total(self) -> Share:
        return Share(*self.counts)

    def move(self, before: Share, after: Share) -> None:
        if before != after:
            self.counts = [count - old + new for count, old, new in zip(self.counts, before, after, strict=True)]


def include(names: list[str], *more: str | None) -> None:
    names.extend(name for name in more if name and name not in names)


def drop(tx: Tx, subject: str) -> None:
    """For a subject that is pruned."""
    tx.drop_fact(f"tally/{subject}")


class Tallies:
    """Read through one snapshot. `changes` is what to store with the receipts that were made from it."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._tallies: dict[str, Tally | None] = {}
        self._envelopes: dict[str, Envelope | None] = {}

    def read_ahead(self, steps: Sequence[Transition]) -> None:
        """All that these steps move, in two queries. One for each would be a round trip to PostgreSQL for each."""
        envelope_ids = {each for step in steps for each in ids_in(step.call.envelope_path)}
        subjects = envelope_ids.union(*(step.connections for step in steps))
        stored = self._tx.facts_named([f"tally/{each}" for each in subjects])
        for subject in subjects:
            found = stored.get(f"tally/{subject}")
            self._tallies[subject] = None if found is None else Tally(**found)
        self._envelopes |= {each.id: each for each in self._tx.envelopes.get_each(envelope_ids)}

    def find(self, subject: str) -> Tally | None:
        if subject not in self._tallies:
            stored = self._tx.fact(f"tally/{subject}")
            self._tallies[subject] = None if stored is None else Tally(**stored)
        return self._tallies[subject]

    def of(self, subject: str) -> Tally:
        tally = self._tallies[subject] = self.find(subject) or Tally()
        return tally

    def forget(self, subject: str) -> None:
        self._tallies[subject] = None

    def envelope(self, envelope_id: str) -> Envelope | None:
        """Only for what never changes in it."""
        if envelope_id not in self._envelopes:
            self._envelopes[envelope_id] = self._tx.envelopes.get(envelope_id)
        return self._envelopes[envelope_id]

    def changes(self) -> dict[str, JsonObject | None]:
        return {f"tally/{subject}": asdict(tally) if tally else None for subject, tally in self._tallies.items()}
