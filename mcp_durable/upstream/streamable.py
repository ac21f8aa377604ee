"""Streamable HTTP, in both eras: a POST for each request; in the legacy era, a session and a GET stream.

It knows what a response says of its request, and leaves keeping a session to `Session`. A request is POSTed a second
time only if a status proves that it was turned away for its session, or if a second time can do no harm.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from io import BytesIO

import httpx2
from anyio.abc import TaskGroup

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream import http_client, statuses, streams
from mcp_durable.upstream.contract import LoginRequired, NotTaken, Peer
from mcp_durable.upstream.http_client import FAULTS
from mcp_durable.upstream.logins.credentials import Credentials
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.session import ACCEPT, Session
from mcp_durable.upstream.web import SESSION, Headers, WebConnection
from mcp_durable.wire import headers, messages, revisions
from mcp_durable.wire.events import EventReader, last_message
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.messages import Limits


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
        self._session = Session(self, partial(repeat_handshake, self))

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if not peer.modern:
            await self.try_post(messages.notification("notifications/initialized"))
            await self._session.open_stream()

    async def post_message(self, message: JsonObject) -> None:
        fields = {**ACCEPT, **self._session.headers()}
        async with self.fetch("POST", self.url, fields, jsontext.encode(message)) as response:
            if not response.is_success:
                raise self.status_error(response, await http_client.read_error_body(response))
            self._session.follow(response, fields)
            if not http_client.is_stream(response):
                await http_client.read_error_body(response)

    async def end_session(self) -> None:
        await self._session.end()

    def send_cancel(self, request: UpstreamRequest, reason: str) -> None:
        if self.peer and self.peer.modern:
            self.give_up(request, "had not answered when the request was cancelled")  # which closes its stream
        else:
            super().send_cancel(request, reason)

    def finished(self, request: UpstreamRequest) -> None:
        self._session.finished(request)
        super().finished(request)

    # Requests

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        self._session.note_sender(request)
        super().transmit(request, frame, params, schema)

    async def post_request(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        fields = ACCEPT | http_client.trace_headers(params)
        if revisions.VERSION in object_at(params, "_meta"):
            fields |= headers.mirrored(request.method, params, schema)
            fields["mcp-protocol-version"] = revisions.MODERN
            await self._post(request, frame, fields, legacy=False)
        elif request.method == "initialize":
            await self._post(request, frame, fields, legacy=True)
        else:
            await self._post_in_session(request, frame, fields)

    async def _post_in_session(self, request: UpstreamRequest, frame: bytes, fields: Headers) -> None:
        await self._session.look_before(request)
        for may_renew in (not self._session.is_part_of_renewal(request), False):
            await self._session.renewed(request)
            session = self._session.headers()
            try:
                return await self._post(request, frame, {**fields, **session}, legacy=True)
            except _SessionExpired:
                request.maybe_taken = False
            except LoginRequired:
                # Some servers say with 401 that they have forgotten a session. A new one shows which it is.
                if request.maybe_taken or not may_renew or not await self._session.has_expired(session):
                    raise
            if request.cancelled or not may_renew:
                break
            self._session.renew(session)
        raise NotTaken(self.describe("did not take the request, because it no longer knows the session"))

    async def _post(self, request: UpstreamRequest, frame: bytes, fields: Headers, *, legacy: bool) -> None:
        events, broke = streams.event_reader(self, request), False
        try:
            async with self.fetch("POST", self.url, fields, frame, request) as response:
                if not response.is_success:
                    return await self._failed(request, response, fields)
                if request.method == "initialize":
                    self._session.begin(response)
                elif legacy:
                    self._session.follow(response, fields)
                session_lasts = self._session.watch()
                await self._read_body(response, request, events)
        except FAULTS:
            if not (legacy and events.last_id):
                raise
            broke = True
        if legacy and events.last_id:
            await streams.resume(self, request, events, self._session.headers, session_lasts)
        if not request.open:
            return None
        accepted = response.status_code == 202
        if request.unreadable and not accepted and http_client.marks_its_end(response):
            return self.give_up_unreadable(request, request.unreadable)
        may_still_come = session_lasts() and not broke and (accepted or not request.cancelled)
        if not may_still_come or not self._session.stream.await_answer(request, promised=accepted):
            self.give_up(request, "ended its response without an answer")
        return None

    async def _read_body(self, response: httpx2.Response, request: UpstreamRequest, events: EventReader) -> None:
        declared = response.headers.get("content-length", "")
        are_events, chunks = await http_client.open_body(response)
        if are_events:
            await http_client.read_events(chunks, events)
            if not events.last_id:  # or else the rest can be asked for
                request.may_be_cut_short = True
                events.finish()
                await events.in_order.catch_up()
        elif declared.isdecimal() and int(declared) > self.limits.size:
            self._refuse_size(request, declared)
        else:
            request.may_be_cut_short = response.status_code != 202 and not http_client.marks_its_end(response)
            await self._read_json(chunks, request)

    async def _read_json(self, chunks: AsyncIterator[bytes], request: UpstreamRequest) -> None:
        body = BytesIO()  # it gives its bytes up without a copy
        async for chunk in chunks:
            body.write(chunk)
            if body.tell() > self.limits.size:
                self._refuse_size(request, f"at least {body.tell()}")
                return
        if (frame := body.getvalue()) and not frame.isspace():
            await in_turns(self.frames.receive_in_steps(frame, request))

    def _refuse_size(self, request: UpstreamRequest, size: str) -> None:
        limit = f"the limit is {self.limits.size} (max_frame_size)"
        self.give_up_unusable(request, f"sent an answer of {size} bytes; {limit}")

    async def _failed(self, request: UpstreamRequest, response: httpx2.Response, fields: Headers) -> None:
        """Conclude a request whose status is not a success, or raise `_SessionExpired`."""
        status = response.status_code
        body = await http_client.read_error_body(response)
        if SESSION in fields:
            await self._check_session(request, response, body, fields)
        self.conclude_failure(request, response, body)
        if status == 400 and self._era_has_changed(last_message(body)):
            self.loop.call_soon(self.end_if_idle, self.describe("stopped accepting the revision in use"))

    async def _check_session(
        self, request: UpstreamRequest, response: httpx2.Response, body: bytes, fields: Headers
    ) -> None:
        """Find out whether a failure means that the session is gone, and if so, what becomes of the request."""
        status, named = response.status_code, self.names_request(body, request)
        if status in statuses.NO_SUCH_SESSION and not named:
            raise _SessionExpired
        if status == 500 and not named:
            self._session.doubt()
        if not statuses.may_refuse_session(status) or not await self._session.has_expired(fields):
            return
        refused = statuses.proves_not_taken(status)
        if statuses.is_harmless(request.method) or (refused and not named):
            raise _SessionExpired
        # The session is gone now, but it may have lasted long enough to take the request.
        self._session.renew(fields, cost_a_call=True)
        if not refused:
            raise self.status_error(response, body, request, harmless=False)

    def _era_has_changed(self, refusal: JsonObject) -> bool:
        """A server that was replaced by one of the other era needs a new handshake."""
        if self.peer is None:
            return False
        wrong_version = object_at(refusal, "error").get("code") == messages.UNSUPPORTED_VERSION
        wants_session = self.peer.modern and messages.number_in(refusal.get("id")) is None
        return wrong_version or wants_session
