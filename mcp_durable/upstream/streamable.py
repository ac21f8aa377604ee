"""Streamable HTTP, in both eras: a POST for each request; in the legacy era, a session and a GET stream.

It knows when a session has expired, and begins a new one. A request is then POSTed a second time only if the server
answered 404, which is how the protocol says that it was not taken, or if a second time can do no harm.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO

import anyio
import httpx2
from anyio.abc import TaskGroup

from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform.tasks import Task
from mcp_durable.upstream import http_client, statuses, streams
from mcp_durable.upstream.contract import NotTaken, Peer
from mcp_durable.upstream.credentials import Credentials
from mcp_durable.upstream.http_client import FAULTS
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.web import Headers, WebConnection
from mcp_durable.wire import headers, messages, revisions
from mcp_durable.wire.messages import Limits, object_in

_ACCEPT = {"accept": "application/json, text/event-stream"}
_SESSION = "mcp-session-id"
_PING_TIMEOUT = 5.0


class _SessionExpired(Exception):
    """The request was turned away for its session, and may be sent again in a new one."""


class StreamableConnection(WebConnection):
    def __init__(
        self,
        tasks: TaskGroup,
        credentials: Credentials,
        limits: Limits,
        client: httpx2.AsyncClient,
        repeat_handshake: Callable[["StreamableConnection"], Awaitable[None]],
    ) -> None:
        super().__init__(tasks, credentials, limits, client)
        self._repeat_handshake = repeat_handshake
        self._session: bytes | None = None
        self._expires_with_400 = False
        """The server was seen to say so with a status that proves nothing."""
        self._renewal: asyncio.Future[NotTaken | None] | None = None
        self._renewing_task: object = None
        self._part_of_renewal: set[int] = set()
        self._listening: Task | None = None
        self._accepted: dict[int, UpstreamRequest] = {}
        """Requests that got a 202, whose answers can come only on the GET stream."""

    def _session_headers(self) -> dict[str, str | bytes]:
        fields: dict[str, str | bytes] = {}
        if self.peer:
            fields["mcp-protocol-version"] = self.peer.revision
        if self._session is not None and not (self.peer and self.peer.modern):
            fields[_SESSION] = self._session
        return fields

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if peer.modern:
            return
        await self.try_post(messages.notification("notifications/initialized"))
        opened = asyncio.Event()
        self._listening = self.tasks.start(self._listen, opened)
        # What a server says before the stream is open is lost, but some send no headers until they speak.
        with anyio.move_on_after(0.3):
            await opened.wait()

    async def post_message(self, message: JsonObject) -> None:
        async with self.fetch(
            "POST", self.url, _ACCEPT | self._session_headers(), jsontext.encode(message)
        ) as response:
            if http_client.is_stream(response):
                return
            body = await http_client.read_error_body(response)
            if not response.is_success:
                raise self.status_error(response, body)

    async def end_session(self) -> None:
        if self._session is not None:
            async with self.fetch("DELETE", self.url, self._session_headers() | {_SESSION: self._session}):
                pass

    def send_cancel(self, request: UpstreamRequest, reason: str) -> None:
        if self.peer and self.peer.modern:
            self.give_up(request, "had not answered when the request was cancelled")  # which closes its stream
        else:
            super().send_cancel(request, reason)

    def finished(self, request: UpstreamRequest) -> None:
        self._accepted.pop(request.id, None)
        self._part_of_renewal.discard(request.id)
        super().finished(request)

    # Requests

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        if self._renewing_task is not None and asyncio.current_task() is self._renewing_task:
            self._part_of_renewal.add(request.id)
        super().transmit(request, frame, params, schema)

    async def post_request(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        fields = _ACCEPT | http_client.trace_headers(params)
        if revisions.VERSION in object_at(params, "_meta"):
            fields |= headers.mirrored(request.method, params, schema)
            fields["mcp-protocol-version"] = revisions.MODERN
            await self._post(request, frame, fields, legacy=False)
        elif request.method == "initialize":
            await self._post(request, frame, fields, legacy=True)
        else:
            await self._post_in_session(request, frame, fields)

    async def _post_in_session(self, request: UpstreamRequest, frame: bytes, fields: Headers) -> None:
        renewing = request.id in self._part_of_renewal
        if self._expires_with_400 and self._renewal is None and not statuses.is_harmless(request.method):
            # On this server an expired session would leave the request's fate unknown, so look first.
            session = self._session_headers()
            if await self._has_expired(session):
                self._renew(session)
        for may_renew in (not renewing, False):
            if self._renewal is not None and not renewing and (fault := await asyncio.shield(self._renewal)):
                raise fault
            session = self._session_headers()
            try:
                return await self._post(request, frame, {**fields, **session}, legacy=True)
            except _SessionExpired:
                request.maybe_taken = False
            if request.cancelled or not may_renew:
                break
            self._renew(session)
        raise NotTaken(self.describe("did not take the request, because it no longer knows the session"))

    async def _post(self, request: UpstreamRequest, frame: bytes, fields: Headers, *, legacy: bool) -> None:
        events = streams.event_reader(self, request)
        try:
            async with self.fetch("POST", self.url, fields, frame, request) as response:
                if not response.is_success:
                    return await self._failed(request, response, fields)
                if request.method == "initialize":
                    self._session = http_client.raw_header(response, _SESSION)
                if http_client.is_stream(response):
                    await http_client.read_events(response, events)
                else:
                    await self._read_json(response, request)
        except FAULTS:
            if not (legacy and events.last_id):
                raise
        if not request.open:
            return None
        if response.status_code == 202 and self._listening:
            self._accepted[request.id] = request
            return None
        if legacy and events.last_id:
            session = fields.get(_SESSION) or self._session
            await streams.resume(self, request, events, self._session_headers(), lambda: session == self._session)
        if request.unreadable and http_client.marks_its_end(response):
            return self.give_up_unreadable(request, request.unreadable)
        return self.give_up(request, "ended its response without an answer")

    async def _read_json(self, response: httpx2.Response, request: UpstreamRequest) -> None:
        body = BytesIO()  # it gives its bytes up without a copy
        declared = response.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > self.limits.size:
            self._refuse_size(request, declared)
            return
        async for chunk in response.aiter_bytes():
            body.write(chunk)
            if body.tell() > self.limits.size:
                self._refuse_size(request, f"at least {body.tell()}")
                return
        if body.tell():
            request.may_be_cut_short = not http_client.marks_its_end(response)
            self.receive(body.getvalue(), request)

    def _refuse_size(self, request: UpstreamRequest, size: str) -> None:
        limit = f"the limit is {self.limits.size} (max_frame_size)"
        self.give_up_unusable(request, f"sent an answer of {size} bytes; {limit}")

    async def _failed(self, request: UpstreamRequest, response: httpx2.Response, fields: Headers) -> None:
        """Conclude a request whose status is not a success, or raise `_SessionExpired`."""
        status = response.status_code
        body = await http_client.read_error_body(response)
        if _SESSION in fields and status in (400, 404):
            # With the request's id in it, a 404 may be the tool's own error.
            if status == 404 and not self.names_request(body, request):
                raise _SessionExpired
            if await self._has_expired(fields):
                self._expires_with_400 |= status == 400
                if status == 404 or statuses.is_harmless(request.method):
                    raise _SessionExpired
                # The session is gone now, but it may have lasted long enough to take the request.
                self._renew(fields)
                raise self.status_error(response, body, request, harmless=False)
        self.conclude_failure(request, response, body)
        if status == 400 and self._era_has_changed(object_in(body)):
            self.loop.call_soon(self._end_if_idle, self.describe("stopped accepting the revision in use"))

    def _era_has_changed(self, refusal: JsonObject) -> bool:
        """A server that was replaced by one of the other era needs a new handshake."""
        if self.peer is None:
            return False
        wrong_version = object_at(refusal, "error").get("code") == messages.UNSUPPORTED_VERSION
        wants_session = self.peer.modern and not isinstance(refusal.get("id"), int)
        return wrong_version or wants_session

    def _end_if_idle(self, why: str) -> None:
        if not any(request.in_flight for request in self.pending):
            self.end(why)

    # The session

    async def _has_expired(self, fields: Headers) -> bool:
        """Whether the session that these headers name turns even a ping away. Servers say so in too many words."""
        if _SESSION not in fields:
            return False
        ping = jsontext.encode(messages.request(f"session-{self.next_id()}", "ping"))
        with suppress(DurableError, *FAULTS), anyio.move_on_after(_PING_TIMEOUT):
            async with self.fetch("POST", self.url, {**fields, **_ACCEPT}, ping) as response:
                if response.status_code in (400, 404):
                    error = object_at(object_in(await http_client.read_error_body(response)), "error")
                    return error.get("code") != messages.METHOD_NOT_FOUND
        return False

    def _renew(self, expired: Headers) -> None:
        """Begin a new session, unless another request has seen to that."""
        if self._renewal is None and expired.get(_SESSION) == self._session and self.usable:
            self._renewal = self.loop.create_future()
            self.tasks.start(self._begin_session, self._renewal)

    async def _begin_session(self, renewal: asyncio.Future[NotTaken | None]) -> None:
        expired, fault = self._session, None
        self._renewing_task = asyncio.current_task()
        if self._listening is not None:
            self._listening.cancel()
            await self._listening.wait()
        self.router.withdraw_all_questions()
        try:
            await self._repeat_handshake(self)
        except DurableError as error:
            self._session = expired
            self.loop.call_soon(self._end_if_idle, error.message)
            fault = error if isinstance(error, NotTaken) else NotTaken(error.message)
        self._renewal = self._renewing_task = None
        renewal.set_result(fault)

    async def _listen(self, opened: asyncio.Event) -> None:
        """Keep the GET stream open, for what the server says outside any request."""
        session = self._session_headers()
        try:
            status = await streams.listen(self, session, opened, self._give_up_accepted)
        finally:
            self._listening = None
            opened.set()
            self._give_up_accepted()
        if _SESSION in session and (status == 404 or (status == 400 and await self._has_expired(session))):
            self._expires_with_400 |= status == 400
            self._renew(session)

    def _give_up_accepted(self) -> None:
        for request in list(self._accepted.values()):
            self.give_up(request, "accepted the request, and has no stream open on which to answer it")
