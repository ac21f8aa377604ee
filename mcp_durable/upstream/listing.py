"""Reading every page of one of an upstream's listings.

It knows cursors, and the ways in which servers say that they have no such listing. How a page is asked for is left to
the caller. A listing that failed part of the way is an error, never a shorter listing.
"""

from collections.abc import Awaitable, Callable

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import messages

KEYS = {"tools": "tools", "prompts": "prompts", "resources": "resources", "resources/templates": "resourceTemplates"}
"""The member of a page that holds the items, for each kind of listing."""
_MOST_PAGES = 10_000


class BadListing(Exception):
    """Says what the server answered with."""


async def read_all(kind: str, ask: Callable[[JsonObject], Awaitable[JsonObject]], *, declared: bool) -> JsonObject:
    """Every page, merged into the first. `declared`: the server's capabilities say that it has this listing."""
    key = KEYS[kind]
    first: JsonObject | None = None
    items: list[object] = []
    cursors: set[str] = set()
    params: JsonObject = {}
    while len(cursors) < _MOST_PAGES:
        answer = await ask(params)
        page, error = object_at(answer, "result"), object_at(answer, "error")
        if not isinstance(page.get(key), list):
            if first is None and (not declared or error.get("code") == messages.METHOD_NOT_FOUND):
                return {key: []}
            raise BadListing(f"the error {error.get('message')}" if error else f'no "{key}" array')
        if first is None:
            first = {name: value for name, value in page.items() if name != "nextCursor"}
        cursor = page.get("nextCursor")
        if isinstance(cursor, str) and cursor in cursors:  # the pages go round in a circle
            return first | {key: items + [item for item in page[key] if item not in items]}
        items += page[key]
        if not isinstance(cursor, str) or not (cursor or page[key]):
            return first | {key: items}
        cursors.add(cursor)
        params = {"cursor": cursor}
    raise BadListing(f"more than {_MOST_PAGES} pages, which is the limit")
