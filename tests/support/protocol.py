"""The protocol's names, written apart from the product's so that a slip in either one shows."""

import base64

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK = "io.modelcontextprotocol/related-task"
TASKS = "io.modelcontextprotocol/tasks"

# The parameter that a modern HTTP request repeats in its Mcp-Name header.
NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


class RpcError(Exception):
    """A JSON-RPC error: raised by a test server to answer with it, and by a test client on getting it."""

    def __init__(self, code, message, data=None):
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.data = code, message, data
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data})}


def text(words, **fields):
    """A tool result with one text block."""
    return {"content": [{"type": "text", "text": words}], **fields}


def notification(method, params=None):
    return {"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params})}


def encode_header(value):
    value = str(value).lower() if isinstance(value, bool) else str(value)
    if value.isascii() and value.isprintable() and value == value.strip() and value[:9] != "=?base64?":
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def decode_header(value):
    """Raises `ValueError` for a value that is wrapped as Base64 and is not."""
    if value.startswith("=?base64?") and value.endswith("?="):
        return base64.b64decode(value[9:-2], validate=True).decode()
    return value


def mirrored(schema, arguments):
    """Yield the header name and value of each argument that the schema marks with `x-mcp-header`."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if isinstance(properties, dict) and isinstance(arguments, dict):
        for key, child in properties.items():
            if isinstance(child, dict) and "x-mcp-header" in child and arguments.get(key) is not None:
                yield f"mcp-param-{child['x-mcp-header']}".lower(), arguments[key]
            yield from mirrored(child, arguments.get(key))
