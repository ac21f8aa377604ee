"""Tool results that stand for a call.

An upstream's result keeps all of its own fields, and gains the call's stamp in `_meta`. Adding a note is left to
`notes`.
"""

from mcp_durable.core import jsontext, limits, meta, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.notices import Means
from mcp_durable.engine.engine import Tool


def text(words: str) -> JsonObject:
    return {"type": "text", "text": words}


def stamped(result: JsonObject, call: Call, *, replayed: bool = False) -> JsonObject:
    stamp = {"id": call.id, "state": call.state, "effect": call.effect, "replayed": replayed}
    if call.pause_reason:
        stamp["pause_reason"] = call.pause_reason
    if call.retry_at:
        stamp["retry_after"] = limits.seconds_until(call.retry_at, call.updated_at)
    if call.settling:
        stamp["settling"] = True
    return {**result, "_meta": {**object_at(result, "_meta"), meta.CALL: stamp}}


def notice(words: str, call: Call | None = None, *, is_error: bool = True, replayed: bool = False) -> JsonObject:
    result = {"content": [text(words)], "isError": is_error}
    return {"result": stamped(result, call, replayed=replayed) if call else result}


def structured(value: JsonObject) -> JsonObject:
    return {"result": {"content": [text(jsontext.dumps(value))], "structuredContent": value}}


def passed_on(call: Call, answer: JsonObject, tool: Tool | None, *, replayed: bool = False) -> JsonObject:
    """The upstream's own answer, for a client that was listed this tool."""
    if not isinstance(result := answer.get("result"), dict):
        return answer
    result = tool.sanitized.adapt_result(result) if tool and not call.job else result
    return {"result": stamped(result, call, replayed=replayed)}


def blocks(result: JsonObject) -> list[JsonObject]:
    return content if isinstance(content := result.get("content"), list) else []


def as_blocks(answer: JsonObject) -> list[JsonObject]:
    """An answer as content that can follow words of ours."""
    if "error" in answer:
        return [text(jsontext.dumps(answer))]
    result = object_at(answer, "result")
    return blocks(result) or [text(jsontext.dumps(result.get("structuredContent")))]


def as_text(answer: JsonObject) -> str:
    """What an answer says, for a place that takes nothing but text."""
    if isinstance(message := object_at(answer, "error").get("message"), str):
        return message
    texts = (object_at(block).get("text") for block in as_blocks(answer))
    return "\n".join(each for each in texts if isinstance(each, str))


def already_done(twin: Call, answer: JsonObject | None, means: Means) -> JsonObject:
    """It has no `structuredContent`, which some clients would show in place of the words."""
    words = text(notices.already_done(twin, means, with_answer=answer is not None))
    return {"result": stamped({"content": [words, *(as_blocks(answer) if answer else [])], "isError": True}, twin)}
