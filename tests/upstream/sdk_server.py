"""A server built on the official Python SDK. With `--http FILE` or `--sse FILE` it writes its port there."""

import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="WARNING")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


@server.tool()
async def hang(marker: str, context: Context) -> None:
    try:
        await context.report_progress(1)
        await anyio.sleep_forever()
    finally:
        Path(marker).touch()


if len(sys.argv) == 1:
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    draft = Path(f"{sys.argv[2]}.draft")
    draft.write_text(str(listener.getsockname()[1]))
    draft.replace(sys.argv[2])
    app = server.sse_app() if sys.argv[1] == "--sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
