"""The answers for a caller whom no role gives anything. No upstream is started or asked for it.

Its handshake succeeds, so that its client shows an empty list in place of a broken server, and hears when that changes.
"""

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.gateway import results
from mcp_durable.gateway.methods.lists import KINDS
from mcp_durable.gateway.request import Request
from mcp_durable.wire.messages import INVALID_PARAMS, RpcError

_LISTED = {"tools/list": "tools", "tasks/list": "tasks"} | {f"{kind}/list": key for kind, (key, *_) in KINDS.items()}


async def answer(request: Request) -> JsonObject:
    if key := _LISTED.get(request.method):
        return {"result": {key: []}}
    words = f"{request.rights.why_nothing()} This request was not passed on; any earlier call stands as it was."
    if request.method == "tools/call" and "task" not in request.params:
        return results.notice(words)
    raise RpcError(INVALID_PARAMS, words)
