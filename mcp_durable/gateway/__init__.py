"""The MCP server that clients see, on stdio and on HTTP."""
