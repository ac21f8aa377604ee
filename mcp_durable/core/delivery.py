"""How a request ends, and what that means for its call.

A transport only reports what it saw. Whether the caller has the answer, and whether the call is cancelled, is decided
here, the same way for every transport. An answer is delivered only if it was written whole.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.twins import Action

_TIMEOUT = re.compile(r"timed?[ _-]?out|deadline|-32001", re.IGNORECASE)
_LONGEST_REASON = 500
_CROSSING = 5.0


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
    """The cancel is only a closed stream, which a key or a rule outlasts."""
    error_type: str | None = None
    """This and `error_code` describe a written response, for the request's span."""
    error_code: int | None = None


def of_response(answer: JsonObject, handed_off: bool, now: float) -> Report:
    """A hand-off looks like an error to the model, and is none."""
    if "error" in answer and type(code := object_at(answer, "error").get("code")) is int:
        return Report(Ending.WRITTEN, now, error_type=str(code), error_code=code)
    if object_at(answer, "result").get("isError") is True and not handed_off:
        return Report(Ending.WRITTEN, now, error_type="tool_error")
    return Report(Ending.WRITTEN, now)


def of_cancel(reason: object, now: float) -> Report:
    """A cancel that says timeout means that the caller left, and not that the work should stop."""
    if not isinstance(reason, str) or not reason:
        return Report(Ending.CANCELLED, now, "the client cancelled it")
    ending = Ending.TIMED_OUT if _TIMEOUT.search(reason) else Ending.CANCELLED
    return Report(ending, now, reason[:_LONGEST_REASON])


def of_closed_stream(now: float, *, modern: bool, stopping: bool) -> Report:
    """Closing its stream is a modern client's only way to cancel. A legacy one has merely left."""
    if modern and not stopping:
        return Report(Ending.CANCELLED, now, "the client closed its stream", stream_closed=True)
    return Report(Ending.LEFT, now, "its stream was dropped")


def cancels(report: Report, call: Call) -> bool:
    """Whether the request's end asks for the call's. It gets that only if no other request waits."""
    if report.ending is not Ending.CANCELLED or not call.open:
        return False
    outlasts_stream = call.key is not None or call.rule.on_disconnect == "finish"
    return not (report.stream_closed and outlasts_stream)


def is_news(call: Call, action: Action | None) -> bool:
    """Whether a response about this ended call, once written, tells its caller how it came out."""
    return call.answered or call.verdict is not None or action in (Action.REPLAY, Action.TELL)


def takes_back(written_at: float, later: Report) -> bool:
    """Whether a cancel that follows the answer shows that the two crossed on the wire.

    Some clients cancel requests long since answered, when a whole turn is aborted. That takes nothing back.
    """
    if later.ending is Ending.TIMED_OUT:
        return True
    return later.ending is Ending.CANCELLED and later.at - written_at < _CROSSING
