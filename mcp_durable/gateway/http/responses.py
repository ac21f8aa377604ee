"""What every HTTP endpoint shares: reading a JSON body, answering with one, and refusing a request."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from mcp_durable.core import jsontext


class HttpError(Exception):
    """Refuses a request before anything is done for it."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(jsontext.encode(body), status, headers, media_type="application/json")


async def read_body(
    request: Request, headers: Mapping[str, str], limit: int, too_large: Callable[[int], object]
) -> bytearray:
    """A body that says it is JSON. `too_large` words the refusal of one that has more than `limit` bytes."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "The Content-Type must be application/json.")
    if (declared := int(headers.get("content-length", 0))) > limit:
        raise HttpError(413, str(too_large(declared)))
    body, more = bytearray(), True
    while more:  # `request.stream()` would add 1% to a call
        part = await request.receive()
        if part["type"] == "http.disconnect":
            raise ClientDisconnect
        body += part.get("body", b"")
        more = part.get("more_body", False)
        if len(body) > limit:
            raise HttpError(413, str(too_large(len(body))))
    return body
