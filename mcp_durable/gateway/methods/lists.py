"""The resources, templates and prompts of a catalog's servers, as one listing each.

A server that fails or stays silent costs only its own items. But if that leaves nothing, the listing fails: it is not
known to be empty.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio

from mcp_durable.core import uris
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import LONGEST_WAIT, Engine, ServerTools
from mcp_durable.gateway.ownership import Ownership
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions

logger = logging.getLogger(__name__)

KINDS = {
    "prompts": ("prompts", "name", "prompt"),
    "resources": ("resources", "uri", "resource"),
    "resources/templates": ("resourceTemplates", "uriTemplate", "resource"),
}
"""The member that holds the items, the one that names an item, and what a scope calls it."""

_WAIT_BEFORE_LINKS = 1.0
_LONGEST_LISTING = 45.0
"""For a server that keeps sending pages. Most clients give up at 60 s."""


def list_fields(listings: Sequence[JsonObject]) -> JsonObject:
    """What several listings say besides their items. The whole is fresh for as long as every part is."""
    merged = {name: value for listing in listings for name, value in listing.items()}
    if "_meta" in merged:
        merged["_meta"] = {name: each for listing in listings for name, each in object_at(listing, "_meta").items()}
        merged["_meta"].pop(revisions.SERVER_INFO, None)
    if "ttlMs" in merged:
        lives = [listing.get("ttlMs") for listing in listings]
        merged["ttlMs"] = min(life if isinstance(life, int) and life > 0 else 0 for life in lives)
    if "cacheScope" in merged:
        merged["cacheScope"] = "private"  # what a caller is shown depends on its scope
    return merged


class CatalogLists:
    def __init__(self, engine: Engine, ownership: Ownership) -> None:
        self._directory = engine.directory
        self._ownership = ownership

    async def list_all(self, request: Request, kind: str) -> JsonObject:
        """Raises `DurableError`."""
        key, label, scope = KINDS[kind]
        listings, failures = await self._ask_all(request, kind)
        self._ownership.listed(request.viewpoint)
        items, rights = [], request.rights
        for server, listing in listings.items():
            for item in listing.pop(key):
                name = object_at(item).get(label)
                if not isinstance(name, str) or not isinstance(item.get("name"), str):
                    continue  # a client would refuse the whole listing for it
                shown = self._shown(request, kind, server, name)
                if rights.lists(f"{server}/{scope}:{name}"):
                    items.append({**item, label: shown})
        if failures and not items:
            raise failures[0]
        return {**list_fields(list(listings.values())), key: items}

    def _shown(self, request: Request, kind: str, server: str, name: str) -> str:
        if kind == "prompts":
            return f"{server}__{name}"
        if kind == "resources":
            return self._ownership.shown(request.viewpoint, server, name)
        return self._ownership.shown_template(request.viewpoint, server, name)

    async def _ask_all(self, request: Request, kind: str) -> tuple[dict[str, JsonObject], list[DurableError]]:
        """The listings in the catalog's order, and the failures of the servers that this caller could have heard."""
        servers = self._directory.view(request.viewpoint).servers
        listings: dict[str, JsonObject] = {}
        failures: list[DurableError] = []
        never_met: list[DurableError] = []

        async def ask(server: ServerTools) -> None:
            try:
                listings[server.name] = await _listing_of(server, kind, request, alone=len(servers) == 1)
            except DurableError as error:
                server.upstream.left_out |= not server.upstream.up
                if not request.rights.reaches(server.name):
                    return
                if server.peer is None:
                    never_met.append(error)
                elif kind.partition("/")[0] in server.peer.capabilities:
                    logger.warning("%s", error.message)
                    failures.append(error)

        async with anyio.create_task_group() as asking:
            for server in servers:
                asking.start_soon(ask, server)
        # Some clients drop all our tools if a listing fails. A server that may have none must not cost the others that.
        if not listings:
            failures += never_met
        return {server.name: listings[server.name] for server in servers if server.name in listings}, failures

    async def learn_owners(self, request: Request) -> None:
        """Whose the listed URIs and templates are."""

        async def learn(kind: str) -> None:
            with suppress(DurableError):
                await self.list_all(request, kind)

        self._ownership.listed(request.viewpoint).asked = True
        async with anyio.create_task_group() as listing:
            listing.start_soon(learn, "resources")
            listing.start_soon(learn, "resources/templates")

    async def with_links_shown(self, request: Request, server: str, result: JsonObject) -> JsonObject:
        """A server's result, with each URI in it as this client can read it."""
        ownership, at = self._ownership, request.viewpoint
        if not ownership.matters:
            return result
        ownership.note_links(at, server, result)
        if not uris.found_in(result):
            return result
        if not ownership.listed(at).asked:  # what is listed goes first, as it would on any other worker
            with anyio.move_on_after(_WAIT_BEFORE_LINKS):
                await self.learn_owners(request)
        return uris.in_result(result, partial(ownership.shown_link, at, server))


async def _listing_of(server: ServerTools, kind: str, request: Request, *, alone: bool) -> JsonObject:
    """One that never came up is not waited for twice, unless it is still starting and holds up no other."""
    upstream = server.upstream
    if not upstream.up and (server.problem or (server.overdue and not alone)):
        raise upstream.why_down()
    await upstream.ready(_LONGEST_LISTING if alone else LONGEST_WAIT)
    with anyio.move_on_after(_LONGEST_LISTING):
        return await upstream.list_all(kind, request.client, page_timeout=LONGEST_WAIT)
    raise DurableError(f"Server {server.name} had not finished its listing after {_LONGEST_LISTING:.0f} s.")
