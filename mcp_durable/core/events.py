"""Everything that the journal can say has happened, as one tagged union.

An event is stored as JSON, with its tag under `kind`. None holds arguments or results, because events outlive
payloads. `core.states` says when each event of a call may happen, and `core.fold` what it does to the record.
"""

from typing import ClassVar, get_args

from mcp_durable.core.calls import Ack, Call, Captured, Change, OpenJob, Stored
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Effect, PauseReason
from mcp_durable.core.tracing import SpanLink


class Event(Stored, frozen=True, tag_field="kind"):
    kind: ClassVar[str]
    """Its tag."""
    at: float


# Waiting


class CallAccepted(Event, frozen=True, tag="accepted"):
    call: Call


class Hold(Event, frozen=True, kw_only=True):
    pause_reason: PauseReason
    reason: str
    expires_at: float
    due_at: float | None = None
    """By default, when it expires."""


class CallHeld(Hold, frozen=True, kw_only=True, tag="held"):
    brief: bool = False
    """Too short to be worth a receipt or a webhook."""
    by: str | None = None
    envelope: str | None = None
    """The envelope whose pause holds it."""
    changed: Change | None = None
    credential: str | None = None
    """A credential that is new since the call was approved. The approval no longer counts."""
    disapproved: bool = False
    """Its rule no longer takes the approval that it has."""


class CallAsked(Hold, frozen=True, kw_only=True, tag="asked"):
    effect: Effect


class CallParked(Hold, frozen=True, kw_only=True, tag="parked"):
    job: OpenJob | None = None


class CallApproved(Event, frozen=True, tag="approved"):
    by: str
    ref: str
    until: float
    reason: str | None = None
    approver: tuple[str, ...] = ()


class CallResumed(Event, frozen=True, tag="resumed"):
    by: str | None = None
    seal: str | None = None
    """The seal of the checkpoint with its changes accepted."""


class CallReplied(Event, frozen=True, tag="replied"):
    partial: bool = False


class CallUnparked(Event, frozen=True, tag="unparked"):
    pass


class CallReminded(Event, frozen=True, tag="reminded"):
    due_at: float
    escalated: bool = False


class CallPolled(Event, frozen=True, tag="polled"):
    due_at: float
    tries: int
    progress: float | None = None
    reason: str | None = None


# Attempts


class Sending(Event, frozen=True):
    span_id: str
    bytes: int


class CallSent(Sending, frozen=True, tag="sent"):
    effect_cursor: int | None = None
    child_envelope: str | None = None
    effect_class: EffectClass | None = None
    """This and `credential` are given where they differ from the record's."""
    credential: str | None = None
    after_seq: int | None = None
    """For a read that was sent before this was recorded: the journal's latest event at that time."""
    captured: Captured | None = None


class CallResent(Sending, frozen=True, tag="resent"):
    pass


class CallUnsent(Event, frozen=True, tag="unsent"):
    effect: Effect
    reason: str


class CallInterrupted(Event, frozen=True, tag="interrupted"):
    reason: str
    truncated: bool = False
    """Here and elsewhere: nobody saw it happen, so `at` is only when it was noticed."""
    progress: float | None = None


class CallLost(Event, frozen=True, tag="lost"):
    reason: str
    stopped: bool
    """Whatever took the request is known to be gone."""
    truncated: bool = False
    due_at: float | None = None
    settling: bool = False
    progress: float | None = None
    effect_class: EffectClass | None = None


class CallDoubted(Event, frozen=True, tag="doubted"):
    reason: str


class CallProbed(Event, frozen=True, tag="probed"):
    found: str
    due_at: float | None = None
    settling: bool = False
    stopped: bool | None = None
    started_at: float | None = None


class Answering(Event, frozen=True):
    digest: str
    bytes: int
    is_error: bool = False
    code: int | None = None
    progress: float | None = None
    captured: Captured | None = None


class CallAnswered(Answering, frozen=True, tag="answered"):
    pass


class CallErrored(Answering, frozen=True, tag="errored"):
    pass


# Ends


class Settling(Event, frozen=True):
    by: str
    evidence: str
    automatic: bool = False
    started_at: float | None = None
    successor: str | None = None


class CallApplied(Settling, frozen=True, tag="applied"):
    pass


class CallNotApplied(Settling, frozen=True, tag="not_applied"):
    pass


class CallRunAgain(Settling, frozen=True, tag="run_again"):
    pass


class CallFailed(Event, frozen=True, tag="failed"):
    reason: str
    code: str | None = None
    truncated: bool = False


class CallDenied(Event, frozen=True, tag="denied"):
    by: str
    reason: str
    retry_at: float | None = None


class CallCancelled(Event, frozen=True, tag="cancelled"):
    by: str
    reason: str | None = None
    envelope: str | None = None
    epoch: int | None = None
    run_step: int | None = None
    effect_cursor: int | None = None


class CallAcknowledged(Event, frozen=True, tag="acknowledged"):
    ack: Ack
    effect: Effect | None = None
    reason: str | None = None
    truncated: bool = False
    progress: float | None = None


class CallCompensating(Event, frozen=True, tag="compensating"):
    call_id: str
    by: str


class CallCompensated(Event, frozen=True, tag="compensated"):
    call_id: str


class CallPurged(Event, frozen=True, tag="purged"):
    pass


# The requests that wait for a call, and the worker that owns it


class RequestJoined(Event, frozen=True, tag="joined"):
    """Also all that the request's span needs."""

    worker: str
    how: str
    span_id: str
    trace_id: str
    sampled: bool
    started_at: float
    method: str
    name: str
    request_id: str
    client: str
    revision: str
    transport: str
    connection: str | None = None
    parent_span_id: str | None = None
    tracestate: str | None = None
    link: SpanLink | None = None
    sink: str | None = None
    origin: bool = False
    """It begins the call, or continues it."""
    tool_call_id: str | None = None
    """This and `run_attempt` are given where the request is a step of the call's own run, or like it has none."""
    run_attempt: str | None = None


class RequestResponded(Event, frozen=True, tag="responded"):
    span_id: str | None = None
    delivered: bool = False
    handed_off: bool = False
    error_type: str | None = None
    error_code: int | None = None
    connection: str | None = None
    """This and `left_at` are given with a hand-off. What that connection sent earlier is no retry."""
    left_at: float | None = None


class RequestLeft(Event, frozen=True, tag="left"):
    span_id: str
    reason: str
    timed_out_after: float | None = None
    truncated: bool = False
    connection: str | None = None
    """This and `left_at` are given for a connection that keeps its messages in order."""
    left_at: float | None = None
    retry_timed_out: bool = False
    """It timed out, and was not the request that began the call."""


class CallUndelivered(Event, frozen=True, tag="undelivered"):
    reason: str | None = None
    superseded: bool = False


class CallRepeated(Event, frozen=True, tag="repeated"):
    by: str
    evidence: str
    successor: str | None = None
    """The new call. There is none where the arguments are no longer stored."""


class CallAdopted(Event, frozen=True, tag="adopted"):
    worker: str


class CallDisowned(Event, frozen=True, tag="disowned"):
    worker: str


# Other subjects: envelopes, connections and upstreams


class EnvelopeEvent(Event, frozen=True):
    epoch: int
    by: str | None = None
    reason: str | None = None
    run_step: int | None = None
    effect_cursor: int | None = None
    budget: JsonObject = {}
    """The limits that it sets."""


class EnvelopeIssued(EnvelopeEvent, frozen=True, tag="envelope_issued"):
    pass


class EnvelopePaused(EnvelopeEvent, frozen=True, tag="envelope_paused"):
    pass


class EnvelopeResumed(EnvelopeEvent, frozen=True, tag="envelope_resumed"):
    pass


class EnvelopeLimited(EnvelopeEvent, frozen=True, tag="envelope_limited"):
    pass


class EnvelopeEnded(EnvelopeEvent, frozen=True, tag="envelope_ended"):
    pass


class EnvelopeCancelled(EnvelopeEvent, frozen=True, tag="envelope_cancelled"):
    retry_after: float | None = None
    top: str | None = None
    """The envelope that was named, at the top of the cancelled subtree."""


class ConnectionEnded(Event, frozen=True, tag="connection_ended"):
    worker: str
    reason: str
    client: str | None = None
    truncated: bool = False


class ToolChanged(Event, frozen=True, tag="tool_changed"):
    server: str
    tool: str
    diff: str


class ToolAccepted(Event, frozen=True, tag="tool_accepted"):
    server: str
    tool: str
    by: str


class SurfaceChanged(Event, frozen=True, tag="surface_changed"):
    """What one client is shown of one server has changed."""

    server: str
    core_version: str
    session_file_mode: str
    catalog_write_scope: str
    server_identity: JsonObject
    capability_diff: JsonObject
    client_surface: str | None = None


class Unreadable(Event, frozen=True, tag="unreadable"):
    """Never stored. It stands for a stored event that fits none of the above, so that the others can be read."""

    problem: str


AnyEvent = (
    CallAccepted
    | CallHeld
    | CallAsked
    | CallParked
    | CallApproved
    | CallResumed
    | CallReplied
    | CallUnparked
    | CallReminded
    | CallPolled
    | CallSent
    | CallResent
    | CallUnsent
    | CallInterrupted
    | CallLost
    | CallDoubted
    | CallProbed
    | CallAnswered
    | CallErrored
    | CallApplied
    | CallNotApplied
    | CallRunAgain
    | CallFailed
    | CallDenied
    | CallCancelled
    | CallAcknowledged
    | CallCompensating
    | CallCompensated
    | CallPurged
    | RequestJoined
    | RequestResponded
    | RequestLeft
    | CallUndelivered
    | CallRepeated
    | CallAdopted
    | CallDisowned
    | EnvelopeIssued
    | EnvelopePaused
    | EnvelopeResumed
    | EnvelopeLimited
    | EnvelopeEnded
    | EnvelopeCancelled
    | ConnectionEnded
    | ToolChanged
    | ToolAccepted
    | SurfaceChanged
)

for _each in (*get_args(AnyEvent), Unreadable):
    _each.kind = _each.__struct_config__.tag
