"""Which revision a request speaks, and an answer put into that revision's words.

The rest of the gateway works with one shape of message. A field that the revisions do not differ in passes untouched.
"""

from typing import NamedTuple

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import ClientIdentity, forwarded_meta
from mcp_durable.gateway import screening
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION, RpcError

_CACHEABLE = frozenset(
    {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"}
)
_MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")
_RETIRED_CODES = {RESOURCE_NOT_FOUND: INVALID_PARAMS, -32042: INTERNAL_ERROR}
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


class Origin(NamedTuple):
    """Where a client's words come from, and where they go."""

    connection: str | None
    is_proxy: bool
    """It is another mcp-durable, whichever client's name it passes on."""
    to_wrapped_server: bool


def _client(revision: str, capabilities: JsonObject, introduction: JsonObject, origin: Origin) -> ClientIdentity:
    name = object_at(introduction, "clientInfo").get("name")
    name = name if isinstance(name, str) else ""
    screening.check_label(name, "The client's name")
    screening.check_stored(capabilities, "The client's capabilities are")
    if origin.to_wrapped_server:
        screening.check_stored(introduction, "What the client says of itself is")
    return ClientIdentity(
        revision,
        capabilities,
        revisions.IDENTITY["name"] if origin.is_proxy else name,
        introduction=introduction if origin.to_wrapped_server else None,
        connection=(origin.connection or "") if "roots" in capabilities else "",
    )


def modern_client(given: JsonObject, origin: Origin) -> ClientIdentity:
    """From a request's `_meta`. Raises `RpcError`."""
    version, capabilities = given.get(revisions.VERSION), given.get(revisions.CLIENT_CAPABILITIES)
    if isinstance(version, str) and version != revisions.MODERN:
        raise unsupported(version)
    if not isinstance(version, str) or not isinstance(capabilities, dict):
        needs = f"{revisions.VERSION} and {revisions.CLIENT_CAPABILITIES}"
        raise RpcError(INVALID_PARAMS, f"Send initialize first, or put {needs} in the request's _meta.")
    if given.get(revisions.LOG_LEVEL, "debug") not in revisions.LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"{revisions.LOG_LEVEL} must be one of {', '.join(revisions.LOG_LEVELS)}.")
    introduction = {"clientInfo": given[revisions.CLIENT_INFO]} if revisions.CLIENT_INFO in given else {}
    return _client(version, capabilities, introduction, origin)


def unsupported(version: str) -> RpcError:
    data = {"supported": [revisions.MODERN], "requested": version}
    return RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def legacy_client(params: JsonObject, origin: Origin) -> ClientIdentity:
    """From `initialize`. A revision that we do not know is answered with our latest. Raises `RpcError`."""
    asked = params.get("protocolVersion")
    revision = asked if asked in revisions.LEGACY else revisions.LEGACY[0]
    introduction = {name: value for name, value in params.items() if name not in ("capabilities", "_meta")}
    if passed_on := forwarded_meta(object_at(params, "_meta")):
        introduction["_meta"] = passed_on
    if asked == revisions.MODERN:  # a server that echoed it would seem to need no session
        introduction["protocolVersion"] = revision
    return _client(str(revision), object_at(params, "capabilities"), introduction, origin)


def _older_block(block: object, revision: str) -> object:
    kind = block.get("type") if isinstance(block, dict) else None
    if not isinstance(block, dict) or not isinstance(kind, str) or _CONTENT_SINCE.get(kind, "") <= revision:
        return block
    text = f"Resource: {block.get('uri')}" if kind == "resource_link" else "[audio, which this client cannot take]"
    return {"type": "text", "text": text}


def for_client(answer: JsonObject, method: str, client: ClientIdentity) -> JsonObject:
    """Changes only what the revisions differ in."""
    result = answer.get("result")
    if not isinstance(result, dict):
        code = object_at(answer, "error").get("code")
        if client.modern and isinstance(code, int) and code in _RETIRED_CODES:
            return {"error": {**answer["error"], "code": _RETIRED_CODES[code]}}
        return answer
    if client.modern:
        result = result if "resultType" in result else {**result, "resultType": "complete"}
        if method in _CACHEABLE and result["resultType"] == "complete":
            result = {"ttlMs": 0, "cacheScope": "private", **result}
    elif result.get("resultType") == "complete":
        result = {name: value for name, value in result.items() if name not in _MODERN_FIELDS}
        if revisions.SERVER_INFO in (given := object_at(result, "_meta")):
            result["_meta"] = {name: value for name, value in given.items() if name != revisions.SERVER_INFO}
            if not result["_meta"]:
                del result["_meta"]
        if isinstance(result.get("content"), list):
            result["content"] = [_older_block(block, client.revision) for block in result["content"]]
    return {"result": result}


def modern_questions(requests: JsonObject) -> JsonObject:
    """Questions as `inputRequests`, whichever era asked them."""

    def modern(request: object) -> object:
        if not isinstance(request, dict) or "elicitationId" not in object_at(request, "params"):
            return request
        return {
            **request,
            "params": {name: each for name, each in request["params"].items() if name != "elicitationId"},
        }

    return {key: modern(request) for key, request in requests.items()}
