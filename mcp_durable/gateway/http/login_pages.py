"""The pages on which a user logs in to an upstream.

A browser has no token of ours, so the link alone says whose login it is. Someone could send their own link to a
colleague, to get at the colleague's account. So the first page names its user and waits for a click, which no other
site can make, and the login is finished only in the browser that clicked.
"""

import html
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote, urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from mcp_durable.core import jsontext, principals
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.plain import printable
from mcp_durable.engine.engine import LINK_LIFE, BrowserLogins, JournalError

logger = logging.getLogger(__name__)

_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",  # with `no-referrer`, a form would not name its origin
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<body style="font: 1.1em/1.5 system-ui; max-width: 34em; margin: 4em auto; padding: 0 1em"><h1>{title}</h1>{body}
"""
_QUESTION = """<p>The agents of <b>{user}</b> will act in <b>{server}</b> with the account that you log in to next.</p>
<p>If you are not {user}, or if this link did not come from your own agent, close this tab.</p>
<form method="post"><button style="font: inherit">I am {user}. Continue</button></form>"""


def login_pages(logins: BrowserLogins) -> ASGIApp:
    def route(path: str, page: Callable[[BrowserLogins, Request], Awaitable[Response]], method: str) -> Route:
        return Route(path, partial(_shown, partial(page, logins)), methods=[method])

    routes = [route("/login", _ask, "GET"), route("/login", _begin, "POST")]
    return Router([*routes, route("/login/{server:path}/callback", _finish, "GET")], redirect_slashes=False)


def _text(words: str) -> str:
    return html.escape(printable(words))


def _page(title: str, body: str, status: int = 200) -> Response:
    return HTMLResponse(_PAGE.format(title=title, body=body), status)


async def _shown(page: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
    try:
        response = await page(request)
    except (JournalError, OSError) as error:  # its words are for an operator
        logger.warning("A login cannot be made: %s", error)
        response = _page("Not logged in", "<p>No login can be stored just now. Try again shortly.</p>", 503)
    except DurableError as error:
        response = _page("Not logged in", f"<p>{_text(error.message)}</p>", 400 if isinstance(error, Refusal) else 502)
    response.headers.update(_HEADERS)
    return response


async def _ask(logins: BrowserLogins, request: Request) -> Response:
    """It changes nothing, since chat programs fetch the links that they show."""
    ticket = await logins.read(request.query_params.get("ticket", ""))
    user, server = _text(ticket.principal.removeprefix(principals.OAUTH)), _text(ticket.server)
    return _page(f"Log in to {server}", _QUESTION.format(user=user, server=server))


async def _begin(logins: BrowserLogins, request: Request) -> Response:
    ticket = await logins.read(text := request.query_params.get("ticket", ""))
    site = urlsplit(ticket.site)
    if not _is_from(request, site.hostname):
        raise Refusal("A login is begun only from its own page. Open the link, and press its button.")
    # One for each server, so that no authorization server's code is taken for another's.
    redirect_uri = f"{ticket.site}/login/{quote(ticket.server, safe='')}/callback"
    departure = await logins.begin(text, redirect_uri)
    response = RedirectResponse(departure.url, 303)
    response.set_cookie(
        _cookie_name(departure.state),
        departure.voucher,
        max_age=int(LINK_LIFE),
        path=f"{site.path}/login",
        secure=site.scheme == "https",
        httponly=True,
    )
    return response


def _is_from(request: Request, host: str | None) -> bool:
    """Browsers say where a form was. Behind a balancer, the `Host` header need not be ours."""
    if fetched_from := request.headers.get("sec-fetch-site"):
        return fetched_from == "same-origin"
    origin = request.headers.get("origin")
    return origin is None or origin.lower().partition("://")[2].partition(":")[0] == host


async def _finish(logins: BrowserLogins, request: Request) -> Response:
    voucher = request.cookies.get(_cookie_name(request.query_params.get("state", "")))
    if voucher is None:
        raise Refusal("This login was not begun in this browser, or took too long. Open the link again.")
    ticket = await logins.finish(voucher, request.path_params["server"], request.url.query)
    return _page(f"Logged in to {_text(ticket.server)}", "<p>You can close this tab, and tell your agent to go on.</p>")


def _cookie_name(state: str) -> str:
    return f"mcp-durable-login-{jsontext.digest(state)[:12]}"
