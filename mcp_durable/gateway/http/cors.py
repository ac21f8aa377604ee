"""Letting a page on another origin call the MCP endpoints from a browser.

This knows which headers such a client must send and read. Which origins may is left to `Access`, and the protocol to
Starlette. No cookie is ever allowed: a page proves who it is with a bearer token, as any client does.
"""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from mcp_durable.gateway.http.access import Access

_EXPOSED = ("Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After")


class Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, access: Access) -> None:
        super().__init__(
            app,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),  # a tool's schema can name any `Mcp-Param-` header
            allow_private_network=True,
            expose_headers=_EXPOSED,
        )
        self._access = access

    def is_allowed_origin(self, origin: str) -> bool:
        return self._access.admits_page(origin)
