"""Which calls need a person, and how often a notifier may say so.

A notice is owed from the moment that a call comes to need a person, and for as long as it still does. What it says,
and how it gets there, is left to `evidence.notify`.
"""

from collections.abc import Sequence
from enum import StrEnum, auto

from msgspec.structs import replace

from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call, Stored
from mcp_durable.core.events import CallHeld, CallReminded, Event
from mcp_durable.core.states import UNCERTAIN, PauseReason, Phase
from mcp_durable.core.units import DAY, MINUTE

SETTLING_TIME = 20.0
"""How long the notice of an uncertain write waits, while the proxy is still finding out by itself."""
LONGEST_RETRY = 5 * MINUTE
GIVE_UP_AFTER = 3 * DAY
CLAIM = 10.0
"""A courier renews its claim as it works, so this is how long a killed one holds up the next."""

_AT_ONCE = 8
_THEN_ONE_EVERY = 15.0
_MOST_SEPARATE = 4
_SUMMARY_COUNTS_AS = 3


class Need(StrEnum):
    APPROVAL = auto()
    TOOL_CHANGED = auto()
    LOGIN = auto()
    PAUSED = auto()
    INPUT = auto()
    VERDICT = auto()


_NEED_OF_HOLD = {
    PauseReason.APPROVAL: Need.APPROVAL,
    PauseReason.TOOL_CHANGED: Need.TOOL_CHANGED,
    PauseReason.REAUTH_REQUIRED: Need.LOGIN,
    PauseReason.PAUSED: Need.PAUSED,
    PauseReason.INPUT: Need.INPUT,
}


def need_of(call: Call) -> Need | None:
    if call.phase in UNCERTAIN:
        return Need.VERDICT if call.uncertain and not call.is_read else None
    if call.pause_reason is None:
        return None
    if call.pause_reason is PauseReason.INPUT and not (call.handed_off or call.checkpoint.client.detached):
        return None  # its client is there, and asks the person itself
    return _NEED_OF_HOLD.get(call.pause_reason)


def is_news(need: Need, before: Call, events: Sequence[Event]) -> bool:
    """Whether these events, which leave the call with that need, call for a notice."""
    if need is Need.PAUSED and any(isinstance(each, CallHeld) and not each.envelope for each in events):
        return False  # a person has just paused this very call
    if need_of(before) is not need:
        return True
    reminds = before.rule.approval is not None and before.rule.approval.remind_every is not None
    return reminds and any(isinstance(each, CallReminded) for each in events)


def may_settle_itself(call: Call) -> bool:
    """A probe or a re-send is near, or the server may yet answer the cancel."""
    return call.settling or (call.phase is Phase.CANCELLED and call.terminal_ack is None)


class NotifierState(Stored, frozen=True):
    """What the journal keeps of one notifier. A time further off than it can be was set before the clock went back."""

    claimed_until: float = 0
    courier: str | None = None
    """The one that has the claim. `None` while it is still starting."""
    rested_at: float = 0
    """When it may again send as many at once as it ever may."""
    failures: int = 0
    """In a row."""
    problem: str | None = None

    def claimed_for(self, now: float) -> float:
        left = self.claimed_until - now
        return left if 0 < left <= CLAIM + 1 else 0

    def _owed_rest(self, now: float) -> float:
        left = self.rested_at - now
        return left if 0 < left <= _AT_ONCE * _THEN_ONE_EVERY + 1 else 0

    def pause(self, now: float) -> float:
        """How long until it may send again."""
        return max(self._owed_rest(now) - (_AT_ONCE - 1) * _THEN_ONE_EVERY, 0)

    def tells_separately(self, count: int, now: float) -> bool:
        """Or else that many calls share one summary."""
        room = _AT_ONCE - self._owed_rest(now) / _THEN_ONE_EVERY
        return count == 1 or count <= min(room, _MOST_SEPARATE)

    def after_notice(self, calls: int, problem: str | None, now: float) -> "NotifierState":
        weight = 1 if calls == 1 else _SUMMARY_COUNTS_AS
        rest = min(self._owed_rest(now) + weight * _THEN_ONE_EVERY, _AT_ONCE * _THEN_ONE_EVERY)
        return replace(self, rested_at=now + rest, failures=self.failures + 1 if problem else 0, problem=problem)

    def retry_after(self) -> float:
        return backoff(self.failures - 1, 3, LONGEST_RETRY)
