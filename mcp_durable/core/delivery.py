"""How a request ends, and what that means for its call.

A transport only reports what it saw. Whether the caller has the answer, whether it left or meant to cancel, is decided
here, the same way for every transport. An answer is delivered only if it was written whole, to a caller who still
waited for it.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from mcp_durable.core import patterns
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import ClientFacts, Profile
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Effect, PauseReason
from mcp_durable.core.units import spoken_duration

USUAL_LIMITS = (5, 10, 15, 20, 30, 60, 120, 300, 600)
"""The defaults that clients and frameworks have, in seconds."""

_SAYS_TIMEOUT = re.compile(r"timed?[ _-]?out|deadline|-32001", re.IGNORECASE)
_SAYS_STOP = re.compile(r"abort|user|stop|interrupt|caller cancelled", re.IGNORECASE)
_LONGEST_REASON = 500

# A client starts its clock before we do, and its timer fires late when it is busy.
_AROUND_USUAL_LIMIT = (-0.12, 0.18)
_AROUND_OWN_LIMIT = (-0.25, 1.0)


class Ending(Enum):
    WRITTEN = auto()
    LEFT = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()


class Report(Struct, frozen=True):
    ending: Ending
    at: float
    reason: str = ""
    stream_closed: bool = False
    """The cancel is only a closed stream, which a key, a run or a rule outlasts."""
    inferred: bool = False
    """The timeout is known only by when it came."""
    late: bool = False
    """The response was written after its client's limit, so nobody read it."""
    error_type: str | None = None
    """This and `error_code` describe a written response, for the request's span."""
    error_code: int | None = None


class Waited(Struct, frozen=True):
    """How long a request has been open, and how long its client waits."""

    seconds: float
    limit: float | None
    client: ClientFacts


def of_response(answer: JsonObject, now: float, waited: Waited, *, is_fault: bool) -> Report:
    """Without `is_fault` it only looks like an error to the model, as a hand-off or a retry that we turn away does."""
    late = waited.limit is not None and waited.seconds >= waited.limit
    code = object_at(answer, "error").get("code")
    if is_fault and type(code) is int:
        return Report(Ending.WRITTEN, now, late=late, error_type=str(code), error_code=code)
    if is_fault and object_at(answer, "result").get("isError") is True:
        return Report(Ending.WRITTEN, now, late=late, error_type="tool_error")
    return Report(Ending.WRITTEN, now, late=late)


def of_cancel(reason: object, now: float, waited: Waited) -> Report:
    """A timeout means that the caller left, and not that the work should stop."""
    said = reason[:_LONGEST_REASON] if isinstance(reason, str) else ""
    what = said or "the client cancelled it"
    if ending := _ending_in_words(said, waited.client.profile):
        return Report(ending, now, what)
    return _timeout_by_time(what, now, waited) or Report(Ending.CANCELLED, now, what)


def of_closed_stream(now: float, waited: Waited, *, modern: bool, stopping: bool) -> Report:
    """Closing its stream is a modern client's only way to cancel, or to time out. A legacy one has merely left."""
    if not modern or stopping:
        return Report(Ending.LEFT, now, "its stream was dropped")
    what = "the client closed its stream"
    return _timeout_by_time(what, now, waited) or Report(Ending.CANCELLED, now, what, stream_closed=True)


def is_ctrl_c(profile: Profile, *, sent_by_client: bool) -> bool:
    """SIGINT is a person's Ctrl-C, which would end a direct server, unless it is this client's way to end one."""
    return not (sent_by_client and profile.ends_servers_by_sigint)


def _ending_in_words(said: str, profile: Profile) -> Ending | None:
    """A client's own words come first. Some say of a timeout that it aborted the call."""
    if profile.timeout_reason is not None and patterns.matches(profile.timeout_reason, said):
        return Ending.TIMED_OUT
    if profile.stop_reason is not None and patterns.matches(profile.stop_reason, said):
        return Ending.CANCELLED
    if _SAYS_TIMEOUT.search(said):
        return Ending.TIMED_OUT
    return Ending.CANCELLED if _SAYS_STOP.search(said) else None


def _timeout_by_time(what: str, now: float, waited: Waited) -> Report | None:
    """For an end that says neither timeout nor Stop. A person seldom stops a call just when a timer would."""
    client = waited.client
    if waited.limit is not None and _is_near(waited.seconds, waited.limit, _AROUND_OWN_LIMIT):
        which = "its client's limit"
    elif client.declared_limit is not None or client.profile.stop_reason is not None:
        return None
    elif any(_is_near(waited.seconds, usual, _AROUND_USUAL_LIMIT) for usual in USUAL_LIMITS):
        which = "a usual limit"
    else:
        return None
    why = f"{what} after {spoken_duration(waited.seconds)}, which is {which}, so it timed out"
    return Report(Ending.TIMED_OUT, now, why, inferred=True)


def _is_near(seconds: float, limit: float, around: tuple[float, float]) -> bool:
    return limit + around[0] <= seconds <= limit + around[1]


def cancels(report: Report, call: Call) -> bool:
    """Whether the request's end asks for the call's. It gets that only if no other request waits."""
    if report.ending is not Ending.CANCELLED or not call.open:
        return False
    outlasts_stream = call.key is not None or call.names_run or call.rule.on_disconnect == "finish"
    return not (report.stream_closed and outlasts_stream)


def yields_to_interrupt(call: Call) -> bool:
    """A call that was meant to outlast its caller goes on after Ctrl-C, and so does one that waits for an approval."""
    stays = call.checkpoint.client.detached or call.pause_reason is PauseReason.APPROVAL
    return call.open and not (stays or call.requests)


def tells(call: Call, *, as_our_error: bool) -> bool:
    """Whether a response about this ended call, once written, tells its caller how it came out.

    Frameworks retry on any error without reading it. So an error of ours never tells of a write that was applied.
    """
    if call.uncertain:
        return False
    if as_our_error and call.effect is Effect.APPLIED and call.effect_class is EffectClass.WRITE:
        return False
    return call.answered or call.verdict is not None or call.stopped_behind_caller


def is_uncollected(call: Call) -> bool:
    """Whether it is a write that may act or has, whose caller neither waits for it, nor knows, nor has its key."""
    if call.is_read or call.key or call.requests or call.delivered or call.repeated:
        return False
    return call.open or call.uncertain or call.effect in (Effect.APPLIED, Effect.FAILED)


def takes_back(later: Report) -> bool:
    """Whether a cancel that follows the answer shows that the client threw it away.

    Some clients cancel every request once it is answered, and some a whole turn's. That takes nothing back.
    """
    return later.ending is Ending.TIMED_OUT
