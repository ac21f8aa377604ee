"""What every HTTP endpoint shares: answering with JSON, and refusing a request."""

from collections.abc import Mapping
from typing import Any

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
