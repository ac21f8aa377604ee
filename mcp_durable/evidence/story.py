"""A call's events, each with what it changed. Everything else in this package reads calls through it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import apply
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import IllegalEvent, Kind, Phase
from mcp_durable.journal import LoggedEvent, Tx
from receipts import chain

logger = logging.getLogger(__name__)

_HOLDS = frozenset({Kind.HELD, Kind.PARKED, Kind.ASKED})
_ROUTINE = frozenset({Kind.POLLED, Kind.ADOPTED, Kind.PURGED, Kind.COMPENSATING})
"""Nothing follows from these alone, so a job's polls do not have its whole history read again."""


def over(call: Call) -> bool:
    """Nothing more is awaited from its upstream. A cancelled call is over once the cancel's fate is known."""
    return not call.open and (call.phase is not Phase.CANCELLED or call.terminal_ack is not None)


class Hold(NamedTuple):
    at: float
    call: Call
    """As it was when the hold began."""


@dataclass(slots=True)
class Step:
    seq: int
    kind: str
    at: float
    data: JsonObject
    before: Call
    call: Call
    first_seq: int
    connections: tuple[str, ...]
    """Those that have made or joined the call so far."""
    newcomer: str | None
    """The one among them that this event added."""
    hold_began: Hold | None
    hold_ended: Hold | None
    concludes: bool
    """The call ends here, becomes unknown, or has its outcome settled or changed."""

    @property
    def truncated(self) -> bool:
        """Of a step that concludes: the real end of the work was not seen."""
        call = self.call
        if call.answered:
            return False
        unconfirmed = call.terminal_ack == "unconfirmed" or self.data.get("code") == "interrupted"
        return bool(call.phase is Phase.UNKNOWN or call.verdict or unconfirmed or self.data.get("truncated"))

    @property
    def hold_outcome(self) -> str:
        """Of a step that ends a hold."""
        if self.kind == Kind.APPROVED:
            return "approved"
        if self.data.get("by") == "expiry" or self.data.get("code") == "expired":
            return "expired"
        if not self.call.open:
            return str(self.call.state)
        return "superseded" if self.hold_began else "resumed"


def _outcome(call: Call) -> tuple[object, ...]:
    return call.phase, call.effect, call.answered, call.verdict


def tell(events: Sequence[LoggedEvent]) -> list[Step]:
    """`events` are one call's, from its first."""
    call = Call.from_stored(events[0].event.data)
    steps, hold = [], None
    connections: tuple[str, ...] = ()
    for seq, _, happened in events:
        before, call = call, apply(call, happened)
        kind, at, data = happened.kind, happened.at, happened.data
        began = ended = newcomer = None
        if hold and hold.call.pause_reason is not call.pause_reason:
            ended, hold = hold, None
        if kind in _HOLDS and call.pause_reason and not hold and not data.get("brief"):
            began = hold = Hold(at, call)
        if kind == Kind.JOINED and data.get("connection") not in (None, *connections):
            newcomer = data["connection"]
            connections = (*connections, newcomer)
        concludes = over(call) and (not over(before) or _outcome(before) != _outcome(call))
        steps.append(
            Step(seq, kind, at, data, before, call, events[0].seq, connections, newcomer, began, ended, concludes)
        )
    return steps


def is_call(subject: str) -> bool:
    return subject.startswith("c_")


def stories(tx: Tx, batch: Iterable[LoggedEvent]) -> list[list[Step]]:
    """For each call in the batch, its steps from the very first up to the batch's end."""
    by_call: dict[str, list[LoggedEvent]] = {}
    for logged in batch:
        if is_call(logged.subject):
            by_call.setdefault(logged.subject, []).append(logged)
    told = []
    for call_id, events in by_call.items():
        if all(each.event.kind in _ROUTINE for each in events):
            continue
        if events[0].event.kind != Kind.ACCEPTED:
            last = events[-1].seq
            events = [each for each in tx.events_of(call_id) if each.seq <= last]
        try:
            told.append(tell(events))
        except (IllegalEvent, LookupError, TypeError, ValueError) as error:
            # One damaged call must not stop the evidence of all later ones.
            logger.warning("The events of %s are damaged, so they give no evidence: %r", call_id, error)
    return told


def steps_in(tx: Tx, batch: Sequence[LoggedEvent]) -> list[Step]:
    """The batch's own steps, in the journal's order."""
    found = (step for story in stories(tx, batch) for step in story if step.seq >= batch[0].seq)
    return sorted(found, key=lambda step: step.seq)


def parent_ref(call: Call, envelopes: Chain) -> str:
    """The call that this one undoes, or else the nearest that delegated to it, or else its envelope."""
    delegating = (each.tool_call_id for each in reversed(envelopes) if each.tool_call_id)
    return call.compensates or next(delegating, call.envelope_id)


def approval_ref(call: Call) -> str | None:
    return call.approval.get("ref") if call.approval else None


def effect_digest(call: Call) -> str | None:
    """Binds what was asked to what came of it. Its inputs are all in the call's receipt."""
    if not call.attempts:
        return None
    return chain.digest(
        jsontext.canonical([call.server, call.tool, call.arguments_digest, call.effect, call.answer_digest])
    )
