"""From a client's request to the draft of a call.

It keeps from the upstream what the request asks of the proxy, and takes the digests that later decide what is a retry.
It reads nothing from the journal.
"""

import time

from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext, meta, runs, tracing, twins
from mcp_durable.core.calls import Call, Checkpoint, ClientInfo
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.gate import ToolState
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.slices import Steps
from mcp_durable.core.targets import Target
from mcp_durable.core.tracing import TraceContext
from mcp_durable.engine import ids
from mcp_durable.engine.options import CallOptions, key_from
from mcp_durable.engine.run.waiters import Waiter
from mcp_durable.engine.steps.authorize import Draft
from mcp_durable.engine.workspace import Workspace
from mcp_durable.tools.tool import Tool
from mcp_durable.wire import revisions
from mcp_durable.wire.large import writing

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
    request = _request_of(workspace, tool, params, waiter)
    arguments_digest = jsontext.digest(request.get("arguments") or {}, secret)
    call, state = _new_call(workspace, tool, request, arguments_digest, options, waiter, secret)
    return Draft(call, request, state)


def draft_in_steps(
    workspace: Workspace, tool: Tool, params: JsonObject, options: CallOptions, waiter: Waiter, secret: bytes
) -> Steps[Draft]:
    """Like `draft`, for a large request."""
    request = _request_of(workspace, tool, params, waiter)
    arguments_digest = yield from writing.digest(request.get("arguments") or {}, secret)
    body = yield from writing.encode(request)
    body_digest = yield from writing.bytes_digest(body, secret)
    call, state = _new_call(workspace, tool, request, arguments_digest, options, waiter, secret)
    return Draft(call, request, state, body=body, body_digest=body_digest)


def _request_of(workspace: Workspace, tool: Tool, params: JsonObject, waiter: Waiter) -> JsonObject:
    request = _request(tool, params)
    return _as_client_sent_it(request, params, waiter.joining) if workspace.catalog.wrapping else request


def _new_call(
    workspace: Workspace,
    tool: Tool,
    request: JsonObject,
    arguments_digest: str,
    options: CallOptions,
    waiter: Waiter,
    secret: bytes,
) -> tuple[Call, ToolState]:
    envelope, entry, span = waiter.caller.envelope, tool.entry, waiter.joining
    target = workspace.targets[entry.name]
    if (roots := tool.upstream.roots.given) is not None:
        target = replace(target, roots=roots)
    call = Call(
        id=ids.new_id("c"),
        principal=envelope.principal,
        envelope_path=runs.path_under(envelope, options.run),
        server=entry.name,
        upstream=entry.identity,
        tool=tool.name,
        effect_class=tool.effect_class,
        twin=twins.twin_digest(envelope.principal, entry.name, tool.name, arguments_digest, secret),
        arguments_digest=arguments_digest,
        checkpoint=_checkpoint(workspace, tool, target.digest, options, waiter, secret),
        trace=TraceContext(span.trace_id, ids.span_id(), span.sampled, span.tracestate, span.span_id, span.sink),
        created_at=time.time(),
        credential=target.credential,
        not_before=options.not_before,
        cost=tool.rule.cost,
        tool_call_id=options.tool_call_id,
        run=options.run or envelope.run,
        roles=envelope.roles,
    )
    if path := tool.key_from:
        give_key_from(call, path, request.get("arguments") or {}, target, secret)
    elif options.key:
        _give_key(call, options.key, twins.key_digest(envelope.id, options.key, secret), target, secret)
    ready = tool.fresh and tool.upstream.up
    roles = workspace.settings.roles
    return call, ToolState(tool.rule, target, tool.digest, tool.effect_class, starting=not ready, roles=roles)


def give_key_from(call: Call, path: str, arguments: JsonObject, target: Target, secret: bytes) -> None:
    """For its own tool alone, so that a refund can have the reference of its charge. Raises `BadRequest`."""
    text, caller = key_from(path, arguments), ids_in(call.caller_path)[-1]
    _give_key(call, text, twins.key_digest(caller, [call.server, call.tool, text], secret), target, secret)


def webhook_marks(settings: Settings, secret: bytes) -> list[str]:
    return [jsontext.digest(each.url, secret) for each in settings.webhooks]


def _give_key(call: Call, text: str, digest: str, target: Target, secret: bytes) -> None:
    call.key, call.key_target = digest, target.in_repository
    call.written_key = twins.unreadable_key(text, secret) if call.rule.record == "digests" else text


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
        hints=tool.hints,
        webhooks=webhook_marks(catalog.settings, secret),
        notifiers=[each.mark for each in workspace.notifiers],
        notify_arguments=catalog.settings.notify_arguments,
    )
    if tool.checkpoint is None or tool.checkpoint != checkpoint:
        tool.checkpoint = checkpoint
    return tool.checkpoint
