"""Reading every page of one of an upstream's listings.

It knows cursors, and the ways in which servers say that they have no such listing. How a page is asked for is left to
the caller. A listing that failed part of the way is an error, never a shorter listing.
"""

from collections.abc import Awaitable, Callable

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import footprint
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import messages

KEYS = {"tools": "tools", "prompts": "prompts", "resources": "resources", "resources/templates": "resourceTemplates"}
"""The member of a page that holds the items, for each kind of listing."""
_MOST_PAGES = 10_000
MOST_TOOLS = 10_000


class BadListing(Exception):
    """Says what the server answered with. Its own words are only in `said`."""

    def __init__(self, what: str, said: object = "") -> None:
        super().__init__(what)
        self.said = str(said)


class Tally:
    """The pages of one listing may together take as much memory as one message."""

    def __init__(self, kind: str, limits: messages.Limits) -> None:
        self._kind = kind
        self._most_memory = limits.memory
        self._pages = self._items = self._memory = 0

    def add(self, page: JsonObject) -> None:
        """Raises `BadListing` once the listing is past a limit."""
        self._pages += 1
        self._items += len(page[KEYS[self._kind]])
        if self._pages > 1 or page.get("nextCursor") is not None:
            self._memory += footprint(jsontext.encode(page)).memory
        if self._memory > self._most_memory:
            limit = f"the limit is {self._most_memory} (it rises with max_frame_size)"
            raise BadListing(f"pages that would take at least {self._memory} bytes of memory; {limit}")
        if self._kind == "tools" and self._items > MOST_TOOLS:
            raise BadListing(f"at least {self._items} tools; the limit is {MOST_TOOLS}")
        if self._pages > _MOST_PAGES:
            raise BadListing(f"more than {_MOST_PAGES} pages, which is the limit")


async def read_all(
    kind: str, ask: Callable[[JsonObject], Awaitable[JsonObject]], *, declared: bool, limits: messages.Limits
) -> JsonObject:
    """Every page, merged into the first. `declared`: the server's capabilities say that it has this listing."""
    key, tally = KEYS[kind], Tally(kind, limits)
    first: JsonObject | None = None
    items: list[object] = []
    cursors: set[str] = set()
    params: JsonObject = {}
    while True:
        answer = await ask(params)
        page, error = object_at(answer, "result"), object_at(answer, "error")
        if not isinstance(page.get(key), list):
            if first is None and (not declared or error.get("code") == messages.METHOD_NOT_FOUND):
                return {key: []}
            if first is not None and params["cursor"] == "":  # many servers write that for "no more"
                return first | {key: items}
            raise BadListing("an error", error.get("message")) if error else BadListing(f'no "{key}" array')
        if first is None:
            first = {name: value for name, value in page.items() if name != "nextCursor"}
        cursor = page.get("nextCursor")
        if isinstance(cursor, str) and cursor in cursors:  # the pages go round in a circle
            known = set(map(jsontext.canonical, items))
            return first | {key: items + [item for item in page[key] if jsontext.canonical(item) not in known]}
        tally.add(page)
        items += page[key]
        if not isinstance(cursor, str) or not (cursor or page[key]):
            return first | {key: items}
        cursors.add(cursor)
        params = {"cursor": cursor}
