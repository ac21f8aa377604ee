"""What a server is told of its client, in the words of that server's era."""

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream.contract import ClientIdentity
from mcp_durable.wire import messages, revisions


def with_era_meta(params: JsonObject, client: ClientIdentity | None, *, modern: bool) -> JsonObject:
    """`params` with the `_meta` keys that an upstream of that era expects. The original is not changed."""
    if not modern:
        return messages.without_meta(params, revisions.MODERN_REQUEST_META)
    client = client or ClientIdentity()
    ours = {revisions.VERSION: revisions.MODERN, revisions.CLIENT_CAPABILITIES: client.capabilities}
    if client.introduction is None:
        ours[revisions.CLIENT_INFO] = revisions.IDENTITY
    elif "clientInfo" in client.introduction:
        ours[revisions.CLIENT_INFO] = client.introduction["clientInfo"]
    return {**params, "_meta": object_at(params, "_meta") | ours}


def initialize_params(client: ClientIdentity) -> JsonObject:
    revision = client.revision if client.revision in revisions.LEGACY else revisions.LEGACY[0]
    ours = {"protocolVersion": revision, "capabilities": client.legacy_capabilities, "clientInfo": revisions.IDENTITY}
    return ours | (client.introduction or {})
