"""The console as an ASGI application.

This knows its routes, its security headers and the status of each error. What a view shows and an action does is left
to `api.py`. Its files are open to anyone, since they hold nothing; no view or action is served to a stranger.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from mcp_durable.console import api, display
from mcp_durable.console.doors import Door, check_site
from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError, NotFound, Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.overview import Overview
from mcp_durable.gateway.http.bodies import TooLarge, read_body
from mcp_durable.gateway.http.responses import HttpError, json_response
from mcp_durable.gateway.http.sockets import ClientSocket

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MOST_BODY = 64 * 1024
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_STATUS = {"usage": 400, "bad_value": 400, "forbidden": 403, "not_found": 404, "too_large": 413}
_CODES = {401: "unauthorized", 403: "forbidden", 413: "too_large"}


def _json(body: JsonObject, status: int = 200) -> Response:
    return json_response(display.exact(body), status)


def _failure(status: int, code: str, message: str) -> Response:
    return _json({"error": {"code": code, "message": message}}, status)


async def _body(request: Request) -> JsonObject:
    try:
        return object_at(jsontext.loads(await read_body(request, request.headers, _MOST_BODY)))
    except TooLarge as error:
        raise HttpError(413, f"The request is {error.size} bytes; the limit is {_MOST_BODY}.") from None
    except (ValueError, RecursionError):
        raise DurableError("The request is not JSON.", code="usage") from None


def console_app(door: Door, operations_for: Callable[[Actor], Awaitable[Operations]], prefix: str = "") -> Starlette:
    """Each request acts as its own operator, under the settings as they are then."""
    views = api.views()
    files = {
        path.relative_to(_STATIC).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }

    async def file(request: Request) -> Response:
        if (name := request.path_params["name"] or "index.html") not in files:
            raise NotFound("There is nothing here.")
        return Response(files[name][0], media_type=files[name][1])

    async def look(request: Request) -> Response:
        operations = await operations_for(await door.actor(request))
        if (view := views.get(name := request.path_params["view"])) is None:
            raise NotFound("There is nothing here.")
        if name not in api.FOR_APPROVERS:
            operations.actor.require_operator("see this")
        return _json(await view(Overview(operations), request.query_params))

    async def act(request: Request) -> Response:
        operations = await operations_for(await door.actor(request))
        return _json(await api.act(operations, await _body(request)))

    async def redeem(request: Request) -> Response:
        ticket = str((await _body(request)).get("ticket"))
        return _json({"token": door.redeem(ticket, ClientSocket.of(request.scope).peer)})

    async def add_slash(request: Request) -> Response:
        return RedirectResponse(f"{prefix.rpartition('/')[2]}/")  # relative, so that it holds behind a balancer

    def route(method: str, path: str, answer: Callable[[Request], Awaitable[Response]]) -> Route:
        async def guarded(request: Request) -> Response:
            try:
                door.check_host(request.headers)
                check_site(request.headers, opening=answer in (file, add_slash))
                response = await answer(request)
            except HttpError as error:
                response = _failure(error.status, _CODES.get(error.status, "usage"), str(error))
                response.headers.update(error.headers or {})
            except ClientDisconnect:
                response = Response(status_code=400)  # for nobody
            except DurableError as error:
                status = _STATUS.get(error.code, 409 if isinstance(error, Refusal) else 503)
                response = _failure(status, error.code, error.message)
            response.headers.update(_HEADERS)
            return response

        return Route(prefix + path, guarded, methods=[method])

    routes = [
        route("POST", "/api/actions", act),
        route("POST", "/api/tickets", redeem),
        route("GET", "/api/{view}", look),
        route("GET", "/{name:path}", file),
    ]
    return Starlette(routes=[*routes, route("GET", "", add_slash)] if prefix else routes)
