"""A call's events, each with what it changed. Everything else in this package reads calls through it.

It folds the history anew, and never reads the stored record, which has moved on since. So evidence is the same whoever
derives it, and however late.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_durable.core import events, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import Event
from mcp_durable.core.fold import apply
from mcp_durable.core.states import IllegalEvent, Kind, Phase
from mcp_durable.journal import LoggedEvent, Tx
from receipts import chain

logger = logging.getLogger(__name__)

_ROUTINE = frozenset({Kind.POLLED, Kind.ADOPTED, Kind.PURGED, Kind.COMPENSATING})
"""Nothing follows from these alone, so a job's polls do not have its whole history read again."""


def over(call: Call) -> bool:
    """Nothing more is awaited from its upstream. A cancelled call is over once the cancel's fate is known."""
    return not call.open and (call.phase is not Phase.CANCELLED or call.terminal_ack is not None)


class HoldStart(NamedTuple):
    at: float
    call: Call
    """As it was when the hold began."""


@dataclass(slots=True)
class Transition:
    seq: int
    event: Event
    before: Call
    call: Call
    first_seq: int
    connections: tuple[str, ...]
    """Those that have made or joined the call so far."""
    newcomer: str | None
    """The one among them that this event added."""
    hold_began: HoldStart | None
    hold_ended: HoldStart | None
    concludes: bool
    """The call ends here, becomes unknown, or has its outcome settled or changed."""

    @property
    def at(self) -> float:
        return self.event.at

    @property
    def truncated(self) -> bool:
        """Of a step that concludes: the real end of the work was not seen."""
        call, event = self.call, self.event
        if call.answered:
            return False
        if isinstance(event, events.CallFailed) and event.code == "interrupted":
            return True
        if isinstance(event, events.CallFailed | events.CallAcknowledged) and event.truncated:
            return True
        return call.phase is Phase.UNKNOWN or call.verdict is not None or call.terminal_ack == "unconfirmed"

    @property
    def hold_outcome(self) -> str:
        """Of a step that ends a hold."""
        match self.event:
            case events.CallApproved():
                return "approved"
            case events.CallDenied(by="expiry") | events.CallCancelled(by="expiry") | events.CallFailed(code="expired"):
                return "expired"
        if not self.call.open:
            return str(self.call.state)
        return "superseded" if self.hold_began else "resumed"


def _outcome(call: Call) -> tuple[object, ...]:
    return call.phase, call.effect, call.answered, call.verdict


def tell(history: Sequence[LoggedEvent]) -> list[Transition]:
    """`history` is one call's, from its first event. Raises `IllegalEvent`."""
    first = history[0]
    if not isinstance(first.event, events.CallAccepted):
        raise IllegalEvent("a call's history begins with its acceptance")
    call, steps, hold = first.event.call, [], None
    connections: tuple[str, ...] = ()
    for seq, _, event in history:
        before, call = call, apply(call, event)
        began = ended = newcomer = None
        if hold and hold.call.pause_reason is not call.pause_reason:
            ended, hold = hold, None
        brief = isinstance(event, events.CallHeld) and event.brief
        if isinstance(event, events.Hold) and call.pause_reason and not hold and not brief:
            began = hold = HoldStart(event.at, call)
        if isinstance(event, events.RequestJoined) and event.connection and event.connection not in connections:
            newcomer = event.connection
            connections = (*connections, newcomer)
        concludes = over(call) and (not over(before) or _outcome(before) != _outcome(call))
        steps.append(Transition(seq, event, before, call, first.seq, connections, newcomer, began, ended, concludes))
    return steps


def is_call(subject: str) -> bool:
    return subject.startswith("c_")


def stories(tx: Tx, batch: Iterable[LoggedEvent]) -> list[list[Transition]]:
    """For each call in the batch, its steps from the very first up to the batch's end."""
    by_call: dict[str, list[LoggedEvent]] = {}
    for logged in batch:
        if is_call(logged.subject):
            by_call.setdefault(logged.subject, []).append(logged)
    by_call = {call_id: own for call_id, own in by_call.items() if any(each.event.kind not in _ROUTINE for each in own)}
    begun_earlier = [call_id for call_id, own in by_call.items() if not isinstance(own[0].event, events.CallAccepted)]
    last = {call_id: by_call[call_id][-1].seq for call_id in begun_earlier}
    by_call |= {call_id: [] for call_id in begun_earlier}
    for logged in tx.events_of_each(begun_earlier):
        if logged.seq <= last[logged.subject]:
            by_call[logged.subject].append(logged)
    told = []
    for call_id, history in by_call.items():
        try:
            told.append(tell(history))
        except (IllegalEvent, LookupError, ValueError) as error:
            # One damaged call must not stop the evidence of all later ones.
            logger.warning("The events of %s are damaged, so they give no evidence: %r", call_id, error)
    return told


def steps_in(tx: Tx, batch: Sequence[LoggedEvent]) -> list[Transition]:
    """The batch's own steps, in the journal's order."""
    found = (step for story in stories(tx, batch) for step in story if step.seq >= batch[0].seq)
    return sorted(found, key=lambda step: step.seq)


def parent_ref(call: Call, envelopes: Chain) -> str:
    """The call that this one undoes, or else the nearest that delegated to it, or else its envelope."""
    delegating = (each.tool_call_id for each in reversed(envelopes) if each.tool_call_id)
    return call.compensates or next(delegating, call.envelope_id)


def approval_ref(call: Call) -> str | None:
    return call.approval.ref if call.approval else None


def effect_digest(call: Call) -> str | None:
    """Binds what was asked to what came of it. Its inputs are all in the call's receipt."""
    if not call.attempts:
        return None
    return chain.digest(
        jsontext.canonical([call.server, call.tool, call.arguments_digest, call.effect, call.answer_digest])
    )
