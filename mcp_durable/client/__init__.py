"""Durable tool calls for plain Python code. See docs/python.md."""

from mcp_durable.client.blocking import Client
from mcp_durable.client.calling import AsyncClient
from mcp_durable.client.outcomes import (
    CallError,
    Cancelled,
    Denied,
    KeyConflict,
    NotSent,
    OutcomeUnknown,
    Result,
    StillRunning,
    ToolError,
    Unavailable,
    UpstreamError,
)

__all__ = [
    "AsyncClient",
    "CallError",
    "Cancelled",
    "Client",
    "Denied",
    "KeyConflict",
    "NotSent",
    "OutcomeUnknown",
    "Result",
    "StillRunning",
    "ToolError",
    "Unavailable",
    "UpstreamError",
]
