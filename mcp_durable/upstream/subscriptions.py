"""What an upstream was asked to keep telling us, and asking it again when it has forgotten.

It counts subscribers and remembers the log level, across connections. Who hears the notifications is left to the
connection's listener. An upstream is subscribed once for each URI, however many clients want it.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import AnswerLost, ClientIdentity, Peer
from mcp_durable.upstream.eras import with_era_meta
from mcp_durable.upstream.routing import LIST_CHANGES, tell
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RpcError

_TIMEOUT = 10.0


class _Watch:
    """One `subscriptions/listen`, opened again whenever it ends."""

    def __init__(self, connection: UpstreamConnection, client: ClientIdentity, wanted: JsonObject) -> None:
        self.opened: asyncio.Future[JsonObject | DurableError] = connection.loop.create_future()
        """The first outcome: an answer for whoever subscribed, or why there is none."""
        self._connection = connection
        self._client = client
        self._wanted = wanted
        self.task = connection.tasks.start(self._keep_open)

    async def _keep_open(self) -> None:
        loop, failures = self._connection.loop, 0
        while self._connection.usable:
            began = loop.time()
            params = with_era_meta({"notifications": self._wanted}, self._client, modern=True)
            request = self._connection.send(revisions.LISTEN, params, self)
            try:
                answer = await request.answer
                self._settle(answer if "error" in answer else {"result": {}})
                if object_at(answer, "error").get("code") in (messages.METHOD_NOT_FOUND, messages.INVALID_PARAMS):
                    return
            except DurableError as error:
                self._settle(error)
            finally:
                request.cancel("unsubscribed")
                request.close()
            failures = 0 if loop.time() - began > 5 else failures + 1
            await asyncio.sleep(backoff(failures, 0.1, 15))

    def _settle(self, outcome: JsonObject | DurableError) -> None:
        if not self.opened.done():
            self.opened.set_result(outcome)

    def notified(self, method: str, params: JsonObject) -> None:
        uris, listener = self._wanted.get("resourceSubscriptions"), self._connection.router.listener
        if self.opened.done():
            # Whatever changed while the stream was closed went unreported.
            if uris:
                tell(listener, "notifications/resources/updated", {"uri": uris[0]})
            else:
                for notice in LIST_CHANGES:
                    tell(listener, notice, {})
        if uris and not object_at(params, "notifications").get("resourceSubscriptions"):
            refusal = RpcError(messages.METHOD_NOT_FOUND, "The server does not report changes to this resource.")
            self._settle({"error": refusal.error})
        self._settle({"result": {}})

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        raise RpcError(messages.METHOD_NOT_FOUND, "A subscription takes no requests.")


async def _ask(connection: UpstreamConnection, method: str, params: JsonObject) -> JsonObject:
    request = connection.send(method, params)
    try:
        await asyncio.wait([request.answer], timeout=_TIMEOUT)
    finally:
        request.cancel("no longer needed")
        request.close()
    return request.answer.result()


class Subscriptions:
    def __init__(self, client: ClientIdentity) -> None:
        self.uris: Counter[str] = Counter()
        self.level: str | None = None
        self._client = client
        self._watches: dict[str, _Watch] = {}
        self._lock = asyncio.Lock()

    async def restore(self, connection: UpstreamConnection, peer: Peer) -> None:
        """Ask a new process or session for everything, and give it a moment to take that in."""
        waits: list[asyncio.Future[JsonObject] | asyncio.Future[JsonObject | DurableError]] = []
        if peer.modern:
            self._watches = {uri: self._watch_resource(connection, uri) for uri in self.uris}
            waits += [watch.opened for watch in self._watches.values()]
            kinds = ("tools", "prompts", "resources")
            offered = [kind for kind in kinds if object_at(peer.capabilities, kind).get("listChanged")]
            if offered:
                waits.append(_Watch(connection, self._client, {f"{kind}ListChanged": True for kind in offered}).opened)
        else:
            requests = [connection.send("resources/subscribe", {"uri": uri}) for uri in self.uris]
            if self.level is not None and "logging" in peer.capabilities:
                requests.append(connection.send("logging/setLevel", {"level": self.level}))
            for request in requests:
                waits.append(request.answer)
                connection.loop.call_later(_TIMEOUT, request.close)
        if waits:
            await asyncio.wait(waits, timeout=0.5)

    async def add(self, connection: UpstreamConnection, peer: Peer, uri: str) -> JsonObject:
        async with self._lock:
            answer: JsonObject = {"result": {}}
            if uri not in self.uris and peer.modern:
                answer = await self._watch(connection, uri)
            elif uri not in self.uris:
                answer = await _ask(connection, "resources/subscribe", {"uri": uri})
            if "error" not in answer:
                self.uris[uri] += 1
            return answer

    def _watch_resource(self, connection: UpstreamConnection, uri: str) -> _Watch:
        return _Watch(connection, self._client, {"resourceSubscriptions": [uri]})

    async def _watch(self, connection: UpstreamConnection, uri: str) -> JsonObject:
        watch = self._watch_resource(connection, uri)
        try:
            either: list[asyncio.Future[JsonObject | DurableError] | asyncio.Future[str]] = [
                watch.opened,
                connection.ended,
            ]
            await asyncio.wait(either, timeout=_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
            if not watch.opened.done():
                raise AnswerLost(connection.describe("did not acknowledge the subscription"))
            outcome = watch.opened.result()
            if isinstance(outcome, DurableError):
                raise outcome
            if "error" not in outcome:
                self._watches[uri] = watch
            return outcome
        finally:
            if self._watches.get(uri) is not watch:
                watch.task.cancel()

    async def remove(self, connection: UpstreamConnection | None, uri: str) -> JsonObject:
        async with self._lock:
            if self.uris[uri] > 1:
                self.uris[uri] -= 1
            elif self.uris.pop(uri, None):
                if uri in self._watches:
                    self._watches.pop(uri).task.cancel()
                elif connection is not None:
                    with suppress(DurableError):
                        return await _ask(connection, "resources/unsubscribe", {"uri": uri})
            return {"result": {}}

    async def set_level(self, connection: UpstreamConnection | None, level: str) -> None:
        if level == self.level:
            return
        self.level = level
        peer = connection.peer if connection else None
        if connection and peer and not peer.modern and "logging" in peer.capabilities:
            try:
                await _ask(connection, "logging/setLevel", {"level": level})
            except DurableError:
                if connection.usable:  # otherwise the next handshake restores it
                    self.level = None
