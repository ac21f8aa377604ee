"""What upstreams say outside any request, and who hears it.

Nobody hears another principal's upstream. A delegate hears only a server that is wholly in its scope, only what its own
subtree must have caused, and only while its token lives. A user hears only a server that their roles reach now.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from mcp_durable.core import envelopes, jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import may_see
from mcp_durable.core.rights import Rights
from mcp_durable.engine.callers import BadToken, Caller
from mcp_durable.engine.engine import TOOLS_CHANGED, ClientGone, Engine, JournalError, Upstream, serves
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
_UPDATED = "notifications/resources/updated"
_HANDSHAKE_WAIT = 10.0
_MOST_HELD_BYTES = 2 * 2**20


@dataclass(eq=False)
class Subscriber:
    """A legacy connection, or a modern `subscriptions/listen`."""

    caller: Caller
    engine: Engine
    tell: Callable[[str, JsonObject], object]
    lists: set[str]
    connection: Connection | None = None
    """Only a legacy one hears logs and takes questions outside its requests."""
    show: Callable[[str, str], str] | None = None
    """For a legacy one: how it is to be shown a server's URI that it has not subscribed to."""
    resources: dict[str, tuple[Upstream, str]] = field(default_factory=dict)
    """By the URI that the client knows: the upstream, and the URI there."""
    held: list[tuple[str, JsonObject]] = field(default_factory=list)
    """What waits for the word that its token still lives."""
    held_bytes: int = 0

    @property
    def user(self) -> tuple[str, str]:
        return self.caller.principal, self.caller.envelope.isolation

    @property
    def rights(self) -> Rights:
        return self.engine.rights(self.caller)

    def wants(self, method: str, params: JsonObject) -> bool:
        if self.connection is None or method.startswith("notifications/tasks"):  # an upstream's tasks are not ours
            return False
        return method != "notifications/message" or passes(params.get("level"), self.connection.log_level)

    def shares(self, upstream: Upstream) -> bool:
        return self.user == (upstream.principal, upstream.isolation)

    def uses(self, upstream: Upstream) -> bool:
        """Of its principal's upstreams, another client's is none of its business."""
        client = self.connection.client if self.connection else None
        return client is None or serves(upstream, client)

    def owns(self, upstream: Upstream) -> bool:
        return (
            self.shares(upstream)
            and self.uses(upstream)
            and envelopes.lists(self.caller.chain, f"{upstream.entry.name}/*")
            and self.rights.reaches(upstream.entry.name)
        )

    def has_all_of(self, upstream: Upstream) -> bool:
        return self.rights.roles_list(f"{upstream.entry.name}/*")

    def may_read(self, upstream: Upstream, uri: object) -> bool:
        """Its roles may have changed since it subscribed."""
        return (rights := self.rights).roles is None or rights.reads(upstream.entry.name, str(uri))

    def hears(self, upstream: Upstream, whose: str | None) -> bool:
        return may_see(self.caller.envelope.path, whose) and self.owns(upstream)

    def update_as_shown(self, source: Upstream, params: JsonObject) -> JsonObject | None:
        """`None` unless it has subscribed to that resource, or to one that it is a part of."""
        changed = str(params.get("uri"))
        for shown, (upstream, uri) in self.resources.items():
            if upstream is source and changed.startswith(uri):
                return {**params, "uri": shown + changed[len(uri) :]}
        return None


class Subscribers:
    """Oldest first among those of one principal."""

    def __init__(self) -> None:
        self.by_connection: dict[Connection, Subscriber] = {}
        self._by_user: dict[tuple[str, str], dict[Subscriber, None]] = {}

    def __iter__(self) -> Iterator[Subscriber]:
        return iter([each for group in self._by_user.values() for each in group])

    def __contains__(self, subscriber: Subscriber) -> bool:
        return subscriber in self._by_user.get(subscriber.user, ())

    def sharing(self, upstream: Upstream) -> list[Subscriber]:
        return [each for each in self._by_user.get((upstream.principal, upstream.isolation), ()) if each.uses(upstream)]

    def append(self, subscriber: Subscriber) -> None:
        self._by_user.setdefault(subscriber.user, {})[subscriber] = None
        if subscriber.connection:
            self.by_connection[subscriber.connection] = subscriber

    def remove(self, subscriber: Subscriber) -> None:
        del self._by_user[subscriber.user][subscriber]
        if not self._by_user[subscriber.user]:
            del self._by_user[subscriber.user]
        if subscriber.connection:
            del self.by_connection[subscriber.connection]


class Audience:
    """The tool directory's `Clients`."""

    def __init__(self, owner: TaskGroup, lives: Callable[[str], Awaitable[bool]]) -> None:
        """`lives` asks the journal about the envelope at a path."""
        self.subscribers = Subscribers()
        self._lives = lives
        self._tasks = logged(owner, "Telling a subscriber")
        self._listings = 0
        self._ever_listed = False

    def of(self, connection: Connection) -> Subscriber | None:
        return self.subscribers.by_connection.get(connection)

    async def lives(self, owner: str) -> bool:
        """A token that cannot be checked is not honoured."""
        with suppress(JournalError):
            return await self._lives(owner)
        return False

    def add_legacy(self, connection: Connection, show: Callable[[str, str], str]) -> None:
        def tell(method: str, params: JsonObject) -> None:
            connection.send_once_initialized(messages.notification(method, params or None))

        if self.of(connection) is None:
            lists = set(LIST_CHANGES.values())
            self.subscribers.append(Subscriber(connection.caller, connection.engine, tell, lists, connection, show))

    def remove(self, subscriber: Subscriber | None) -> None:
        if subscriber and subscriber in self.subscribers:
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

    def present(self, subscriber: Subscriber, caller: Caller) -> bool:
        """Its caller, as last seen. Returns whether the user's roles are as they were."""
        earlier, subscriber.caller = subscriber.caller, caller
        if not (same := earlier.chain[0].roles == caller.chain[0].roles):
            for method in subscriber.lists:
                self._tell(subscriber, method, {})
        return same

    def announce(self, upstream: Upstream | None, method: str, params: JsonObject) -> None:
        for subscriber in self.subscribers.sharing(upstream) if upstream else self.subscribers:
            if method in subscriber.lists:
                self._tell(subscriber, method, params)

    def notified(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> None:
        if method in LIST_CHANGES.values():
            self.announce(upstream, method, params)
            return
        if method == _UPDATED:
            self._updated(upstream, params)
            return
        for subscriber in self.subscribers.sharing(upstream):
            if subscriber.wants(method, params) and subscriber.hears(upstream, whose):
                self._tell(subscriber, method, params)

    def _updated(self, upstream: Upstream, params: JsonObject) -> None:
        """Some servers announce a change that nobody has subscribed to, and legacy clients take that."""
        sharing = [each for each in self.subscribers.sharing(upstream) if each.may_read(upstream, params.get("uri"))]
        updates = {each: update for each in sharing if (update := each.update_as_shown(upstream, params))}
        if not updates and isinstance(uri := params.get("uri"), str):
            for each in sharing:
                if each.show and not each.caller.delegated:
                    updates[each] = {**params, "uri": each.show(upstream.entry.name, uri)}
        for subscriber, update in updates.items():
            self._tell(subscriber, _UPDATED, update)

    def _tell(self, subscriber: Subscriber, method: str, params: JsonObject) -> None:
        """Any process may cancel an envelope, so a delegate is told only after a look at the journal."""
        if not subscriber.caller.delegated:
            subscriber.tell(method, params)
        elif subscriber.held_bytes < _MOST_HELD_BYTES:
            if not subscriber.held_bytes:
                self._tasks.start(self._tell_held, subscriber)
            subscriber.held.append((method, params))
            subscriber.held_bytes += len(method) + len(jsontext.encode(params))

    async def _tell_held(self, subscriber: Subscriber) -> None:
        """A look vouches only for what came before it began."""
        try:
            while subscriber.held:
                batch, subscriber.held, size = subscriber.held, [], subscriber.held_bytes
                if await self._is_entitled(subscriber):
                    for method, params in batch:
                        subscriber.tell(method, params)
                subscriber.held_bytes -= size
        finally:
            subscriber.held, subscriber.held_bytes = [], 0

    async def _is_entitled(self, subscriber: Subscriber) -> bool:
        """One whose token is dead leaves the audience. What was meant for its user's earlier roles is dropped."""
        try:
            if (caller := subscriber.caller).delegated:
                latest = await subscriber.engine.tokens.require_living(caller)
                if not self.present(subscriber, latest):
                    return False
        except BadToken:
            self.remove(subscriber)
        except JournalError:
            return False
        return subscriber in self.subscribers

    async def asked(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> JsonObject:
        for subscriber in self._askable(upstream, whose):
            if (connection := subscriber.connection) and connection.can_ask(method):
                with suppress(ClientGone, TimeoutError):
                    # Servers ask for roots as soon as their own handshake is over, which may be before ours is.
                    with anyio.fail_after(_HANDSHAKE_WAIT):
                        await connection.initialized.wait()
                    if await self._is_entitled(subscriber):
                        reply = await connection.ask(method, params)
                        if not subscriber.caller.delegated or await self.lives(subscriber.caller.envelope.path):
                            return reply
        return {"error": {"code": METHOD_NOT_FOUND, "message": _nobody_to_ask(method)}}

    def _askable(self, upstream: Upstream, whose: str | None) -> list[Subscriber]:
        """The nearest to whoever caused the question first, or if nobody did, the highest. Of equals, the latest."""
        entitled = [each for each in reversed(self.subscribers.sharing(upstream)) if each.hears(upstream, whose)]
        return sorted(entitled, key=lambda each: len(each.caller.chain), reverse=whose is not None)


def _nobody_to_ask(method: str) -> str:
    return (
        f"No client can be asked {method} outside a request, or while it is not certain whose request it is for. "
        "If several delegates use this server, try again when the others are done, or delegate with --isolate."
    )


async def _unsubscribe(upstream: Upstream, uri: str) -> None:
    with suppress(DurableError):  # an upstream that is gone has forgotten the subscription anyway
        await upstream.unsubscribe(uri)
