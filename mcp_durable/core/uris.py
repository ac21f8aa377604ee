"""Where a message holds the URI of a resource, and how one is spelled when it must name its server too.

Which server a URI belongs to is left to the gateway. Nothing that is given is changed in place.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from mcp_durable.core.jsontext import JsonObject, object_at

Respell = Callable[[str], str]

NOTE = "mcp-durable:note"
"""Of a link that carries words of ours, and leads nowhere."""

_PAGE = "ui://"
"""The scheme of an MCP App's page. Hosts show no page that has another."""
_QUALIFIED = re.compile(r"mcp-durable://([^/]+)/(.*)", re.DOTALL)
_QUALIFIED_PAGE = re.compile(r"ui://mcp-durable/([^/]+)/(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\{[^}]*\}")
_ON_THE_WEB = ("https://", "http://")


def qualified(server: str, uri: str) -> str:
    if uri.startswith(_PAGE):
        return f"{_PAGE}mcp-durable/{quote(server, safe='')}/{uri.removeprefix(_PAGE)}"
    return f"mcp-durable://{quote(server, safe='')}/{uri}"


def unqualified(shown: str) -> tuple[str, str] | None:
    """The server that it names, and the URI there."""
    if found := _QUALIFIED.fullmatch(shown):
        return unquote(found[1]), found[2]
    if found := _QUALIFIED_PAGE.fullmatch(shown):
        return unquote(found[1]), _PAGE + found[2]
    return None


def pattern_of(template: str) -> str:
    return _VARIABLE.sub("*", template)


def in_meta(holder: JsonObject, respell: Respell) -> JsonObject:
    """A tool or a result, with each page in its `_meta` respelled. Vendors name one under keys of their own."""

    def respelled(value: Any, depth: int) -> Any:
        if isinstance(value, str) and value.startswith(_PAGE):
            return respell(value)
        if isinstance(value, dict) and depth:
            return {key: respelled(each, depth - 1) for key, each in value.items()}
        return value

    return {**holder, "_meta": respelled(holder["_meta"], 2)} if "_meta" in holder else holder


def in_result(result: JsonObject, respell: Respell) -> JsonObject:
    """That of a tool call, a prompt or a read."""
    result = in_meta(result, respell)
    for key, of_item in (("content", _in_block), ("messages", _in_message), ("contents", _in_resource)):
        if isinstance(items := result.get(key), list):
            result = {**result, key: [of_item(each, respell) if isinstance(each, dict) else each for each in items]}
    return result


def found_in(result: JsonObject) -> list[str]:
    found: list[str] = []

    def note(uri: str) -> str:
        found.append(uri)
        return uri

    in_result(result, note)
    return found


def _in_message(message: JsonObject, respell: Respell) -> JsonObject:
    content = message.get("content")
    return {**message, "content": _in_block(content, respell)} if isinstance(content, dict) else message


def _in_block(block: JsonObject, respell: Respell) -> JsonObject:
    if block.get("type") == "resource" and (resource := object_at(block, "resource")):
        return {**block, "resource": _in_resource(resource, respell)}
    # A client opens a link to the web by itself, and it means the same whoever gives it.
    if block.get("type") == "resource_link" and not str(block.get("uri")).startswith((*_ON_THE_WEB, NOTE)):
        return _in_resource(block, respell)
    return block


def _in_resource(resource: JsonObject, respell: Respell) -> JsonObject:
    uri = resource.get("uri")
    return {**resource, "uri": respell(uri)} if isinstance(uri, str) else resource


def as_server_gave_them(arguments: JsonObject, server: str) -> JsonObject:
    """A model passes a link back as it was shown. Only a whole argument, or a whole item of one, is taken for that."""

    def own(value: Any) -> Any:
        named = unqualified(value) if isinstance(value, str) else None
        return named[1] if named and named[0] == server else value

    def has_strings(value: Any) -> bool:
        return isinstance(value, list) and str in map(type, value)  # a long list of rows is not worth a copy

    return {key: list(map(own, each)) if has_strings(each) else own(each) for key, each in arguments.items()}
