"""Our keys in `_meta`."""

PREFIX = "mcp-durable/"

IDEMPOTENCY_KEY = "mcp-durable/idempotency-key"
ENVELOPE = "mcp-durable/envelope"
BACKGROUND = "mcp-durable/background"
NOT_BEFORE = "mcp-durable/not-before"
ANNOUNCE = "mcp-durable/announce"
CALL = "mcp-durable/call"
CALL_ID = "mcp-durable/call-id"
DELEGATION = "mcp-durable/delegation"

UNOFFICIAL_KEY = "io.modelcontextprotocol/idempotencyKey"
"""Accepted, like `params.idempotencyKey`, and never sent."""
