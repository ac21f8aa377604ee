"""Streamable HTTP, in both eras: a POST for each request; in the legacy era, a session and a GET stream."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

import httpx2

from mcp_durable.core import jsontext
from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream import web
from mcp_durable.upstream.connection import LISTEN, UpstreamRequest
from mcp_durable.upstream.contract import NotTaken, Peer
from mcp_durable.upstream.credentials import Credentials
from mcp_durable.wire import headers, messages, revisions
from mcp_durable.wire.events import EventReader
from mcp_durable.wire.messages import Limits

_ACCEPT = {"accept": "application/json, text/event-stream"}
_ABOUT_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)
_NO_SUCH_SESSION = re.compile(
    r"(bad request: |not found: )?(no valid session id|(invalid|unknown) session id|session not found)",
    re.IGNORECASE,
)
_RESUME_TRIES = 4


def is_stale(status: int, body: bytes, request_id: int) -> bool:
    """Whether a request that named a session was turned away because the server does not know it."""
    message = web.parsed(body)
    if str(message.get("id")) != str(request_id):
        return status == 404 or (status == 400 and bool(_ABOUT_SESSION.search(body)))
    # With our id it could be a tool's own error about some session of its own, so the words must be exact.
    error = object_at(message, "error")
    return (
        status in (400, 404)
        and error.get("code") in (-32000, -32001, messages.INVALID_REQUEST)
        and bool(_NO_SUCH_SESSION.match(str(error.get("message"))))
    )


class StreamableConnection(web.WebConnection):
    def __init__(
        self,
        credentials: Credentials,
        limits: Limits,
        client: httpx2.AsyncClient,
        renew: Callable[["StreamableConnection"], Awaitable[None]],
    ) -> None:
        """`renew` repeats the handshake on this connection, once its session is lost."""
        super().__init__(credentials, limits, client)
        self._renew = renew
        self._session: bytes | None = None
        self._renewal: asyncio.Task[DurableError | None] | None = None
        self._part_of_renewal: set[int] = set()
        self._standing: asyncio.Task[None] | None = None
        self._accepted: dict[int, UpstreamRequest] = {}
        """Requests that got a 202, whose answers can come only on the GET stream."""

    def _context(self) -> dict[str, str | bytes]:
        context: dict[str, str | bytes] = {"mcp-protocol-version": self.peer.revision} if self.peer else {}
        if self._session is not None and not (self.peer and self.peer.modern):
            context["mcp-session-id"] = self._session
        return context

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if peer.modern:
            return
        await self.attempt(messages.notification("notifications/initialized"))
        opened = asyncio.Event()
        self._standing = self.spawn(self._stand_by(opened))
        # What a server says before the stream is open is lost, but some send no headers until they speak.
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), 0.3)

    async def deliver(self, message: JsonObject) -> None:
        fields = _ACCEPT | self._context()
        async with self.fetch("POST", self.url, fields, jsontext.encode(message)) as response:
            body = b"" if web.is_stream(response) else await web.read_refusal(response)
            if not response.is_success:
                raise self.status_error(response, body)

    async def leave(self) -> None:
        if self._session is not None:
            async with self.fetch("DELETE", self.url, self._context() | {"mcp-session-id": self._session}):
                pass

    def withdraw(self, request: UpstreamRequest, reason: str) -> None:
        if self.peer and self.peer.modern:
            self.lose(request, "had not answered when the request was cancelled")
        else:
            super().withdraw(request, reason)

    def released(self, request: UpstreamRequest) -> None:
        self._accepted.pop(request.id, None)
        self._part_of_renewal.discard(request.id)
        super().released(request)

    # Requests

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        if self._renewal is not None and asyncio.current_task() is self._renewal:
            self._part_of_renewal.add(request.id)
        super().transmit(request, frame, params, schema)

    async def carry(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        fields = _ACCEPT | web.trace_headers(params)
        if revisions.VERSION in object_at(params, "_meta"):
            fields |= headers.mirrored(request.method, params, schema)
            fields["mcp-protocol-version"] = revisions.MODERN
            await self._post(request, frame, fields, legacy=False)
            return
        renewing = request.id in self._part_of_renewal
        for may_renew in (not renewing, False):
            if self._renewal is not None and not renewing and (fault := await asyncio.shield(self._renewal)):
                raise fault
            context = {} if request.method == "initialize" else self._context()
            if await self._post(request, frame, fields | context, legacy=True):
                return
            request.left = False
            if request.cancelled or not may_renew:
                break
            self._lost_session(context["mcp-session-id"])
        raise NotTaken(self.sentence("did not take the request, because it no longer knows the session"))

    async def _post(
        self, request: UpstreamRequest, frame: bytes, fields: Mapping[str, str | bytes], *, legacy: bool
    ) -> bool:
        """False when the request was turned away for its session."""
        events = self._events(request)
        try:
            async with self.fetch("POST", self.url, fields, frame, request) as response:
                if not response.is_success:
                    body = await web.read_refusal(response)
                    if "mcp-session-id" in fields and is_stale(response.status_code, body, request.id):
                        return False
                    self.refusal(request, response, body)
                    if response.status_code == 400 and self.peer:
                        self._doubt_era(web.parsed(body))
                    return True
                if request.method == "initialize":
                    named = (v for k, v in response.headers.raw if k.lower() == b"mcp-session-id")
                    self._session = next(named, None)
                if web.is_stream(response):
                    await web.pump(response, events)
                else:
                    await self._read_json(response, request)
        except web.FAULTS:
            if not (legacy and events.last_id):
                raise
        else:
            if response.status_code == 202 and request.open and self._standing and not self._standing.done():
                self._accepted[request.id] = request
                return True
        if legacy and events.last_id:
            await self._resume(request, events, fields.get("mcp-session-id") or self._session)
        self.lose(request, "ended its response without an answer")
        return True

    def _doubt_era(self, refusal: JsonObject) -> None:
        """A server that was replaced by one of the other era needs a new handshake."""
        wrong_version = object_at(refusal, "error").get("code") == messages.UNSUPPORTED_VERSION
        wants_session = self.peer and self.peer.modern and not isinstance(refusal.get("id"), int)
        if wrong_version or wants_session:
            self.loop.call_soon(self._end_if_idle, self.sentence("stopped accepting the revision in use"))

    def _end_if_idle(self, why: str) -> None:
        if not any(each.left and each.method != LISTEN for each in self.pending.values()):
            self.end(why)

    def _events(self, origin: UpstreamRequest | None) -> EventReader:
        def on_event(kind: str, data: bytes) -> None:
            if kind == "message":
                self.receive(data, origin)

        return EventReader(self.limits, on_event, partial(self.oversized, origin=origin))

    async def _read_json(self, response: httpx2.Response, request: UpstreamRequest) -> None:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self.limits.size:
                size = response.headers.get("content-length") or f"at least {len(body)}"
                limit = f"the limit is {self.limits.size} (max_frame_size)"
                self.lose(request, f"sent an answer of {size} bytes; {limit}")
                return
        if body:
            self.receive(bytes(body), request)

    async def _resume(self, request: UpstreamRequest, events: EventReader, session: object) -> None:
        """Ask for the rest of a stream. The request itself is not sent again."""
        tries = 0
        while request.open and tries < _RESUME_TRIES:
            await asyncio.sleep(backoff(tries, 0.1, 15) if events.retry is None else max(events.retry, 0.01))
            if session != self._session:
                return
            tries, before = tries + 1, events.last_id
            fields = self._context()
            fields.update({"accept": "text/event-stream", "last-event-id": before})
            with suppress(DurableError, *web.FAULTS):
                async with self.fetch("GET", self.url, fields) as response:
                    if web.is_stream(response):
                        await web.pump(response, events)
                        if events.retry is not None:
                            tries = 0  # the server is having us poll
                    elif response.status_code < 500 and response.status_code not in (409, 429):
                        return
            if events.last_id != before:
                tries = 0

    # The session

    def _lost_session(self, session: object) -> None:
        if self._renewal is None and session == self._session and self.usable:
            self._renewal = self.spawn(self._new_session())

    async def _new_session(self) -> DurableError | None:
        stale = self._session
        if self._standing is not None:
            self._standing.cancel()
        self.forget_questions()
        try:
            await self._renew(self)
        except DurableError as error:
            self._session = stale
            self.loop.call_soon(self._end_if_idle, error.message)
            return error if isinstance(error, NotTaken) else NotTaken(error.message)
        finally:
            self._renewal = None
        return None

    async def _stand_by(self, opened: asyncio.Event) -> None:
        """Keep the GET stream open, for what the server says outside any request."""
        events, context, failures, offered = self._events(None), self._context(), 0, False
        try:
            while True:
                fields = context | {"accept": "text/event-stream"}
                if events.last_id:
                    fields["last-event-id"] = events.last_id
                began, streamed = self.loop.time(), False
                with suppress(DurableError, *web.FAULTS):
                    async with self.fetch("GET", self.url, fields) as response:
                        opened.set()
                        status = response.status_code
                        if web.is_stream(response):
                            offered = streamed = True
                            await web.pump(response, events)
                        elif offered and is_stale(status, await web.read_refusal(response), 0):
                            if "mcp-session-id" in context:
                                self._lost_session(context["mcp-session-id"])
                            return
                        elif status < 500 and status not in (409, 429):
                            if not events.last_id:
                                return
                            events.last_id = b""
                failures = 0 if streamed and self.loop.time() - began > 1 else failures + 1
                if not events.last_id or failures >= _RESUME_TRIES:
                    self._give_up_accepted()
                await asyncio.sleep(max(events.retry or 0, backoff(failures, 0.1, 15)))
        finally:
            opened.set()
            self._give_up_accepted()

    def _give_up_accepted(self) -> None:
        for request in list(self._accepted.values()):
            self.lose(request, "accepted the request, and has no stream open on which to answer it")
