"""The HTTP server's routes.

This knows which path leads where, and how a refusal is worded. Nothing but a health probe, a preflight or a login
page is served before the request's Host and Origin are checked, and no MCP endpoint before its caller is identified.
"""

from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_durable.core.errors import DurableError
from mcp_durable.gateway.backlog import Unwritten
from mcp_durable.gateway.http.access import Access, Identity
from mcp_durable.gateway.http.bodies import BadMessage
from mcp_durable.gateway.http.cors import Cors
from mcp_durable.gateway.http.endpoints import Endpoints, wrong_method
from mcp_durable.gateway.http.leases import STOPPED
from mcp_durable.gateway.http.login_pages import login_pages
from mcp_durable.gateway.http.readiness import Balancer
from mcp_durable.gateway.http.responses import HttpError, json_response
from mcp_durable.gateway.http.sessions import Sessions
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import messages
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_REQUEST, Limits, RpcError

Endpoint = Callable[[Request, Mapping[str, str], Identity], Awaitable[ASGIApp]]

_PROBES = ("/healthz", "/readyz")
_METADATA = "/.well-known/oauth-protected-resource"
_MCP_PATHS = ("/mcp", "/sse", "/messages")


def _headers_of(scope: Scope) -> dict[str, str]:
    """A header that is repeated is joined, so that no check sees only one of its values."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _is_the_consoles(path: str) -> bool:
    return path == "/console" or path.startswith("/console/")


def _refusal(status: int, error: RpcError, headers: Mapping[str, str] | None) -> Response:
    return json_response(messages.response(None, {"error": error.error}), status, headers)


def _route(path: str, endpoint: Callable[..., object], method: str | None = None) -> Route:
    """For just this method, or else for any. Starlette would add HEAD to GET, and that would open a stream."""
    route = Route(path, endpoint)
    route.methods = {method} if method else None
    return route


class HttpApp:
    """The ASGI application. It must be run by `listener.serving`, which gives it each client's socket."""

    def __init__(
        self,
        gateway: Gateway,
        access: Access,
        limits: Limits,
        metrics: Callable[[], Awaitable[str]],
        console: ASGIApp | None = None,
    ) -> None:
        self._gateway = gateway
        self._access = access
        self._metrics = metrics
        self._console = console
        unwritten = Unwritten()
        self.sessions = Sessions(gateway, unwritten)
        self.balancer = Balancer()
        endpoints = self._endpoints = Endpoints(gateway, self.sessions, access, limits, unwritten, self.balancer)
        self._post = self._identified(endpoints.post)
        routes = [
            _route("/mcp", self._identified(endpoints.listen), "GET"),
            _route("/mcp", self._identified(endpoints.end_session), "DELETE"),
            _route("/sse", self._identified(endpoints.open_sse), "GET"),
            _route("/messages", self._identified(endpoints.post_sse), "POST"),
            _route("/metrics", self._scrape, "GET"),
            _route("/healthz", self._health),
            _route("/readyz", self._readiness),
            _route(_METADATA + "{resource:path}", self._resource_metadata),
            _route("/{path:path}", self._no_route),
        ]
        self._router = Router(routes, redirect_slashes=False)
        self._login_pages = login_pages(gateway.logins)
        self._for_pages = Cors(self._serve, access)

    def cut_off(self) -> None:
        """Its worker is about to end. Every request that is still open gets an answer."""
        self._endpoints.cut_off(STOPPED)
        self.sessions.cut_off(STOPPED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = scope["state"]["headers"] = _headers_of(scope)
        origin = headers.get("origin")
        if origin and self._access.admits_page(origin) and not _is_the_consoles(scope["path"]):
            await self._for_pages(scope, receive, send)
        else:
            await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._dispatch(scope, receive, send)
        except ClientDisconnect:
            return
        except BadMessage as error:
            await error.response(scope, receive, send)
        except HttpError as error:
            await _refusal(error.status, RpcError(INVALID_REQUEST, str(error)), error.headers)(scope, receive, send)
        except DurableError as error:
            await _refusal(503, RpcError(INTERNAL_ERROR, error.message), {"retry-after": "1"})(scope, receive, send)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"].rstrip("/"), scope["state"]["headers"]
        if self._access.issuer and f"{path}/".startswith("/login/"):  # they have checks of their own
            await self._login_pages(scope, receive, send)
            return
        if path not in _PROBES:  # a balancer's probes come by any name, and learn nothing else
            self._access.check_site(headers)
        if path == "/mcp" and scope["method"] == "POST":  # every call comes this way, and the router would add 5%
            response = await self._post(Request(scope, receive))
            await response(scope, receive, send)
        elif self._console and _is_the_consoles(path):
            await self._console(scope, receive, send)
        else:
            scope["state"]["trailing_slashes"] = len(scope["path"]) - len(path)
            scope["path"] = path or "/"  # not every client follows a redirect from /mcp/
            await self._router(scope, receive, send)

    def _identified(self, endpoint: Endpoint) -> Callable[[Request], Awaitable[ASGIApp]]:
        async def serve(request: Request) -> ASGIApp:
            headers = request.scope["state"]["headers"]
            identity = await self._access.identify(headers, ClientSocket.of(request.scope))
            return await endpoint(request, headers, identity)

        return serve

    async def _scrape(self, request: Request) -> Response:
        """With no `auth` the server is on loopback, where Prometheus is another OS user."""
        if self._access.needs_tokens:
            await self._access.identify(request.scope["state"]["headers"], ClientSocket.of(request.scope))
        return Response(await self._metrics(), media_type="text/plain; version=0.0.4")

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _readiness(self, request: Request) -> Response:
        if why := await self._gateway.not_ready():
            return json_response({"status": why}, 503)
        self.balancer.checked()
        return json_response({"status": "ok"})

    async def _resource_metadata(self, request: Request) -> Response:
        if self._access.issuer is None:
            return await self._no_route(request)
        return json_response(self._access.issuer.metadata())

    async def _no_route(self, request: Request) -> Response:
        if request.scope["path"] in _MCP_PATHS:
            raise wrong_method()
        raise HttpError(404, "There is nothing here. The MCP endpoint is /mcp.")
