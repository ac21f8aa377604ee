"""An MCP proxy that makes tool calls durable."""

__version__ = "0.1.0"
