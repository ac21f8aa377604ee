"""Giving a team's user the link by which they log in to an upstream.

The link is as good as a password for a while, so it goes into one response to its own user, and into nothing that is
stored. A delegate gets none: it could put another account in its user's place.
"""

import logging
from urllib.parse import urlsplit

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.hosts import is_loopback
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rights import Rights
from mcp_durable.core.units import spoken_duration
from mcp_durable.engine.engine import LINK_LIFE, Engine, JournalError, Upstream, View
from mcp_durable.gateway import outcomes, results
from mcp_durable.gateway.request import Reply, Request

logger = logging.getLogger(__name__)

TOOL = "login"


def can_log_in(request: Request) -> bool:
    return request.headers is not None and not (request.caller.local or request.caller.delegated)


def site_of(settings: Settings, host: str) -> str:
    """Where a browser reaches this proxy, for a client that has reached it as `host`."""
    if settings.public_url:
        return settings.public_url.rstrip("/").removesuffix("/mcp")
    audience = urlsplit(settings.auth.oauth.audience if settings.auth and settings.auth.oauth else "")
    is_here = is_loopback(urlsplit(f"//{host}").hostname or "")
    if audience.scheme in ("http", "https") and not (is_here and is_loopback(audience.hostname or "")):
        prefix = audience.path.rstrip("/").removesuffix("/mcp").removesuffix("/sse")
        return f"{audience.scheme}://{audience.netloc}{prefix}"
    return f"{'http' if is_here else 'https'}://{host}"


def stand_ins(view: View, rights: Rights) -> list[JsonObject]:
    """A server lists nothing before a login, and a model calls only what is listed."""
    names = (each.name for each in view.servers if each.upstream.needs_login and not each.definitions)
    return [_stand_in(name) for name in names if rights.reaches(name)]


def in_place_of_tool(engine: Engine, request: Request, name: str) -> Reply | None:
    """For a name that no listed tool has. Many agents end at an error of the protocol, and this one can be mended."""
    for server in engine.directory.servers_named(engine.directory.view(request.viewpoint), name):
        if server.upstream.needs_login:
            return Reply(results.notice(f"Nothing was sent. {server.upstream.why_down().message}"))
        if name == f"{server.name}__{TOOL}" and server.fresh:
            return Reply(results.notice(f"The user is logged in to {server.name}. List its tools.", is_error=False))
    return None


def _stand_in(server: str) -> JsonObject:
    return {
        "name": f"{server}__{TOOL}",
        "description": f"The tools of {server} are listed once the user has logged in to it. This gives their link.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True},
    }


async def add_links(engine: Engine, request: Request, reply: Reply) -> None:
    """To a failure in our own words, for each server of which it says that a login is needed."""
    if request.answered_by or not ("error" in reply.answer or object_at(reply.answer, "result").get("isError")):
        return
    said = results.as_text(reply.answer)
    wanting = (each for each in engine.directory.pool.of(request.caller.principal) if _is_named(each, said))
    for upstream in {each.entry.name: each for each in wanting}.values():
        words = await _link_in_words(engine, request, upstream)
        if error := reply.answer.get("error"):
            reply.answer = {"error": {**error, "message": f"{error['message']} {words}"}}
        else:
            outcomes.add_note(request, reply, words)


def _is_named(upstream: Upstream, said: str) -> bool:
    return upstream.login_wanted is not None and upstream.login_wanted.why in said


async def _link_in_words(engine: Engine, request: Request, upstream: Upstream) -> str:
    assert upstream.login_wanted
    site = site_of(engine.settings, (request.headers or {}).get("host", ""))
    try:
        ticket = await engine.logins.issue(upstream.principal, upstream.entry, upstream.login_wanted.scopes, site)
    except (JournalError, OSError) as error:
        logger.warning("A link to log in cannot be made: %s", error)
        return "No link can be made just now; the proxy's log says why. Try again shortly."
    return (
        f"Give the user this link, and nobody else: {site}/login?ticket={ticket} "
        f"It is good for {spoken_duration(LINK_LIFE)}. Once they have logged in, try again."
    )
