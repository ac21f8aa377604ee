"""The tools of a wrapped server, whose listings pass through to its client page by page.

It learns from those pages, and asks the server itself only when a call needs what no page has shown. A tool that the
server does not list can still be called, as a write, unless that could be a way round a rule or a pin.
"""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import patterns
from mcp_durable.core.calls import UNLISTED
from mcp_durable.core.hints import selector
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.tools.names import keep_names
from mcp_durable.tools.server_tools import LONGEST_WAIT, Definition, ServerTools, by_name
from mcp_durable.tools.tool import Tool
from mcp_durable.upstream.contract import ClientIdentity, UpstreamError
from mcp_durable.upstream.listing import BadListing, Tally


def under_own_names(tools: Iterable[Tool], settings: Settings) -> dict[str, Tool]:
    """By listed name. Only a `rename` rule changes one."""
    by_pair = {(tool.entry.name, tool.name): tool for tool in tools}
    renames = {pair: tool.rule.rename for pair, tool in by_pair.items() if tool.rule.rename}
    names = keep_names(list(by_pair), max_length=settings.max_name_length, renames=renames)
    return {names[pair]: tool for pair, tool in by_pair.items()}


@dataclass
class _Pages:
    """A listing that a client is part of the way through."""

    notices: int
    """How often the server had announced a change when it began."""
    tally: Tally
    next_cursor: object = None
    in_turn: bool = True
    """No page was left out."""
    listed: list[JsonObject] = field(default_factory=list)
    tools: dict[tuple[str, bool], Tool] = field(default_factory=dict)
    """By listed name, and by whether the client is modern."""


class WrappedTools:
    def __init__(self, server: ServerTools, settings: Settings) -> None:
        self.server = server
        self._settings = settings
        self._pages: _Pages | None = None
        self._failed_at: int | None = None
        """The count of notices when our own listing failed. It is not tried again before the next."""
        self._line = asyncio.Lock()

    async def take_page(
        self, cursor: object, page: JsonObject, client: ClientIdentity, notices: int
    ) -> dict[str, Tool]:
        """The page's tools, by listed name. `notices` is the server's count from before the page was asked for."""
        server, definitions = self.server, by_name(page["tools"])
        pages = self._add_page(cursor, page, notices)
        if pages.in_turn and pages.next_cursor is None:
            self._pages = None
            await server.take_listing({**page, "tools": pages.listed})
            if pages.notices != server.notices:
                server.mark_stale()
        elif not server.lists(definitions) and any(map(server.is_pinned, definitions)):
            await server.refresh(client).wait()  # pins are reviewed against a whole listing
        described = (self._describe(name, each, client) for name, each in definitions.items())
        tools = under_own_names(filter(None, described), self._settings)
        pages.tools |= {(name, client.modern): tool for name, tool in tools.items()}
        return tools

    def _add_page(self, cursor: object, page: JsonObject, notices: int) -> _Pages:
        pages = self._pages
        if pages is None or cursor is None or pages.notices != notices:
            pages = self._pages = _Pages(notices, Tally("tools", self.server.upstream.limits))
        pages.in_turn &= cursor == pages.next_cursor
        pages.next_cursor = page.get("nextCursor")
        try:
            pages.tally.add(page)
        except BadListing as bad:
            self._pages = None
            raise self.server.upstream.bad_listing("tools/list", bad) from None
        pages.listed += page["tools"]
        return pages

    def _describe(self, name: str, definition: Definition, client: ClientIdentity) -> Tool | None:
        server = self.server
        if server.is_pinned(name) and not server.lists({name: definition}):
            return None
        tool = server.describe(name, definition, modern=client.modern)
        return tool and replace(tool, fresh=name not in server.pending)

    def on_a_page(self, name: str, client: ClientIdentity) -> Tool | None:
        """Of a listing that is under way, and still holds."""
        pages = self._pages
        return pages.tools.get((name, client.modern)) if pages and pages.notices == self.server.notices else None

    async def learn_of(self, name: str, client: ClientIdentity) -> None:
        """Wait until as much is known of this tool as will be. Those who wait go on in the order in which they came."""
        server = self.server
        async with self._line:
            if server.fresh or self.on_a_page(name, client) or self._failed_at == server.notices:
                return
            fetched = server.refresh(client)
            # With a copy of its listing, a call can be accepted, and held until the server is up.
            with suppress(UpstreamError), anyio.move_on_after(LONGEST_WAIT if server.definitions else math.inf):
                await server.upstream.ready()
            if server.upstream.up:
                with anyio.move_on_after(LONGEST_WAIT):
                    await fetched.wait()
            if server.upstream.up and not server.fresh:
                self._failed_at = server.notices

    def unlisted(self, name: str, client: ClientIdentity, earlier: Tool | None) -> Tool | None:
        """`earlier` is the tool as an outdated listing had it. Its keys are still mapped back; its hints are void."""
        own_name = earlier.name if earlier else name
        if self.server.is_pinned(own_name) or (earlier is None and self._may_pass_for_another(name)):
            return None
        definition: JsonObject = {**earlier.definition, "annotations": {}} if earlier else {"name": name}
        tool = self.server.describe(own_name, Definition(definition, UNLISTED), modern=client.modern)
        if tool is None or tool.rule.rename not in (None, name):
            return None
        return replace(tool, fresh=True)

    def _may_pass_for_another(self, name: str) -> bool:
        """A lenient server would run `Wipe` as `wipe`, and no rule for `wipe` would have seen it."""
        server, rule_for, spelling = self.server, self._settings.rule_for, patterns.loose(name)
        alike = [each for each in server.definitions or {} if patterns.loose(each) == spelling]
        hints = (server.rulebook.judge(each, server.definition(each).tool)[0] for each in alike)
        own_rule = rule_for(server.name, name)
        if any(rule_for(server.name, *each) != own_rule for each in zip(alike, hints, strict=True)):
            return True
        named = (selector(each).names for each in self._settings.tools)
        return any(patterns.misses_by_spelling(each, f"{server.name}/{name}") for each in named)
