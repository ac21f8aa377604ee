"""Text in HTTP headers: writing and checking those that mirror a request's body in 2026-07-28, and reading ours."""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_FIELD_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_FIELD_VALUE = re.compile(r"[\t -~]*")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_OPEN, _CLOSE = "=?base64?", "?="


def is_plain(text: str) -> bool:
    """Whether the text can stand in a header as it is."""
    return text.isascii() and text.isprintable() and text == text.strip()


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPEN) and text.endswith(_CLOSE)


def _encode(text: str) -> str:
    if is_plain(text) and not _is_wrapped(text):
        return text
    return _OPEN + base64.b64encode(text.encode("utf-8", "surrogatepass")).decode() + _CLOSE


def _decode(text: str) -> str | None:
    if not _is_wrapped(text):
        return text if _FIELD_VALUE.fullmatch(text) else None
    try:
        raw = base64.b64decode(text[len(_OPEN) : -len(_CLOSE)], validate=True)
        return raw.decode("utf-8", "surrogatepass")
    except ValueError:
        return None


def one_string(value: str) -> str:
    """A value that is bare, quoted as in RFC 8941, or in MCP's Base64 form. Raises `ValueError`."""
    value = value.strip(" \t")
    if (text := _decode(value)) is None:
        raise ValueError(f"holds invalid characters or invalid Base64. Send what is not ASCII as {_OPEN}…{_CLOSE}")
    if quoted := _QUOTED.fullmatch(value):
        return re.sub(r"\\(.)", r"\1", quoted[1])
    if "," in value:  # that is how two headers of one name are joined
        raise ValueError("was sent twice, or has a comma outside quotes")
    if '"' in value:
        raise ValueError("has a quote that is not closed or not escaped")
    return text


def _text(value: object) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return jsontext.dumps(value) if isinstance(value, bool) or jsontext.is_number(value) else None


def _annotated(schema: JsonObject, arguments: JsonObject) -> Iterator[tuple[str, object]]:
    for key, inner in object_at(schema, "properties").items():
        if isinstance(inner, dict):
            name = inner.get("x-mcp-header")
            if isinstance(name, str) and _FIELD_NAME.fullmatch(name):
                yield f"Mcp-Param-{name}", arguments.get(key)
            yield from _annotated(inner, object_at(arguments, key))


def _sources(method: str, params: JsonObject, input_schema: JsonObject | None) -> Iterator[tuple[str, object]]:
    """Each header that the request can have, with the value in the body that it mirrors."""
    yield "Mcp-Method", method
    key = "taskId" if method in ("tasks/get", "tasks/update", "tasks/cancel") else _NAMED_BY.get(method)
    if key is not None and params.get(key) is not None:
        yield "Mcp-Name", params[key]
    if method == "tools/call" and input_schema:
        yield from _annotated(input_schema, object_at(params, "arguments"))


def mirrored(method: str, params: JsonObject, input_schema: JsonObject | None) -> dict[str, str]:
    """`Mcp-Method`, `Mcp-Name` and the `Mcp-Param-*` headers of a request."""
    texts = ((name, _text(value)) for name, value in _sources(method, params, input_schema))
    return {name: _encode(text) for name, text in texts if text is not None}


def mismatch(
    headers: Mapping[str, str], method: str, params: JsonObject, input_schema: JsonObject | None
) -> str | None:
    """Why the headers, whose names are lower-case, disagree with the body. `None` when they agree."""
    for name, value in _sources(method, params, input_schema):
        given, expected = headers.get(name.lower()), _text(value)
        if given is None:
            if expected is not None:
                return f"The {name} header is missing."
            continue
        given = given.strip(" \t")
        text = given if name == "Mcp-Method" else _decode(given)
        if text is None:
            return f"The {name} header holds invalid characters or invalid Base64."
        if expected is not None and jsontext.is_number(value) and _NUMBER.fullmatch(text):
            if Decimal(text) == Decimal(expected):
                continue
        elif text == expected:
            continue
        return f"The {name} header does not match the request's body."
    return None
