"""What upstreams say outside any request, and who hears it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from mcp_durable.core import envelopes
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.live import ClientGone
from mcp_durable.gateway.connection import Connection, passes
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire import messages
from mcp_durable.wire.messages import METHOD_NOT_FOUND

TOOLS_CHANGED = "notifications/tools/list_changed"
LIST_CHANGES = {
    "toolsListChanged": TOOLS_CHANGED,
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}
_HANDSHAKE_WAIT = 10.0


@dataclass(eq=False)
class Hearer:
    """A legacy connection, or a modern `subscriptions/listen`."""

    caller: Caller
    tell: Callable[[str, JsonObject], object]
    lists: set[str]
    connection: Connection | None = None
    """Only a legacy one hears logs and takes questions outside its requests."""
    resources: dict[str, tuple[Upstream, str]] = field(default_factory=dict)
    """By the URI that the client knows: the upstream, and the URI there."""

    def wants(self, method: str, params: JsonObject) -> bool:
        if self.connection is None or method.startswith("notifications/tasks"):  # an upstream's tasks are not ours
            return False
        return method != "notifications/message" or passes(params.get("level"), self.connection.log_level)

    def shares(self, upstream: Upstream) -> bool:
        return (self.caller.principal, self.caller.envelope.isolation) == (upstream.principal, upstream.isolation)

    def owns(self, upstream: Upstream) -> bool:
        """A delegate hears what belongs to no request only from a server that is wholly in its scope."""
        return self.shares(upstream) and envelopes.lists(self.caller.chain, f"{upstream.entry.name}/*")


class Audience:
    def __init__(self) -> None:
        self.hearers: list[Hearer] = []
        self.on_tools_changed: Callable[[Upstream], None] = lambda upstream: None
        self._listings = 0
        self._ever_listed = False
        self._unsubscribing: set[asyncio.Task[JsonObject]] = set()

    def listener_for(self, upstream: Upstream) -> "_Listener":
        return _Listener(self, upstream)

    def of(self, connection: Connection) -> Hearer | None:
        return next((each for each in self.hearers if each.connection is connection), None)

    def add_legacy(self, connection: Connection) -> None:
        def tell(method: str, params: JsonObject) -> None:
            if connection.initialized.is_set():
                connection.send(messages.notification(method, params or None))

        if self.of(connection) is None:
            self.hearers.append(Hearer(connection.caller, tell, set(LIST_CHANGES.values()), connection))

    def remove(self, hearer: Hearer | None) -> None:
        if hearer in self.hearers:
            self.hearers.remove(hearer)
            for upstream, uri in hearer.resources.values():
                self._unsubscribing.add(task := asyncio.create_task(upstream.unsubscribe(uri)))
                task.add_done_callback(self._unsubscribed)

    def _unsubscribed(self, task: asyncio.Task[JsonObject]) -> None:
        self._unsubscribing.discard(task)
        if not task.cancelled():
            task.exception()  # an upstream that is gone has forgotten the subscription anyway

    @contextmanager
    def listing(self) -> Iterator[None]:
        """Tools that arrive during a listing are in it, and need no notice."""
        self._listings += 1
        try:
            yield
        finally:
            self._listings -= 1
            self._ever_listed = True

    def tools_arrived(self, upstream: Upstream | None) -> None:
        """A slow upstream has listed at last, or (`None`) the catalog was reloaded."""
        if upstream is None:
            for method in LIST_CHANGES.values():
                self.announce(None, method, {})
        elif self._ever_listed and not self._listings:
            self.announce(upstream, TOOLS_CHANGED, {})

    def announce(self, upstream: Upstream | None, method: str, params: JsonObject) -> None:
        for hearer in self.hearers:
            if method in hearer.lists and (upstream is None or hearer.shares(upstream)):
                hearer.tell(method, params)


@dataclass
class _Listener:
    audience: Audience
    upstream: Upstream

    def notified(self, method: str, params: JsonObject) -> None:
        audience, upstream = self.audience, self.upstream
        if method == TOOLS_CHANGED:
            audience.on_tools_changed(upstream)
        if method in LIST_CHANGES.values():
            audience.announce(upstream, method, params)
            return
        for hearer in audience.hearers:
            if method == "notifications/resources/updated":
                self._updated(hearer, params)
            elif hearer.owns(upstream) and hearer.wants(method, params):
                hearer.tell(method, params)

    def _updated(self, hearer: Hearer, params: JsonObject) -> None:
        """It may name a part of what was subscribed to."""
        changed = str(params.get("uri"))
        for shown, (upstream, uri) in hearer.resources.items():
            if upstream is self.upstream and changed.startswith(uri):
                hearer.tell("notifications/resources/updated", {**params, "uri": shown + changed[len(uri) :]})
                return

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        for hearer in self.audience.hearers[::-1]:
            if (connection := hearer.connection) and hearer.owns(self.upstream) and connection.can_ask(method):
                with suppress(ClientGone, TimeoutError):
                    # Servers ask for roots as soon as their own handshake is over, which may be before ours is.
                    await asyncio.wait_for(connection.initialized.wait(), _HANDSHAKE_WAIT)
                    return await connection.ask(method, params)
        return {"error": {"code": METHOD_NOT_FOUND, "message": f"No client can be asked {method} outside a request."}}
