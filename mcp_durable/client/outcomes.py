"""How a call can turn out: a result, or one of these errors."""

from dataclasses import dataclass
from typing import Any

from mcp_durable.core import meta
from mcp_durable.core.jsontext import JsonObject, object_at


@dataclass(frozen=True)
class Result:
    raw: JsonObject
    """The tool's result as it came, checked against no schema."""
    call_id: str | None
    """`None` only for a read that went ahead while the journal could not be written."""
    replayed: bool = False
    """An earlier request began this call: one with the same key, or one of the same run."""

    @property
    def structured(self) -> Any:
        """Its `structuredContent`, or `None`."""
        return self.raw.get("structuredContent")

    @property
    def text(self) -> str:
        """Its text blocks, one to a line."""
        content = self.raw.get("content")
        texts = (object_at(block).get("text") for block in (content if isinstance(content, list) else []))
        return "\n".join(text for text in texts if isinstance(text, str))


class CallError(Exception):
    """The base of them all. It is raised itself for a request that the proxy refuses, such as for an unknown id."""

    call_id: str | None = None
    """The call in the journal, where there is one and it is known."""
    key: str | None = None
    """The idempotency key, from `call` and `start`."""


class ToolError(CallError):
    """The tool ran and reported an error."""

    result: Result


class UpstreamError(CallError):
    """The upstream answered with a JSON-RPC error."""

    code: int | None
    data: Any


class OutcomeUnknown(CallError):
    """The call was sent and its answer was lost. Find out what happened, then `resolve` it."""


class Denied(CallError):
    """An approver, a rule, a scope or a budget refused the call. Nothing was sent."""

    retry_after: float | None
    """The seconds after which a limit may have room. `None` where waiting does not help."""


class Cancelled(CallError):
    """The call was cancelled."""

    effect: str
    """`none`, or what is known of a write that had been sent: `unknown`, `applied`, `failed` or `compensated`."""


class NotSent(CallError):
    """The call had no effect: it was never sent, it was a read, or it was settled as not applied."""


class KeyConflict(CallError):
    """The key belongs to the call `call_id`, which has another tool or other arguments. Nothing was sent."""


class StillRunning(CallError, TimeoutError):
    """The timeout passed. The call was not cancelled: `wait` for it, or call again with the same key."""


class Unavailable(CallError):
    """The proxy cannot say how the call stands. It may have been sent: call again later with the same key."""


def failure(kind: type[CallError], message: str, call_id: str | None = None, **fields: Any) -> CallError:
    """Fields are set after construction, so that errors survive pickling on their way out of a process pool."""
    error = kind(message)
    vars(error).update(call_id=call_id, **fields)
    return error


def stamp_of(result: JsonObject) -> JsonObject:
    return object_at(result, "_meta", meta.CALL)


def conclude(raw: JsonObject, stamp: JsonObject, *, replayed: bool) -> Result:
    """The result of a call that has ended, or its error. The proxy's stamp decides, never the text."""
    result, state, effect = Result(raw, stamp["id"], replayed), stamp["state"], stamp["effect"]
    if state == "denied":
        raise failure(Denied, result.text, result.call_id, retry_after=stamp.get("retry_after"))
    if state == "cancelled":
        raise failure(Cancelled, result.text, result.call_id, effect=effect)
    if effect == "unknown":
        raise failure(OutcomeUnknown, result.text, result.call_id)
    if state == "failed" and effect == "none":
        raise failure(NotSent, result.text, result.call_id)
    if raw.get("isError") is True and effect not in ("applied", "compensated"):
        raise failure(ToolError, result.text or "The tool reported an error.", result.call_id, result=result)
    return result
