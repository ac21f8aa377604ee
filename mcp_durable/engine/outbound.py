"""What goes to an upstream for a call."""

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import meta, paths
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Step
from mcp_durable.core.tracing import TraceContext
from mcp_durable.engine import delegation
from mcp_durable.engine.checkpoint import Permission
from mcp_durable.engine.directory import Viewpoint
from mcp_durable.engine.runtime import Runtime
from mcp_durable.upstream.contract import ClientProfile, NotTaken
from mcp_durable.upstream.server import Upstream

STEP_TIMEOUT = 60.0


def client_of(call: Call) -> ClientProfile:
    client = call.checkpoint["client"]
    return ClientProfile(client["revision"], client["capabilities"], client["name"])


def viewpoint_of(call: Call) -> Viewpoint:
    return Viewpoint(call.principal, call.checkpoint["isolation"], client_of(call))


def entry_of(runtime: Runtime, call: Call) -> ServerEntry:
    if (entry := runtime.entry_for(call)) is None:
        raise NotTaken(f"the server {call.server} is no longer in the catalog")
    return entry


def same_upstream(runtime: Runtime, call: Call) -> Upstream:
    """For asking about work that is already sent: another server's word on it would mean nothing."""
    entry = entry_of(runtime, call)
    if entry.format_2_digest(runtime.journal.key) != call.checkpoint["entry"]:
        raise NotTaken(f"the entry of {call.server} changed after the call was accepted", code="entry_changed")
    return runtime.directory.upstream(entry, viewpoint_of(call))


def arguments_sent(call: Call, request: JsonObject) -> JsonObject:
    arguments: JsonObject = request.get("arguments") or {}
    name = call.checkpoint["rule"].get("idempotency_arg")
    return {**arguments, name: call.id} if name and arguments.get(name) in (None, "") else arguments


def facts_of(call: Call, request: JsonObject) -> JsonObject:
    """What a rule's paths can read."""
    facts = {"arguments": arguments_sent(call, request), "call_id": call.id}
    return {**facts, "job": call.job["ref"]} if call.job else facts


def _traced(call: Call, span_id: str) -> JsonObject:
    trace = call.trace
    context = {"traceparent": TraceContext(trace["trace_id"], span_id, trace["sampled"]).traceparent}
    return {**context, "tracestate": trace["tracestate"]} if "tracestate" in trace else context


def call_params(call: Call, permission: Permission, relayed: JsonObject) -> JsonObject:
    """`relayed` is what an outer proxy sent for the upstream; our own `delegate` rule outranks it."""
    request = permission.request
    ours = {meta.CALL_ID: call.id, meta.DELEGATION: delegation.described(permission.envelope, call)}
    if permission.token:
        ours[meta.ENVELOPE] = permission.token
    else:
        ours |= relayed
    params = {"name": call.tool, **request}
    params["_meta"] = {**object_at(request, "_meta"), **ours, **_traced(call, permission.span_id)}
    if "idempotency_arg" in call.checkpoint["rule"]:
        params["arguments"] = arguments_sent(call, request)
    return params


async def run_step(runtime: Runtime, call: Call, step: Step, facts: JsonObject) -> JsonObject:
    """A probe, a poll or a job's cancel. Returns its result; raises `DurableError` when there is none."""
    params = {
        "name": step.tool,
        "arguments": paths.fill(step.arguments, facts),
        "_meta": _traced(call, call.trace["span_id"]),
    }
    upstream, viewpoint = same_upstream(runtime, call), viewpoint_of(call)
    shelf = await runtime.directory.fresh_shelf(upstream.entry, viewpoint)
    schema = object_at((shelf.definitions or {}).get(step.tool, [None])[0], "inputSchema")
    answer = await upstream.ask(
        "tools/call", params, client=viewpoint.client, timeout=STEP_TIMEOUT, input_schema=schema
    )
    result = object_at(answer, "result")
    if "error" in answer or result.get("resultType", "complete") != "complete":
        raise DurableError(f"{step.tool} answered with an error ({object_at(answer, 'error').get('code')})")
    return result
