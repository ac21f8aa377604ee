"""From a client's request to the draft of a call, and to the request's own span."""

import time

from msgspec import Struct

from mcp_durable.core import jsontext, meta, tracing
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.tracing import TraceContext
from mcp_durable.core.units import parse_moment
from mcp_durable.engine import ids
from mcp_durable.engine.admission import Draft
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.live import Ticket
from mcp_durable.engine.runtime import Runtime
from mcp_durable.engine.shelf import Tool
from mcp_durable.evidence.service import Evidence
from mcp_durable.wire import revisions

MOST_KEY = 255

_NOT_FORWARDED = frozenset({"name", "task", "idempotencyKey", "_meta"})
_META_NOT_FORWARDED = frozenset(
    {
        meta.UNOFFICIAL_KEY,
        "traceparent",
        "tracestate",
        revisions.VERSION,
        revisions.CLIENT_INFO,
        revisions.CLIENT_CAPABILITIES,
    }
)


class BadRequest(DurableError):
    code = "bad_request"


class Wishes(Struct):
    """What a request asks of the proxy itself."""

    key: str | None = None
    background: bool = False
    not_before: float | None = None
    task: bool = False

    @classmethod
    def of(cls, params: JsonObject) -> "Wishes":
        if "_meta" not in params and "idempotencyKey" not in params:
            return cls()
        given = object_at(params, "_meta")
        keys = (given.get(meta.IDEMPOTENCY_KEY), params.get("idempotencyKey"), given.get(meta.UNOFFICIAL_KEY))
        key, background = next((each for each in keys if each is not None), None), given.get(meta.BACKGROUND, False)
        if key is not None and not (isinstance(key, str) and key):
            raise BadRequest("The idempotency key must be a string that is not empty.")
        if key and len(key) > MOST_KEY:
            raise BadRequest(f"The idempotency key is {len(key)} characters; the limit is {MOST_KEY}.")
        if not isinstance(background, bool | None):
            raise BadRequest(f"{meta.BACKGROUND} must be true or false.")
        try:
            not_before = None if given.get(meta.NOT_BEFORE) is None else parse_moment(given[meta.NOT_BEFORE])
        except ValueError as error:
            raise BadRequest(f"{meta.NOT_BEFORE}: {error}.") from None
        return cls(key, bool(background), not_before)


def forwarded_meta(given: JsonObject) -> JsonObject:
    """Without what is meant for this proxy alone, tokens above all."""
    return {
        name: value
        for name, value in given.items()
        if name not in _META_NOT_FORWARDED and not name.startswith(meta.PREFIX)
    }


def request_span(evidence: Evidence, caller: Caller, sent: TraceContext | None, *, link: bool) -> JsonObject:
    """A delegate's requests belong under the call that delegated, whatever context they bring."""
    parent, above = None if link else sent, caller.envelope.trace
    if above and (sent is None or sent.trace_id != above["trace_id"]):
        parent = TraceContext(above["trace_id"], above["span_id"], above["sampled"], above.get("tracestate"))
    elif above:
        parent = sent
    trace_id = parent.trace_id if parent else ids.trace_id()
    sampled = evidence.sampler.sampled(trace_id, parent)
    span = {"span_id": ids.span_id(), "trace_id": trace_id, "sampled": sampled, "started_at": time.time()}
    if parent:
        span |= {"parent_span_id": parent.span_id, "tracestate": parent.tracestate}
    if sent and sent is not parent:
        span["link"] = {"trace_id": sent.trace_id, "span_id": sent.span_id}
    if evidence.sink:
        span["sink"] = evidence.sink
    return span


def _request(tool: Tool, params: JsonObject) -> JsonObject:
    """What is stored of the params, and sent."""
    request = {name: value for name, value in params.items() if name not in _NOT_FORWARDED}
    if request.get("arguments"):
        request["arguments"] = tool.sanitized.restore(request["arguments"])
    if "_meta" in params and (given := forwarded_meta(object_at(params, "_meta"))):
        if "baggage" in given and not tracing.header_text(given["baggage"]):
            del given["baggage"]
        request["_meta"] = given
    return request


def draft(runtime: Runtime, tool: Tool, params: JsonObject, wishes: Wishes, ticket: Ticket) -> Draft:
    secret, catalog, envelope = runtime.journal.key, runtime.directory.catalog, ticket.caller.envelope
    upstream, profile, span = tool.shelf.upstream, ticket.client, ticket.span
    entry, request = upstream.entry, _request(tool, params)
    arguments_digest = jsontext.digest(request.get("arguments") or {}, secret)
    client: JsonObject = {"revision": profile.revision, "capabilities": profile.capabilities, "name": profile.name}
    detached = wishes.background or wishes.not_before is not None
    if detached or wishes.task:
        client["detached"] = True
    checkpoint = {**tool.checkpoint, **catalog.whereabouts, "client": client, "isolation": envelope.isolation}
    if catalog.settings.webhooks:
        checkpoint["webhooks"] = [jsontext.digest(each.url, secret) for each in catalog.settings.webhooks]
    trace = {
        "trace_id": span["trace_id"],
        "sampled": span["sampled"],
        "span_id": ids.span_id(),
        "parent_span_id": span["span_id"],
    }
    for name in ("tracestate", "sink"):
        if span.get(name) is not None:
            trace[name] = span[name]
    call = Call(
        id=ids.new_id("c"),
        principal=envelope.principal,
        envelope_path=envelope.path,
        server=entry.name,
        upstream=entry.identity,
        tool=tool.name,
        effect_class=tool.effect_class,
        twin=jsontext.digest([envelope.principal, entry.identity, tool.name, arguments_digest], secret),
        arguments_digest=arguments_digest,
        checkpoint=checkpoint,
        trace=trace,
        created_at=0,
        key=wishes.key and jsontext.digest([envelope.id, wishes.key], secret),
        not_before=wishes.not_before,
        cost=tool.rule.cost,
    )
    return Draft(call, request, tool.rule, detached, upstream_up=tool.shelf.fresh and upstream.up)
