"""One upstream's tools, as it lists them or as it last did.

The journal keeps a copy of each listing, so that a slow server's tools can be shown at once. That copy is never
`fresh`, and a call is sent only on a fresh listing.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

import anyio

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext, principals
from mcp_durable.core.calls import UNLISTED
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.platform import shells
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.schemas import sanitize
from mcp_durable.tools import pins
from mcp_durable.tools.rulebook import Rulebook
from mcp_durable.tools.tool import Tool, rule_of
from mcp_durable.upstream.contract import ClientIdentity, Peer, UpstreamError
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)

LONGEST_WAIT = 9.5
"""For a listing that a client has not asked for, or that is one of several."""
_MOST_RELISTINGS = 3


class Definition(NamedTuple):
    tool: JsonObject
    digest: str


def by_name(listed: list[JsonObject]) -> dict[str, Definition]:
    """Of two tools with one name, servers run the later."""
    return {each["name"]: Definition(each, jsontext.digest(each)) for each in listed if _has_name(each)}


def _has_name(tool: object) -> bool:
    name = object_at(tool).get("name")
    return isinstance(name, str) and bool(name)


class ServerTools:
    def __init__(
        self,
        tasks: Subtasks,
        upstream: Upstream,
        journal: Journal,
        settings: Settings,
        on_change: Callable[[], None],
        on_fetched: Callable[[], None],
        *,
        wrapped: bool,
    ) -> None:
        self.upstream = upstream
        self.name = upstream.entry.name
        self.definitions: dict[str, Definition] | None = None
        """By name. `None` until the upstream or the journal has given some."""
        self.nameless = 0
        self.extras: JsonObject = {}
        """The listing's other fields."""
        self.fresh = False
        """The upstream itself gave this listing, and has not said since that it changed."""
        self.overdue = False
        """It has kept a listing waiting in vain."""
        self.problem: str | None = None
        """Why it has no fresh listing, for an operator. It may quote the server."""
        self.outage = ""
        """The same in words that may be stored, and shown to anyone."""
        self.pending: set[str] = set()
        """Pinned tools whose change nobody has accepted."""
        self.notices = 0
        """How often its listing may have changed."""
        self.copy_loaded = anyio.Event()
        self._tasks = tasks
        self._journal = journal
        self._settings = settings
        self._wrapped = wrapped
        self._on_change = on_change
        self._on_fetched = on_fetched
        self._stored_peer: Peer | None = None
        self._tools: dict[bool, list[Tool]] = {}
        self._fetched: anyio.Event | None = None
        # One stored copy for each credential. Every local workspace has the same user's.
        owner = "local" if upstream.principal.startswith(principals.LOCAL) else jsontext.digest(upstream.principal)
        self._fact = f"listing/{upstream.entry.identity}/{owner}"
        self._entry_digest = upstream.entry.format_2_digest(journal.key)
        tasks.start(self._load_copy)

    @property
    def peer(self) -> Peer | None:
        return self.upstream.peer or self._stored_peer

    @property
    def rulebook(self) -> Rulebook:
        info, trusted = self.peer.info if self.peer else {}, self.upstream.entry.trust_annotations
        return Rulebook(self._settings, self.name, info, lambda name: self.definition(name).tool, trusted=trusted)

    def definition(self, name: str) -> Definition:
        return (self.definitions or {}).get(name) or Definition({}, UNLISTED)

    def lists(self, definitions: Mapping[str, Definition]) -> bool:
        """Whether a fresh listing has each of these just so."""
        return self.fresh and all(self.definition(name).digest == each.digest for name, each in definitions.items())

    def tools(self, *, modern: bool) -> list[Tool]:
        """All but the hidden and the disabled."""
        if modern not in self._tools:
            described = (self.describe(name, each, modern=modern) for name, each in (self.definitions or {}).items())
            self._tools[modern] = [tool for tool in described if tool]
        return self._tools[modern]

    def describe(self, name: str, listed: Definition, *, modern: bool) -> Tool | None:
        definition, digest = listed
        hints, rule = self.rulebook.judge(name, definition)
        if rule.hide or not self.upstream.entry.offers(name):
            return None
        sanitized = sanitize(definition, self._settings.schema_profile, modern=modern, keep_draft_7=self._wrapped)
        withheld = sanitized.withheld
        if name in self.pending:
            accept = shells.command_line(["mcp-durable", "tools", "--accept", f"{self.name}/{name}"])
            withheld = f"its definition changed; review it, then run: {accept}"
        fresh = self.fresh and name not in self.pending
        return Tool(self.upstream, name, definition, digest, hints, rule, sanitized, withheld, fresh)

    def mark_stale(self) -> None:
        if self.fresh:
            self._set_fresh(False)
        self.notices += 1

    def _set_fresh(self, fresh: bool) -> None:
        self.fresh = fresh
        for tools in self._tools.values():
            for tool in tools:
                tool.fresh = fresh and tool.name not in self.pending

    def refresh(self, client: ClientIdentity | None) -> anyio.Event:
        """Ask the upstream, unless it is being asked. Once the event is set, what went wrong is in `problem`."""
        if self._fetched is None or self._fetched.is_set():
            self._fetched = anyio.Event()
            self._tasks.start(self._refresh, client, self._fetched)
        return self._fetched

    async def _refresh(self, client: ClientIdentity | None, fetched: anyio.Event) -> None:
        try:
            await self.take_listing(await self._list(client))
        except DurableError as error:
            if error.message != self.outage and (self.upstream.up or not self.upstream.problem):
                logger.warning("%s", error.message)
            self.problem = error.for_operator if isinstance(error, UpstreamError) else error.message
            self.outage = error.message
            await self.copy_loaded.wait()
        except Exception:  # one server's listing must cost only that server
            logger.exception("Listing the tools of %s failed unexpectedly", self.name)
            self.problem = self.outage = f"The tools of {self.name} could not be read; see the worker's log."
        finally:
            fetched.set()
            self._on_fetched()

    async def _list(self, client: ClientIdentity | None) -> JsonObject:
        """A listing that a change notice overtook may be out of date."""
        for _ in range(_MOST_RELISTINGS):
            notices = self.notices
            listing = await self.upstream.list_all("tools", client)
            if notices == self.notices:
                break
        return listing

    async def take_listing(self, listing: JsonObject) -> None:
        listed = listing.pop("tools")
        definitions = by_name(listed)
        self.nameless = len(listed) - sum(map(_has_name, listed))
        pending = self.pending
        if definitions != self.definitions or not self.fresh:
            pending = await self._store(listed, definitions)
        differs = (definitions, pending) != (self.definitions, self.pending)
        self.definitions, self.pending, self.extras = definitions, pending, listing
        if differs:
            self._set_fresh(False)  # whoever holds one of the old tools must not send on it
            self._tools = {}
        self._set_fresh(True)
        self.problem, self.outage = None, ""
        if differs:
            self._on_change()

    def is_pinned(self, name: str) -> bool:
        by_rule = rule_of(self._settings, self.name, name).pin
        if by_rule is not None:
            return by_rule
        return self._settings.pin or self.upstream.entry.pin

    async def _load_copy(self) -> None:
        def read(tx: Tx) -> tuple[JsonObject | None, set[str]]:
            return tx.fact(self._fact), pins.still_pending(tx, self.upstream.entry)

        with suppress(JournalError):
            copy, pending = await self._journal.read(read)
            if copy and copy["entry"] == self._entry_digest and self.definitions is None:
                self._stored_peer = Peer(**copy["peer"])
                self.definitions = by_name(copy["tools"])
                self.pending = set(filter(self.is_pinned, pending))
                self._tools = {}
                self._on_change()
        self.copy_loaded.set()

    async def _store(self, listed: list[JsonObject], definitions: dict[str, Definition]) -> set[str]:
        """Keep a copy, and return the pinned tools that changed. Without the journal, that is all of them."""
        peer = self.upstream.peer
        copy: JsonObject = {
            "entry": self._entry_digest,
            "peer": peer and asdict(replace(peer, said={})),
            "tools": listed,
        }
        copy["trust_annotations"] = self.upstream.entry.trust_annotations

        def store(tx: Tx) -> set[str]:
            if peer and tx.fact(self._fact) != copy:
                tx.set_fact(self._fact, copy)
            return pins.review(tx, self.upstream.entry, definitions, self.is_pinned)

        stored = self._journal.write(store, locking=pins.LOCK)
        pinned = set(filter(self.is_pinned, definitions))
        if pinned:
            with suppress(JournalError):
                return await stored
        return pinned
