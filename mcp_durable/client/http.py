"""A proxy at a URL. Any replica can answer any request.

It knows what a status or a broken connection says of a request, and leaves trying again to the caller.
"""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing

import httpx2

from mcp_durable import __version__
from mcp_durable.client.bearer import Bearer, Token
from mcp_durable.client.link import LIMITS, Dropped, OnProgress, Refused
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream import http_client, statuses
from mcp_durable.wire import headers, messages, revisions
from mcp_durable.wire.events import EventReader

_SILENCE = 45.0
"""The proxy writes to a waiting stream every 10 s, so one that is silent for this long is dead."""
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


class _Unauthorized(Refused):
    """Another token may help."""


async def _messages(response: httpx2.Response) -> AsyncIterator[JsonObject]:
    if not http_client.is_stream(response):
        yield messages.object_in(await response.aread())
        return
    events: list[bytes] = []
    reader = EventReader(LIMITS, lambda kind, data: events.append(data), lambda size, head, tail: None)
    async for chunk in response.aiter_bytes():
        reader.feed(chunk)
        while events:
            yield messages.object_in(events.pop(0))


class HttpLink:
    def __init__(self, url: str, token: Token | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError("The url must look like http://127.0.0.1:8765/mcp. For a catalog, use config=.")
        self._bearer = Bearer(token)
        self._url = url
        self._http = http_client.new_client(url, os.environ)
        self._http.headers["User-Agent"] = f"mcp-durable-python/{__version__}"  # or it would pass for a proxy
        self._http.timeout = httpx2.Timeout(_SILENCE, connect=self._http.timeout.connect)
        self._schemas: dict[object, JsonObject] = {}

    async def exchange(self, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        told: list[JsonObject] = []

        def note(params: JsonObject) -> None:
            told.append(params)
            on_progress(params)

        response = await self._post(request, note)
        if not told and object_at(response, "error").get("code") == messages.HEADER_MISMATCH:
            # Nothing was sent: the tool wants some arguments in headers too, and only its schema says which.
            own = {name: each for name, each in request["params"]["_meta"].items() if name != "progressToken"}
            listing = await self._post(messages.request(request["id"], "tools/list", {"_meta": own}), on_progress)
            tools = object_at(listing, "result").get("tools", [])
            self._schemas = {tool["name"]: object_at(tool, "inputSchema") for tool in tools}
            response = await self._post(request, on_progress)
        return response

    async def _post(self, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        token = await self._bearer.token()
        try:
            return await self._post_with(token, request, on_progress)
        except _Unauthorized:
            if (fresh := await self._bearer.token(refused=token)) == token:
                raise
        return await self._post_with(fresh, request, on_progress)

    async def _post_with(self, token: str | None, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        sent = {
            **({} if token is None else {"Authorization": f"Bearer {token}"}),
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": revisions.MODERN,
            **headers.mirrored(request["method"], request["params"], self._schemas.get(request["params"].get("name"))),
        }
        said = ""
        try:
            async with (
                self._http.stream("POST", self._url, content=jsontext.encode(request), headers=sent) as response,
                aclosing(_messages(response)) as received,  # type: ignore[type-var]
            ):
                async for message in received:
                    if message.get("method") == "notifications/progress":
                        on_progress(object_at(message, "params"))
                    elif messages.is_cut_off(message):
                        raise Dropped(message["error"]["message"], maybe_taken=True)
                    elif (
                        "method" not in message and message.get("id") == request["id"] and not response.is_server_error
                    ):
                        return message
                    said = object_at(message, "error").get("message", "")
        except httpx2.HTTPError as error:
            why = f"The connection to the proxy failed: {str(error).rstrip('.') or type(error).__name__}."
            raise Dropped(why, maybe_taken=not isinstance(error, _UNSENT)) from None
        status = response.status_code
        if response.is_success:
            raise Dropped("The proxy's response ended with no answer in it.", maybe_taken=True)
        why = f"The proxy answered with HTTP {status}. {said}".strip()
        maybe_taken = not statuses.proves_not_taken(status)
        if status >= 500 or status in (408, 429):
            raise Dropped(why, maybe_taken=maybe_taken)
        raise (_Unauthorized if status == 401 else Refused)(why, maybe_taken=maybe_taken)

    async def close(self) -> None:
        await self._http.aclose()
