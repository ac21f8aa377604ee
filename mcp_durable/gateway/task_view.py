"""A call as a task, in either protocol."""

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import notices
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.core.units import iso

_POLL_MS = 500
_SLOW_POLL_MS = 2000


def status(call: Call, *, modern: bool) -> str:
    """A terminal status never changes, so it goes by how the call first ended, whatever was learnt later.

    An `isError` result is `completed` in the extension, and `failed` in 2025.
    """
    troubled = "completed" if modern else "failed"
    if call.reported_unknown:
        return troubled
    if call.phase is Phase.CANCELLED:
        return "cancelled"
    if call.open or call.settling:
        return "input_required" if call.pause_reason is PauseReason.INPUT else "working"
    if call.verdict:
        return "completed" if call.verdict.outcome is Kind.APPLIED else troubled
    if call.answered and call.phase is Phase.FAILED:
        return "failed"
    return "completed" if call.answered and not call.is_error else troubled


def describe(call: Call, settings: Settings, *, modern: bool) -> JsonObject:
    kept = settings.retention.reads if call.is_read else settings.retention.writes
    ttl = int((max(call.updated_at, call.expires_at or 0) - call.created_at + kept) * 1000)
    interval = _SLOW_POLL_MS if call.pause_reason in (PauseReason.APPROVAL, PauseReason.TIMER) else _POLL_MS
    task = {
        "taskId": call.id,
        "status": status(call, modern=modern),
        "createdAt": iso(call.created_at),
        "lastUpdatedAt": iso(call.updated_at),
        **({"ttlMs": ttl, "pollIntervalMs": interval} if modern else {"ttl": ttl, "pollInterval": interval}),
    }
    if call.pause_reason or call.settling:
        task["statusMessage"] = notices.standing(call)
    elif call.reason:
        task["statusMessage"] = f"The call is {call.state}: {call.reason}"
    return task
