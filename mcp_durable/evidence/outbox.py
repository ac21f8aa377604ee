"""An outbox's place among the journal's events, and the claim that lets one worker at a time send from it.

The events themselves are the queue, so a call pays nothing for an outbox, and a worker's death loses nothing from it.
"""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal import Tx

CLAIM = 60.0
"""A dead claimant's work is taken over at once. This is for one that lives, and is stuck."""
LOOK_AGAIN = 1.0


def origin(url: str) -> str:
    """All of a URL that is safe to show: its path, query and user may each be a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@dataclass(frozen=True)
class OutboxPlace:
    kind: str
    target: str
    after: int
    """Every event up to this one has been dealt with."""
    claimant: str | None = None
    claimed_until: float = 0
    sent: int = 0
    dropped: int = 0
    """Events that overflowed, and spans or notices that were given up."""
    problem: str | None = None


class Outbox:
    def __init__(self, name: str, kind: str, url: str, worker_id: str) -> None:
        self.name = name
        self.lock = f"outbox/{name}"
        """What a write locks to change it. `open` takes the whole journal, so as to come before any call."""
        self.target = origin(url)
        self._kind = kind
        self._worker = worker_id

    def open(self, tx: Tx) -> None:
        """A new outbox starts at the present: nothing earlier was meant for it."""
        if tx.fact(f"outbox/{self.name}") is None:
            self.store(tx, self.place(tx))

    def place(self, tx: Tx) -> OutboxPlace:
        stored = tx.fact(f"outbox/{self.name}")
        return OutboxPlace(**stored) if stored else OutboxPlace(self._kind, self.target, tx.latest_event())

    def store(self, tx: Tx, place: OutboxPlace) -> None:
        tx.set_fact(f"outbox/{self.name}", vars(place))

    def taken(self, tx: Tx, place: OutboxPlace) -> bool:
        """Whether another worker is sending from it."""
        if place.claimant in (None, self._worker) or place.claimed_until < tx.now:
            return False
        return any(row.worker == place.claimant and row.alive for row in tx.workers.all())

    def claim(self, tx: Tx, after: int | None = None) -> bool:
        """With `after`, only if the outbox still stands there."""
        place = self.place(tx)
        if after not in (None, place.after) or self.taken(tx, place):
            return False
        self.store(tx, replace(place, claimant=self._worker, claimed_until=tx.now + CLAIM))
        return True

    def release(self, tx: Tx, *, after: int = 0, sent: int = 0, dropped: int = 0, problem: str | None = None) -> None:
        place = self.place(tx)
        if place.claimant == self._worker:
            place = replace(place, claimant=None, claimed_until=0)
        counted = replace(place, sent=place.sent + sent, dropped=place.dropped + dropped)
        self.store(tx, replace(counted, after=max(place.after, after), problem=problem))


def standing(tx: Tx) -> list[JsonObject]:
    return list(standing_by_name(tx).values())


def standing_by_name(tx: Tx) -> dict[str, JsonObject]:
    latest = tx.latest_event()
    return {
        name: {
            "kind": place["kind"],
            "target": place["target"],
            "waiting_events": max(latest - place["after"], 0),
            "waiting_notices": tx.notices(name).count() if place["kind"] == "webhook" else None,
            "waiting_since": tx.notices(name).waiting_since() or tx.moment_after(place["after"]),
            "sent": place["sent"],
            "dropped": place["dropped"],
            "problem": place["problem"],
        }
        for name, place in tx.facts_under("outbox").items()
    }
