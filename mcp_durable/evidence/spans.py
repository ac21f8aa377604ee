"""A call's span tree, as a pure function of its events. Any worker derives the same ids and times."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_durable.core import jsontext, records
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import VERDICTS, Kind, PauseReason, Phase
from mcp_durable.evidence import story
from mcp_durable.evidence.story import Step

_ANSWERS = (Kind.ANSWERED, Kind.ERRORED)
_ATTEMPT_ERRORS = {
    Kind.UNSENT: "not_sent",
    Kind.INTERRUPTED: "answer_lost",
    Kind.LOST: "answer_lost",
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
    context: JsonObject
    """`trace_id` and `sampled`, and where there is one `tracestate` and `sink`."""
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

    def close(self, step: Step, *, truncated: bool = False, error: object = None, **ours: Any) -> None:
        self.end, self.end_seq = max(step.at, self.start), step.seq
        self.note({"error.type": None if error is None else str(error), **_ours(truncated=truncated, **ours)})


def _present(attributes: JsonObject) -> JsonObject:
    return {name: value for name, value in attributes.items() if value is not None}


def _ours(**attributes: Any) -> JsonObject:
    return {f"mcp_durable.{name}": value for name, value in attributes.items()}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _answer_error(step: Step) -> object:
    if step.kind == Kind.ERRORED:
        return step.data.get("code", "_OTHER")
    return "tool_error" if step.kind == Kind.ANSWERED and step.data.get("is_error") else None


def _call_error(step: Step) -> object:
    """A cancel that someone asked for is no error."""
    call = step.call
    if call.phase is Phase.CANCELLED:
        return "timeout" if (call.cancel or {}).get("by") in ("deadline", "expiry") else None
    if step.kind in _ANSWERS:
        return _answer_error(step)
    errors = {Phase.UNKNOWN: "unknown_outcome", Phase.DENIED: "denied", Phase.FAILED: step.data.get("code", "failed")}
    return errors.get(call.phase)


def _tool_as_listed(steps: Sequence[Step]) -> str:
    first = next((step.data for step in steps[:2] if step.kind == Kind.JOINED), {})
    name = first.get("name")
    return name if isinstance(name, str) and name != "durable_start" else steps[0].call.tool


class _Tree:
    def __init__(self, steps: Sequence[Step], envelopes: Chain) -> None:
        call, tool = steps[0].call, _tool_as_listed(steps)
        trace = call.trace
        name = "compensate" if call.compensates else f"execute_tool {tool}"
        self._identity = {"gen_ai.tool.call.id": call.id, "mcp_durable.server": call.server}
        self._main = Span(name, "INTERNAL", trace, trace["span_id"], trace.get("parent_span_id"), call.created_at)
        self._main.note({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, **self._identity})
        self._main.note(
            _ours(
                parent_ref=story.parent_ref(call, envelopes),
                envelope_id=call.envelope_id,
                effect_class=str(call.effect_class),
                replay_ref=call.id,
            )
        )
        self._link = (trace["trace_id"], trace["span_id"])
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

    def _child(self, name: str, step: Step, start: float | None = None) -> Span:
        span_id = jsontext.digest([step.call.id, step.call.version, name])[:16]
        span = Span(name, "INTERNAL", self._main.context, span_id, self._main.span_id, start or step.at)
        span.note(_ours(call_id=step.call.id))
        self.spans.append(span)
        return span

    def _request(self, step: Step) -> None:
        data = step.data
        if step.kind == Kind.JOINED and all(each.span_id != data["span_id"] for each in self._requests.values()):
            self._requests[data["span_id"]] = self._server_span(step)
        elif step.kind in (Kind.RESPONDED, Kind.LEFT) and (span := self._requests.pop(data.get("span_id", ""), None)):
            outcome = "left" if step.kind == Kind.LEFT else "handed_off" if data.get("handed_off") else "answered"
            span.note({"rpc.response.status_code": _text(data.get("error_code"))})
            error = None if outcome == "handed_off" else data.get("error_type")
            span.close(step, truncated=bool(data.get("truncated")), error=error, request_outcome=outcome)

    def _server_span(self, step: Step) -> Span:
        data = step.data
        method, tool = data.get("method", "tools/call"), data.get("name")
        name = f"{method} {tool}" if tool else method
        span = Span(name, "SERVER", data, data["span_id"], data.get("parent_span_id"), data.get("started_at", step.at))
        span.note(
            {
                "mcp.method.name": method,
                "gen_ai.operation.name": "execute_tool" if method == "tools/call" else None,
                "gen_ai.tool.name": tool,
                "jsonrpc.request.id": _text(data.get("request_id")),
                "mcp.session.id": data.get("connection"),
                "mcp.protocol.version": data.get("revision"),
                "network.transport": data.get("transport"),
                "network.protocol.name": "http" if data.get("transport") == "tcp" else None,
                **_ours(call_id=step.call.id, client=data.get("client"), how=data.get("how")),
            }
        )
        if link := data.get("link"):
            span.links.append((link["trace_id"], link["span_id"]))
        if data.get("how") != "new":
            span.links.append(self._link)
        self.spans.append(span)
        return span

    def _attempts(self, step: Step) -> None:
        kind, data, call = step.kind, step.data, step.call
        starts_job = kind == Kind.PARKED and "job" in data
        if self._attempt and (kind in _END_AN_ATTEMPT or starts_job):
            seen = starts_job or kind in (*_ANSWERS, Kind.ASKED, Kind.UNSENT)
            seen = seen or (kind == Kind.ACKNOWLEDGED and data["ack"] != "unconfirmed")
            error = _answer_error(step) or _ATTEMPT_ERRORS.get(Kind(kind))
            self._attempt.note({"rpc.response.status_code": _text(data.get("code")) if kind == Kind.ERRORED else None})
            self._attempt.close(step, truncated=not seen, error=error)
            self._attempt = None
        if kind in (Kind.SENT, Kind.RESENT):
            self._attempt = self._client_span(step, call)

    def _client_span(self, step: Step, call: Call) -> Span:
        span = Span(f"tools/call {call.tool}", "CLIENT", call.trace, step.data["span_id"], self._main.span_id, step.at)
        piped = call.checkpoint.get("transport") == "stdio"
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

    def _waits(self, step: Step) -> None:
        call = step.call
        if self._approval and step.hold_ended:
            self._approval.close(step, outcome=step.hold_outcome, approval_ref=story.approval_ref(call))
            self._approval = None
        if step.hold_began and call.pause_reason is PauseReason.APPROVAL:
            self._approval = self._child("approval", step)
        if self._job and (story.over(call) or not call.job):
            truncated = step.truncated or step.kind == Kind.INTERRUPTED
            self._job.close(step, truncated=truncated, error=_call_error(step), outcome=str(call.state))
            self._job = None
        if step.kind == Kind.PARKED and "job" in step.data:
            self._job = self._child("job", step)
        if self._main.end is None and len(self._main.moments) < _MOST_MOMENTS:
            if step.hold_began:
                self._main.moments.append(("held", step.at, _ours(pause_reason=str(call.pause_reason))))
            elif step.kind in _MOMENTS:
                self._main.moments.append((str(step.kind), step.at, {}))

    def _outcome(self, step: Step) -> None:
        call, ended = step.call, self._main.end is not None
        if step.kind == Kind.PROBED and "started_at" in step.data:
            self._child("reconcile", step, step.data["started_at"]).close(step, effect=str(call.effect))
        if not step.concludes or step.kind == Kind.COMPENSATED:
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
        settlement = self._child("reconcile", step, step.data.get("started_at"))
        settlement.links.append(self._link)
        by = "probe" if step.data.get("automatic") else "verdict" if step.kind in VERDICTS else "upstream"
        settlement.close(step, settled_by=by, **outcome)


def spans_from(steps: Sequence[Step], envelopes: Chain) -> list[Span]:
    """The call's own span first."""
    return _Tree(steps, envelopes).spans
