"""What a search reads of a call, and what it looks for there.

A search is for plain text, in any case: no character has a meaning of its own. It reads only what `show` prints, so
what was blanked or dropped cannot be found. Both sides are folded the same way, and a match is then a substring.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at

_END = "\0"
"""After each field, so that no match spans two."""
_TOOL = "\1"
"""Before each name that a client may have for the tool."""

_AS_A_CLIENT_SHOWS_IT = re.compile(r"mcp[_-][\w.-]{1,200}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
# Every result has these, or else they are base64. A search for "error" must not find each `"isError": false`.
_PROTOCOL_FIELDS = ("type", "isError", "resultType", "mimeType", "annotations", "data", "blob")


def _folded(fields: Iterable[str]) -> bytes:
    text = _END.join(fields).casefold()
    if not text.isascii():  # macOS writes é as two characters
        text = unicodedata.normalize("NFC", text)
    return text.encode("utf-8", "surrogatepass")


def _words(value: Any) -> Iterator[str]:
    """The keys and values of some JSON, in order, without its punctuation and its escapes."""
    ahead = [value]
    while ahead:
        value = ahead.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            for key, item in reversed(value.items()):
                ahead += item, key
        elif isinstance(value, list):
            ahead += reversed(value)
        else:
            yield jsontext.dumps(value)


def _said(answer: JsonObject) -> Iterator[Any]:
    """What the server itself put in its answer."""
    yield from object_at(answer, "error").values()
    ahead = [answer.get("result", "")]
    while ahead:
        part = ahead.pop()
        if not isinstance(part, dict):
            yield part
            continue
        for name, value in part.items():
            if name == "content" and isinstance(value, list):
                ahead += value
            elif name == "resource":
                ahead.append(value)
            elif name not in _PROTOCOL_FIELDS:
                yield value


def _tool_names(call: Call, listed: Iterable[str]) -> set[str]:
    """A client puts its own name for the server before a tool's, with one underscore or two."""
    own = {call.tool, *listed} if call.checkpoint.wrapping else {call.tool}
    servers = {call.server, _NOT_IN_A_NAME.sub("_", call.server)}
    names = {f"{server}{joint}{name}" for server in servers for joint in ("__", "_") for name in own}
    return names if call.checkpoint.wrapping else {*names, *listed}


def text_of(call: Call, *, listed: Iterable[str], ids: Iterable[str], request: JsonObject, answer: JsonObject) -> bytes:
    """`listed` are the names by which it was called, and `ids` the trace and tool-call ids of its requests."""
    given = {call.id, call.label, call.trace.trace_id, call.run, call.written_key, call.tool_call_id, call.reason, *ids}
    names = (_TOOL + each for each in _tool_names(call, listed))
    payloads = _words([request.get("arguments") or {}, *_said(answer)])
    return _folded([*filter(None, given), *names, *payloads, ""])


def needles(search: str) -> list[bytes]:
    """A call matches if its text has any of these."""
    return [_folded(fields) for fields in ([search], *_as_json(search), *_as_tool_name(search))]


def _as_json(search: str) -> Iterator[list[str]]:
    """For what was copied from `show`, such as `"amount": 5`, or a path with its backslashes doubled."""
    if search.startswith('"') and ":" in search:
        whole, after = f"{{{search.rstrip(', ')}}}", [""]
    elif search.startswith('{"'):
        whole, after = search, [""]
    elif "\\" in search:
        whole, after = f'"{search}"', []
    else:
        return
    try:
        yield [*_words(jsontext.loads(whole)), *after]
    except (ValueError, RecursionError):
        return


def _as_tool_name(search: str) -> Iterator[list[str]]:
    """For `mcp__bank__charge`, and for `mcp__proxy__bank__charge`, where the client has its own name for a catalog."""
    if not _AS_A_CLIENT_SHOWS_IT.fullmatch(search := search.lower()):
        return
    joint = "__" if search.startswith("mcp__") else "_"
    _, *parts = search.split(joint)
    if any(parts):
        yield [_TOOL + joint.join(parts)]
    for start in range(1, len(parts)):
        yield [_TOOL + joint.join(parts[start:]), ""]
