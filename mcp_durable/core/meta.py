"""Our keys in `_meta`. The reference is made from their docstrings."""

PREFIX = "mcp-durable/"

IDEMPOTENCY_KEY = "mcp-durable/idempotency-key"
"""Client's request: up to 255 characters. Every call with this key, under this envelope, is one call."""
TOOL_CALL_ID = "mcp-durable/tool-call-id"
"""Client's request: up to 255 characters. The same id, tool and arguments are one call."""
RUN = "mcp-durable/run"
"""Client's request: the name of its run, up to 255 characters."""
ATTEMPT = "mcp-durable/attempt"
"""Client's request: the id of its run's attempt. A new one says that the run began again from its start."""
ENVELOPE = "mcp-durable/envelope"
"""Client's request: an envelope token to act under. Upstream request: the child token of a `delegate` rule."""
BACKGROUND = "mcp-durable/background"
"""Client's request: with `true`, hand off at once."""
NOT_BEFORE = "mcp-durable/not-before"
"""Client's request: an ISO 8601 time. The call is held until then."""
ANNOUNCE = "mcp-durable/announce"
"""Client's request: with `true`, `mcp-durable/call` also comes in a first progress notification, and with a task."""
CALL = "mcp-durable/call"
"""Result: the call's `id`, `state`, `effect` and `replayed`, with `pause_reason` or `settling` while it waits.

One that a limit denied has `retry_after`, in seconds.
"""
CALL_ID = "mcp-durable/call-id"
"""Upstream request: the call's id, which is the same for each of its attempts."""
DELEGATION = "mcp-durable/delegation"
"""Upstream request: `delegator`, `delegatee`, `tool_call_id`, `capability_scope` and `cancellation_epoch`."""

UNOFFICIAL_KEY = "io.modelcontextprotocol/idempotencyKey"
"""Client's request: taken as the idempotency key, like `params.idempotencyKey`, and never sent on."""
CLAUDE_CODE_ID = "claudecode/toolUseId"
"""Client's request: taken as the tool-call id, and sent on."""

IN_REQUESTS = (
    *(IDEMPOTENCY_KEY, UNOFFICIAL_KEY, TOOL_CALL_ID, RUN, ATTEMPT),
    *(ENVELOPE, BACKGROUND, NOT_BEFORE, ANNOUNCE, CALL_ID, DELEGATION),
)
