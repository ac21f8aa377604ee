"""Tool results that stand for a call.

An upstream's result keeps all of its own fields. It gains the call's stamp in `_meta`, and at most one last text block.
"""

from mcp_durable.core import jsontext, meta, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import Effect
from mcp_durable.engine.engine import Tool


def text(words: str) -> JsonObject:
    return {"type": "text", "text": words}


def stamped(result: JsonObject, call: Call, *, replayed: bool = False) -> JsonObject:
    stamp = {"id": call.id, "state": call.state, "effect": call.effect, "replayed": replayed}
    if call.pause_reason:
        stamp["pause_reason"] = call.pause_reason
    return {**result, "_meta": {**object_at(result, "_meta"), meta.CALL: stamp}}


def notice(words: str, call: Call | None = None, *, is_error: bool = True, replayed: bool = False) -> JsonObject:
    result = {"content": [text(words)], "isError": is_error}
    return {"result": stamped(result, call, replayed=replayed) if call else result}


def structured(value: JsonObject) -> JsonObject:
    return {"result": {"content": [text(jsontext.dumps(value))], "structuredContent": value}}


def _blocks(result: JsonObject) -> list[JsonObject]:
    return content if isinstance(content := result.get("content"), list) else []


def outcome(
    call: Call,
    answer: JsonObject | None,
    tool: Tool | None,
    *,
    can_resolve: bool,
    replayed: bool = False,
    notes: list[str],
) -> JsonObject:
    """For a call that has ended: the upstream's own answer, or what there is to say instead."""
    if answer is None:
        # A client insists on structured content from a tool that promised it, unless the result is an error.
        succeeded = call.effect is Effect.APPLIED and not (tool and "outputSchema" in tool.definition)
        words = " ".join([notices.ended(call, can_resolve=can_resolve), *notes])
        return notice(words, call, is_error=not succeeded, replayed=replayed)
    if not isinstance(result := answer.get("result"), dict):
        return answer
    result = tool.sanitized.adapt_result(result) if tool and not call.job else result
    if notes:
        result = {**result, "content": [*_blocks(result), text(" ".join(notes))]}
    return {"result": stamped(result, call, replayed=replayed)}


def as_blocks(answer: JsonObject) -> list[JsonObject]:
    """An answer as content that can follow words of ours."""
    if "error" in answer:
        return [text(jsontext.dumps(answer))]
    result = object_at(answer, "result")
    return _blocks(result) or [text(jsontext.dumps(result.get("structuredContent")))]


def told(twin: Call, answer: JsonObject | None) -> JsonObject:
    words = text(notices.told(twin, with_answer=answer is not None))
    return {"result": stamped({"content": [words, *(as_blocks(answer) if answer else [])], "isError": True}, twin)}
