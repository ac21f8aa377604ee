"""A call's span tree, as a pure function of its events. Any worker derives the same ids and times."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_durable.core import events, jsontext, principals, records
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import VERDICTS, Kind, PauseReason, Phase
from mcp_durable.core.tracing import TraceContext
from mcp_durable.evidence import story
from mcp_durable.evidence.story import Transition

_ANSWERS = (Kind.ANSWERED, Kind.ERRORED)
_ATTEMPT_ERRORS: dict[str, str] = {
    Kind.UNSENT: "not_sent",
    Kind.INTERRUPTED: "answer_lost",
    Kind.LOST: "answer_lost",
    Kind.DOUBTED: "answer_lost",
    Kind.PROBED: "unsettled",
}
_END_AN_ATTEMPT = frozenset(
    {*_ANSWERS, *_ATTEMPT_ERRORS, *VERDICTS, Kind.ASKED, Kind.ACKNOWLEDGED, Kind.SENT, Kind.RESENT, Kind.DISOWNED}
)
_MOMENTS = frozenset({Kind.APPROVED, Kind.RESUMED, Kind.CANCELLED, Kind.ADOPTED})
_MOST_MOMENTS = 128


@dataclass
class Span:
    name: str
    kind: Literal["SERVER", "INTERNAL", "CLIENT"]
    context: TraceContext
    """Its trace, and where that is exported to."""
    span_id: str
    parent_span_id: str | None
    start: float
    attributes: JsonObject = field(default_factory=dict)
    links: list[tuple[str, str]] = field(default_factory=list)
    moments: list[tuple[str, float, JsonObject]] = field(default_factory=list)
    end: float | None = None
    end_seq: int = 0
    """The event that ended it."""

    def note(self, attributes: JsonObject) -> None:
        self.attributes.update(_present(attributes))

    def close(self, step: Transition, *, truncated: bool = False, error: object = None, **ours: Any) -> None:
        self.end, self.end_seq = max(step.at, self.start), step.seq
        self.note({"error.type": None if error is None else str(error), **_ours(truncated=truncated, **ours)})


def _present(attributes: JsonObject) -> JsonObject:
    return {name: value for name, value in attributes.items() if value is not None}


def _ours(**attributes: Any) -> JsonObject:
    return {f"mcp_durable.{name}": value for name, value in attributes.items()}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _answer_error(event: events.Event) -> object:
    if isinstance(event, events.CallErrored):
        return "_OTHER" if event.code is None else event.code
    return "tool_error" if isinstance(event, events.CallAnswered) and event.is_error else None


def _call_error(step: Transition) -> object:
    """A cancel that someone asked for is no error, unless nobody knows whether the write took effect."""
    call, event = step.call, step.event
    if call.phase is Phase.CANCELLED:
        if call.cancel and call.cancel.by in ("deadline", "expiry"):
            return "timeout"
        return "unknown_outcome" if call.uncertain else None
    if isinstance(event, events.Answering):
        return _answer_error(event)
    if isinstance(event, events.CallFailed) and event.code:
        return event.code
    return {Phase.UNKNOWN: "unknown_outcome", Phase.DENIED: "denied", Phase.FAILED: "failed"}.get(call.phase)


def _tool_as_listed(steps: Sequence[Transition]) -> str:
    for step in steps[:2]:
        if isinstance(step.event, events.RequestJoined) and step.event.name != "durable_start":
            return step.event.name
    return steps[0].call.tool


def _starts_job(event: events.Event) -> bool:
    return isinstance(event, events.CallParked) and event.job is not None


class _Tree:
    def __init__(self, steps: Sequence[Transition], envelopes: Chain) -> None:
        call, tool = steps[0].call, _tool_as_listed(steps)
        trace = call.trace
        name = "compensate" if call.compensates else f"execute_tool {tool}"
        self._identity = {"gen_ai.tool.call.id": call.id, "mcp_durable.server": call.server}
        self._main = Span(name, "INTERNAL", trace, trace.span_id, trace.parent_span_id, call.created_at)
        self._main.note({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, **self._identity})
        self._main.note(
            _ours(
                parent_ref=story.parent_ref(call, envelopes),
                envelope_id=call.envelope_id,
                delegatee=next((each.delegatee for each in reversed(envelopes) if each.token_digest), None),
                run=call.run,
                run_attempt=call.run_attempt,
                tool_call_id=call.tool_call_id,
                effect_class=str(call.effect_class),
                replay_ref=call.id,
            )
        )
        self._link = (trace.trace_id, trace.span_id)
        self._requests: dict[str, Span] = {}
        self._attempt: Span | None = None
        self._approval: Span | None = None
        self._job: Span | None = None
        self.spans = [self._main]
        for step in steps:
            self._request(step)
            self._attempts(step)
            self._waits(step)
            self._outcome(step)
        user = call.principal.removeprefix(principals.OAUTH) if call.principal.startswith(principals.OAUTH) else None
        for span in self.spans:
            span.note({"enduser.id": user, **_ours(principal=principals.public(call.principal))})

    def _child(self, name: str, step: Transition, start: float | None = None) -> Span:
        span_id = jsontext.digest([step.call.id, step.call.version, name])[:16]
        span = Span(name, "INTERNAL", self._main.context, span_id, self._main.span_id, start or step.at)
        span.note(_ours(call_id=step.call.id))
        self.spans.append(span)
        return span

    def _request(self, step: Transition) -> None:
        event = step.event
        if isinstance(event, events.RequestJoined) and event.span_id not in self._requests:
            self._requests[event.span_id] = self._server_span(step.call, event)
        elif isinstance(event, events.RequestLeft) and (span := self._requests.pop(event.span_id, None)):
            span.close(step, truncated=event.truncated, request_outcome="left")
        elif isinstance(event, events.RequestResponded) and (span := self._requests.pop(event.span_id or "", None)):
            span.note({"rpc.response.status_code": _text(event.error_code)})
            span.close(step, error=event.error_type, request_outcome="handed_off" if event.handed_off else "answered")

    def _server_span(self, call: Call, joined: events.RequestJoined) -> Span:
        name = f"{joined.method} {joined.name}" if joined.name else joined.method
        context = TraceContext(joined.trace_id, joined.span_id, joined.sampled, joined.tracestate, sink=joined.sink)
        span = Span(name, "SERVER", context, joined.span_id, joined.parent_span_id, joined.started_at)
        span.note(
            {
                "mcp.method.name": joined.method,
                "gen_ai.operation.name": "execute_tool" if joined.method == "tools/call" else None,
                "gen_ai.tool.name": joined.name,
                "jsonrpc.request.id": joined.request_id,
                "mcp.session.id": joined.connection,
                "mcp.protocol.version": joined.revision,
                "network.transport": joined.transport,
                "network.protocol.name": "http" if joined.transport == "tcp" else None,
                **_ours(call_id=call.id, client=joined.client, how=joined.how),
            }
        )
        if joined.link:
            span.links.append((joined.link.trace_id, joined.link.span_id))
        if joined.how != "new":
            span.links.append(self._link)
        self.spans.append(span)
        return span

    def _attempts(self, step: Transition) -> None:
        event = step.event
        if self._attempt and (event.kind in _END_AN_ATTEMPT or _starts_job(event)):
            seen = _starts_job(event) or event.kind in (*_ANSWERS, Kind.ASKED, Kind.UNSENT)
            if isinstance(event, events.CallAcknowledged):
                seen = event.ack != "unconfirmed"
            if isinstance(event, events.CallErrored):
                self._attempt.note({"rpc.response.status_code": _text(event.code)})
            self._attempt.close(step, truncated=not seen, error=_answer_error(event) or _ATTEMPT_ERRORS.get(event.kind))
            self._attempt = None
        if isinstance(event, events.Sending):
            self._attempt = self._client_span(step.call, event)

    def _client_span(self, call: Call, sent: events.Sending) -> Span:
        span = Span(f"tools/call {call.tool}", "CLIENT", call.trace, sent.span_id, self._main.span_id, sent.at)
        piped = call.checkpoint.transport == "stdio"
        span.note(
            {
                "mcp.method.name": "tools/call",
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.tool,
                "network.transport": "pipe" if piped else "tcp",
                "network.protocol.name": None if piped else "http",
                **_ours(call_id=call.id, server=call.server, attempt=call.attempts),
            }
        )
        self.spans.append(span)
        return span

    def _waits(self, step: Transition) -> None:
        call = step.call
        if self._approval and step.hold_ended:
            self._approval.close(step, outcome=step.hold_outcome, approval_ref=story.approval_ref(call))
            self._approval = None
        if step.hold_began and call.pause_reason is PauseReason.APPROVAL:
            self._approval = self._child("approval", step)
        if self._job and (story.over(call) or not call.job):
            truncated = step.truncated or isinstance(step.event, events.CallInterrupted)
            self._job.close(step, truncated=truncated, error=_call_error(step), outcome=str(call.state))
            self._job = None
        if _starts_job(step.event):
            self._job = self._child("job", step)
        if self._main.end is None and len(self._main.moments) < _MOST_MOMENTS:
            if step.hold_began:
                self._main.moments.append(("held", step.at, _ours(pause_reason=str(call.pause_reason))))
            elif step.event.kind in _MOMENTS:
                self._main.moments.append((step.event.kind, step.at, {}))

    def _outcome(self, step: Transition) -> None:
        call, event, ended = step.call, step.event, self._main.end is not None
        if isinstance(event, events.CallProbed) and event.started_at:
            self._child("reconcile", step, event.started_at).close(step, effect=str(call.effect))
        if not step.concludes or isinstance(event, events.CallCompensated):
            return
        outcome: JsonObject = {
            "terminal_state": str(call.state),
            "effect": str(call.effect),
            "effect_digest": story.effect_digest(call),
            "approval_ref": story.approval_ref(call),
            "terminal_ack": call.terminal_ack,
            "usage_so_far": jsontext.dumps(records.usage(call)),
        }
        if not ended:
            self._main.close(step, truncated=step.truncated, error=_call_error(step), **outcome)
            return
        by, started_at = "upstream", None
        if isinstance(event, events.Settling):
            by, started_at = "probe" if event.automatic else "verdict", event.started_at
        settlement = self._child("reconcile", step, started_at)
        settlement.links.append(self._link)
        settlement.close(step, settled_by=by, **outcome)


def spans_from(steps: Sequence[Transition], envelopes: Chain) -> list[Span]:
    """The call's own span first."""
    return _Tree(steps, envelopes).spans
