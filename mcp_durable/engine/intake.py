"""From a client's request to the draft of a call, and to the request's own span.

It separates what the request asks of the proxy from what is meant for the upstream, and takes the digests that later
decide what is a retry. It reads nothing from the journal.
"""

import time

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import jsontext, meta, tracing, twins
from mcp_durable.core.calls import Call, Checkpoint, ClientInfo
from mcp_durable.core.errors import DurableError
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.gate import ToolState
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.tracing import TraceContext
from mcp_durable.core.units import parse_moment
from mcp_durable.engine import ids
from mcp_durable.engine.run.waiters import Waiter
from mcp_durable.engine.steps.authorize import Draft
from mcp_durable.engine.workspace import Workspace
from mcp_durable.tools.tool import Tool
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


class CallOptions(Struct):
    """What a request asks of the proxy itself."""

    key: str | None = None
    background: bool = False
    not_before: float | None = None
    task: bool = False

    @classmethod
    def of(cls, params: JsonObject) -> "CallOptions":
        if "_meta" not in params and "idempotencyKey" not in params:
            return cls()
        given = object_at(params, "_meta")
        keys = (given.get(meta.IDEMPOTENCY_KEY), params.get("idempotencyKey"), given.get(meta.UNOFFICIAL_KEY))
        key = next((each for each in keys if each is not None), None)
        if key is not None and not (isinstance(key, str) and key):
            raise BadRequest("The idempotency key must be a string that is not empty.")
        if key and len(key) > MOST_KEY:
            raise BadRequest(f"The idempotency key is {len(key)} characters; the limit is {MOST_KEY}.")
        if not isinstance(given.get(meta.BACKGROUND), bool | None):
            raise BadRequest(f"{meta.BACKGROUND} must be true or false.")
        options = cls(key, background=bool(given.get(meta.BACKGROUND)))
        if given.get(meta.NOT_BEFORE) is not None:
            try:
                options.not_before = parse_moment(given[meta.NOT_BEFORE])
            except ValueError as error:
                raise BadRequest(f"{meta.NOT_BEFORE}: {error}.") from None
        return options

    @property
    def later(self) -> bool:
        return self.background or self.not_before is not None


def forwarded_meta(given: JsonObject) -> JsonObject:
    """Without what is meant for this proxy alone, tokens above all."""
    return {
        name: value
        for name, value in given.items()
        if name not in _META_NOT_FORWARDED and not name.startswith(meta.PREFIX)
    }


def draft(
    workspace: Workspace, tool: Tool, params: JsonObject, options: CallOptions, waiter: Waiter, secret: bytes
) -> Draft:
    envelope, entry, span = waiter.caller.envelope, tool.entry, waiter.joining
    request, target = _request(tool, params), workspace.targets[entry.name]
    if workspace.catalog.wrapping:
        request = _as_client_sent_it(request, params, span)
    if (roots := tool.upstream.roots.given) is not None:
        target = replace(target, roots=roots)
    arguments_digest = jsontext.digest(request.get("arguments") or {}, secret)
    call = Call(
        id=ids.new_id("c"),
        principal=envelope.principal,
        envelope_path=envelope.path,
        server=entry.name,
        upstream=entry.identity,
        tool=tool.name,
        effect_class=tool.effect_class,
        twin=twins.twin_digest(envelope.principal, entry.name, tool.name, arguments_digest, secret),
        arguments_digest=arguments_digest,
        checkpoint=_checkpoint(workspace, tool, target.digest, options, waiter, secret),
        trace=TraceContext(span.trace_id, ids.span_id(), span.sampled, span.tracestate, span.span_id, span.sink),
        created_at=time.time(),
        key=options.key and twins.key_digest(envelope.id, options.key, secret),
        key_target=options.key and target.in_repository,
        credential=target.credential,
        not_before=options.not_before,
        cost=tool.rule.cost,
    )
    ready = tool.fresh and tool.upstream.up
    return Draft(call, request, ToolState(tool.rule, target, tool.digest, tool.effect_class, starting=not ready))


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


def _as_client_sent_it(request: JsonObject, params: JsonObject, span: RequestJoined) -> JsonObject:
    """A wrapped call's request has a `_meta`, even an empty one, just where its client sent one of its own.

    A span of ours that is not exported would leave a hole in the trace, so the client's own context goes on instead.
    """
    given = object_at(params, "_meta")
    context: JsonObject = {}
    if span.sink is None and "traceparent" in given:
        context = {name: given[name] for name in ("traceparent", "tracestate") if name in given}
    elif span.sink is None and span.parent_span_id:  # from a header, or from the call that delegated
        context = TraceContext(span.trace_id, span.parent_span_id, span.sampled, span.tracestate).as_meta()
    only_its_era = bool(given) and given.keys() <= revisions.MODERN_REQUEST_META
    if context or (params.get("_meta") is not None and not only_its_era):
        return {**request, "_meta": object_at(request, "_meta") | context}
    return request


def _checkpoint(
    workspace: Workspace, tool: Tool, target: str, options: CallOptions, waiter: Waiter, secret: bytes
) -> Checkpoint:
    catalog, client = workspace.directory.catalog, waiter.client
    checkpoint = Checkpoint(
        tool=tool.digest,
        entry=target,
        written_rule=tool.written_rule,
        transport=tool.entry.transport,
        credentials=list(tool.entry.credential_origin),
        catalog=workspace.record.catalog,
        cwd=workspace.record.cwd,
        trust="command_line" if catalog.wrapping else catalog.trust,
        client=ClientInfo(
            client.revision,
            client.capabilities,
            client.name,
            detached=options.later or options.task,
            introduction=client.lasting_introduction,
            connection=client.connection,
            roots=tool.upstream.roots.given,
        ),
        isolation=waiter.caller.envelope.isolation,
        epoch=0,  # until it is accepted
        webhooks=[jsontext.digest(each.url, secret) for each in catalog.settings.webhooks],
    )
    if tool.checkpoint is None or tool.checkpoint != checkpoint:
        tool.checkpoint = checkpoint
    return tool.checkpoint
