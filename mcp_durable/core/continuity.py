"""A journal that may have missed something: how to tell, what to say, and what becomes of its calls.

A journal is held against a witness, which lies outside its tables and does not go back or get copied unnoticed. What
such a journal shows as waiting may since have been sent, denied or cancelled. So none of it goes on by itself.
"""

from enum import StrEnum, auto

from msgspec import Struct
from msgspec.structs import astuple

from mcp_durable.core.calls import Call, Stored
from mcp_durable.core.events import CallAccepted, CallApplied, CallDoubted, Event
from mcp_durable.core.plain import counted
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.units import DAY, spoken_moment

_ACCEPTED_FIELDS = Call.__struct_fields__.index("phase")
"""How many of a call's fields come before those that events set."""


class Cause(StrEnum):
    RESTORED = auto()
    COPIED = auto()
    BEHIND = auto()
    EMPTIED = auto()


WHAT_HAPPENED = {
    Cause.RESTORED: "the journal was restored from a backup",
    Cause.COPIED: "the journal is a copy, and the original may have gone on",
    Cause.BEHIND: "the journal is older than it was: a copy was put back, or its -wal file was lost",
    Cause.EMPTIED: "the journal was emptied or removed, or its -wal file was lost",
}


class Testimony(Struct, frozen=True):
    """What a witness says."""

    place: str | None
    """Names where the journal lies. It survives a move, and no copy has it. `None` where there is no witness yet."""
    reached: int = 0
    """The number of the latest event that was synced."""
    key: str | None = None
    """The journal's secret."""


class Gap(Stored, frozen=True):
    cause: Cause
    noticed_at: float
    since: float | None
    """The latest moment that the journal knew of."""
    unknown: int
    """How many calls became unknown."""
    recalled: int
    """How many writes the witness remembered, which the journal had lost."""
    tokens: int
    """How many delegates' envelopes were alive, and so were paused."""
    schedules: int = 0
    """How many schedules were active, and so were paused."""


class Sighting(Struct, array_like=True, omit_defaults=True):
    """What a witness remembers of one write: that it was sent, or how it ended."""

    seq: int
    call_id: str
    at: float
    call: Call | None = None
    """As it was accepted. It is given with a sending."""
    effect: Effect | None = None
    """It is given with an end: `none` if no retry need be stopped."""


def cause(place: str | None, reached: int, witness: Testimony) -> Cause | None:
    """`place` and `reached` are what the journal says of itself."""
    if reached < witness.reached:
        return Cause.BEHIND if reached else Cause.EMPTIED
    if place is not None and place != witness.place:
        return Cause.COPIED
    return None


def doubted(call: Call, now: float, why: Cause) -> CallDoubted | None:
    """A read may run again. So may nothing else, not even a re-send: the call may have been settled otherwise."""
    if call.is_read or call.doubted or not (call.open or call.phase is Phase.UNKNOWN):
        return None
    return CallDoubted(now, WHAT_HAPPENED[why])


def sighting(call: Call, seq: int) -> Sighting | None:
    """For a call that has just been changed."""
    if call.is_read or not call.attempts:
        return None
    if call.phase is Phase.RUNNING:
        accepted = Call(*astuple(call)[:_ACCEPTED_FIELDS])
        return Sighting(seq, call.id, call.updated_at, call=accepted)
    only_pruned = call.purged and call.rule.record != "digests"
    if call.open or call.uncertain or only_pruned:
        return None
    return Sighting(seq, call.id, call.updated_at, effect=_effect_to_remember(call))


def _effect_to_remember(call: Call) -> Effect:
    if call.live_key or (call.names_run and (call.answered or call.effect is Effect.APPLIED)):
        return Effect.UNKNOWN if call.is_error else Effect.APPLIED
    awaits_retry = not call.delivered or call.rule.dedupe == "always"
    return Effect.APPLIED if call.effect is Effect.APPLIED and awaits_retry else Effect.NONE


def recalled(call: Call, last: Sighting, why: Cause) -> list[Event]:
    """A history for a write that the journal has lost, which stops its retries. It is empty if none need be stopped."""
    if last.effect is Effect.NONE:
        return []
    history = [CallAccepted(call.created_at, call), CallDoubted(last.at, WHAT_HAPPENED[why])]
    if last.effect is Effect.APPLIED:
        history.append(CallApplied(last.at, "witness", "a note kept beside the journal says so", automatic=True))
    return history


def still_matters(gap: Gap, now: float, unsettled: bool) -> bool:
    """It is shown for as long as a key is sure to be kept, and until its calls are settled."""
    return unsettled or now - gap.noticed_at < 7 * DAY


def words(gap: Gap) -> str:
    happened = WHAT_HAPPENED[gap.cause]
    missed = f"It may lack what happened after {spoken_moment(gap.since)}" if gap.since else "It has lost its history"
    said = [f"{happened[0].upper()}{happened[1:]}.", f"{missed}, so a retry of a write that it lacks would run again."]
    if gap.recalled:
        said.append(f"It got back {counted(gap.recalled, 'recent write')} from the home's witness.")
    if gap.unknown:
        how = "see `mcp-durable calls --state unknown`, check with the server, then `mcp-durable resolve`"
        said.append(f"{counted(gap.unknown, 'call')} became unknown, and nothing is sent for those: {how}.")
    if gap.tokens:
        said.append(f"It paused {counted(gap.tokens, 'envelope')}, in case of a cancel that it lacks: see `envelopes`.")
    if gap.schedules:
        said.append(f"It paused {counted(gap.schedules, 'schedule')}, lest one fire twice: see `schedule list`.")
    return " ".join(said)
