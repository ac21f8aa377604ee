"""One upstream's tools: as it lists them, or as it last did, and as clients get them."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass, Rule, effect_class, rule_for
from mcp_durable.engine import pins
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.schemas import Sanitized, sanitize
from mcp_durable.upstream.contract import ClientProfile, Peer
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)


def rule_of(settings: Settings, server: str, tool: str) -> Rule:
    rule = rule_for(settings.tools, server, tool)
    if rule.record is None and settings.record == "digests":
        return rule.model_copy(update={"record": "digests"})
    return rule


@dataclass(eq=False)
class Tool:
    shelf: "Shelf"
    name: str
    """At the upstream."""
    definition: JsonObject
    digest: str
    rule: Rule
    sanitized: Sanitized
    withheld: str | None

    @property
    def entry(self) -> ServerEntry:
        return self.shelf.upstream.entry

    @cached_property
    def label(self) -> str:
        return f"{self.entry.name}/{self.name}"

    @cached_property
    def effect_class(self) -> EffectClass:
        return effect_class(self.definition, self.rule, trust_annotations=self.entry.trust_annotations)

    @cached_property
    def checkpoint(self) -> JsonObject:
        """The part that all its calls share."""
        return {
            "tool": self.digest,
            "entry": self.shelf.entry_digest,
            "rule": self.rule.written(),
            "transport": self.entry.transport,
            "credentials": list(self.entry.credential_origin),
        }

    def listed(self, name: str) -> JsonObject:
        listed = {**(self.sanitized.tool or {}), "name": name}
        if self.rule.job:  # the call ends with a poll's result, which the start's schema does not describe
            listed.pop("outputSchema", None)
        required = listed["inputSchema"].get("required")
        if isinstance(required, list) and self.rule.idempotency_arg in required:  # we fill it
            rest = [each for each in required if each != self.rule.idempotency_arg]
            listed["inputSchema"] = {**listed["inputSchema"], "required": rest}
        return listed


class Shelf:
    def __init__(self, upstream: Upstream, journal: Journal, settings: Settings, on_change: Callable[[], None]) -> None:
        self.upstream = upstream
        self.entry_digest = upstream.entry.format_2_digest(journal.key)
        self.definitions: dict[str, tuple[JsonObject, str]] | None = None
        """With their digests, by name."""
        self.nameless = 0
        self.extras: JsonObject = {}
        """The listing's other fields."""
        self.fresh = False
        """The upstream itself gave this listing, and has not said since that it changed."""
        self.overdue = False
        self.problem: str | None = None
        self.pending: set[str] = set()
        self._journal = journal
        self._settings = settings
        self._on_change = on_change
        self._stored_peer: Peer | None = None
        self._tools: dict[bool, list[Tool]] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._notices = 0
        # One stored copy for each credential. Every local workspace has the same user's.
        owner = "local" if upstream.principal.startswith("local:") else jsontext.digest(upstream.principal)
        self._fact = f"listing/{upstream.entry.identity}/{owner}"
        self.loaded = asyncio.create_task(self._load_stored())

    @property
    def peer(self) -> Peer | None:
        return self.upstream.peer or self._stored_peer

    def tools(self, *, modern: bool) -> list[Tool]:
        """All but the hidden and the disabled."""
        if modern not in self._tools:
            entry, settings = self.upstream.entry, self._settings
            self._tools[modern] = tools = []
            for name, (definition, digest) in (self.definitions or {}).items():
                rule = rule_of(settings, entry.name, name)
                if entry.offers(name) and not rule.hide:
                    sanitized = sanitize(definition, settings.schema_profile, modern=modern)
                    changed = (
                        f"its definition changed; review it, then run: mcp-durable tools --accept {entry.name}/{name}"
                    )
                    withheld = changed if name in self.pending else sanitized.withheld
                    tools.append(Tool(self, name, definition, digest, rule, sanitized, withheld))
        return self._tools[modern]

    def _pinned(self, name: str) -> bool:
        pin = rule_for(self._settings.tools, self.upstream.entry.name, name).pin
        return pin if pin is not None else self._settings.pin or self.upstream.entry.pin

    def _changed(self) -> None:
        self._tools = {}
        self._on_change()

    def _take(self, listed: list[JsonObject]) -> dict[str, tuple[JsonObject, str]]:
        named = [
            each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str) and each["name"]
        ]
        self.nameless = len(listed) - len(named)
        # Of two tools with one name, servers run the later.
        return {each["name"]: (each, jsontext.digest(each)) for each in named}

    async def _load_stored(self) -> None:
        identity = self.upstream.entry.identity
        with suppress(JournalError):
            stored, pending = await self._journal.read(
                lambda tx: (tx.fact(self._fact), pins.still_pending(tx, identity))
            )
            if stored and stored["entry"] == self.entry_digest and self.definitions is None:
                self._stored_peer = Peer(**stored["peer"])
                self.definitions = self._take(stored["tools"])
                self.pending = set(filter(self._pinned, pending))
                self._changed()

    def mark_stale(self) -> None:
        self.fresh = False
        self._notices += 1

    def refresh(self, client: ClientProfile | None) -> asyncio.Task[None]:
        """The task never fails: what went wrong is in `problem`."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch(client))
        return self._fetching

    def close(self) -> None:
        for task in filter(None, (self.loaded, self._fetching)):
            task.cancel()

    async def _fetch(self, client: ClientProfile | None) -> None:
        try:
            for _ in range(3):  # a listing that a change notice overtook may be out of date
                notices = self._notices
                listing = await self.upstream.list_all("tools", client)
                if notices == self._notices:
                    break
        except DurableError as error:
            if error.message not in (self.problem, self.upstream.problem):
                logger.warning("%s", error.message)
            self.problem = error.message
            await self.loaded
            return
        listed = listing.pop("tools")
        definitions = self._take(listed)
        pending = (
            await self._record(listed, definitions)
            if definitions != self.definitions or not self.fresh
            else self.pending
        )
        differs = (definitions, pending) != (self.definitions, self.pending)
        self.definitions, self.pending, self.extras = definitions, pending, listing
        self.fresh, self.problem = True, None
        if differs:
            self._changed()

    async def _record(self, listed: list[JsonObject], definitions: dict[str, tuple[JsonObject, str]]) -> set[str]:
        """Store the listing, and return the pinned tools that changed. Without the journal, that is all of them."""
        peer = self.upstream.peer
        stored = {"entry": self.entry_digest, "peer": peer and asdict(peer), "tools": listed}

        def record(tx: Tx) -> set[str]:
            if peer and tx.fact(self._fact) != stored:
                tx.set_fact(self._fact, stored)
            return pins.review(tx, self.upstream.entry, definitions, self._pinned)

        recorded = self._journal.write(record)
        if not (pinned := set(filter(self._pinned, definitions))):
            return pinned
        try:
            return await recorded
        except JournalError:
            return pinned
