"""A Python SDK's client, 1.x or 2.x, at the URL in its argument.

It makes the call on each line of its input, and prints how that ended.
"""

import asyncio
import json
import sys

from mcp import ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


async def main(url):
    transport = sse_client if url.rstrip("/").endswith("/sse") else streamable_http_client
    async with transport(url) as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                ended = (await session.call_tool(**json.loads(line))).model_dump(by_alias=True, mode="json")
            except Exception as error:
                ended = {"error": str(error)}
            print(json.dumps(ended), flush=True)


asyncio.run(main(sys.argv[1]))
