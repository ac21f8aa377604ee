"""The protocol's revisions. Modern ones are stateless; legacy ones begin with `initialize`."""

from mcp_durable import __version__

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

LISTEN = "subscriptions/listen"

IDENTITY = {"name": "mcp-durable", "version": __version__}

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK = "io.modelcontextprotocol/related-task"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

MODERN_REQUEST_META = frozenset({VERSION, CLIENT_INFO, CLIENT_CAPABILITIES, LOG_LEVEL})

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

QUESTIONS = {"roots/list": "roots", "sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
"""What a server may ask a client, and the capability that each needs."""
