"""The MCP server that clients see: both eras of the protocol, on stdio and on HTTP.

It knows messages and transports, and of all that lies beneath, only the engine. It decides nothing about a call.
"""
