"""What upstreams say outside any request, and who hears it.

Nobody hears another principal's upstream, and a delegate only a server that is wholly in its scope.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from mcp_durable.core import envelopes
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import TOOLS_CHANGED, ClientGone, Upstream
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.request import passes
from mcp_durable.platform.tasks import logged
from mcp_durable.wire import messages
from mcp_durable.wire.messages import METHOD_NOT_FOUND

LIST_CHANGES = {
    "toolsListChanged": TOOLS_CHANGED,
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}
_HANDSHAKE_WAIT = 10.0


@dataclass(eq=False)
class Subscriber:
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
        return self.shares(upstream) and envelopes.lists(self.caller.chain, f"{upstream.entry.name}/*")

    def resource_updated(self, source: Upstream, params: JsonObject) -> None:
        """It may name a part of what was subscribed to."""
        changed = str(params.get("uri"))
        for shown, (upstream, uri) in self.resources.items():
            if upstream is source and changed.startswith(uri):
                self.tell("notifications/resources/updated", {**params, "uri": shown + changed[len(uri) :]})
                return


class Audience:
    """The tool directory's `Clients`."""

    def __init__(self, owner: TaskGroup) -> None:
        self.subscribers: list[Subscriber] = []
        self._tasks = logged(owner, "Unsubscribing")
        self._listings = 0
        self._ever_listed = False

    def of(self, connection: Connection) -> Subscriber | None:
        return next((each for each in self.subscribers if each.connection is connection), None)

    def add_legacy(self, connection: Connection) -> None:
        def tell(method: str, params: JsonObject) -> None:
            if connection.initialized.is_set():
                connection.send(messages.notification(method, params or None))

        if self.of(connection) is None:
            self.subscribers.append(Subscriber(connection.caller, tell, set(LIST_CHANGES.values()), connection))

    def remove(self, subscriber: Subscriber | None) -> None:
        if subscriber in self.subscribers:
            self.subscribers.remove(subscriber)
            for upstream, uri in subscriber.resources.values():
                self._tasks.start(_unsubscribe, upstream, uri)

    @contextmanager
    def listing(self) -> Iterator[None]:
        """Tools that arrive during a listing are in it, and need no notice."""
        self._listings += 1
        try:
            yield
        finally:
            self._listings -= 1
            self._ever_listed = True

    def tools_changed(self, upstream: Upstream | None) -> None:
        """A slow upstream has listed at last, or (`None`) the catalog was reloaded."""
        if upstream is None:
            for method in LIST_CHANGES.values():
                self.announce(None, method, {})
        elif self._ever_listed and not self._listings:
            self.announce(upstream, TOOLS_CHANGED, {})

    def announce(self, upstream: Upstream | None, method: str, params: JsonObject) -> None:
        for subscriber in self.subscribers:
            if method in subscriber.lists and (upstream is None or subscriber.shares(upstream)):
                subscriber.tell(method, params)

    def notified(self, upstream: Upstream, method: str, params: JsonObject) -> None:
        if method in LIST_CHANGES.values():
            self.announce(upstream, method, params)
            return
        for subscriber in self.subscribers:
            if method == "notifications/resources/updated":
                subscriber.resource_updated(upstream, params)
            elif subscriber.owns(upstream) and subscriber.wants(method, params):
                subscriber.tell(method, params)

    async def asked(self, upstream: Upstream, method: str, params: JsonObject) -> JsonObject:
        for subscriber in self.subscribers[::-1]:
            if (connection := subscriber.connection) and subscriber.owns(upstream) and connection.can_ask(method):
                with suppress(ClientGone, TimeoutError):
                    # Servers ask for roots as soon as their own handshake is over, which may be before ours is.
                    with anyio.fail_after(_HANDSHAKE_WAIT):
                        await connection.initialized.wait()
                    return await connection.ask(method, params)
        return {"error": {"code": METHOD_NOT_FOUND, "message": f"No client can be asked {method} outside a request."}}


async def _unsubscribe(upstream: Upstream, uri: str) -> None:
    with suppress(DurableError):  # an upstream that is gone has forgotten the subscription anyway
        await upstream.unsubscribe(uri)
