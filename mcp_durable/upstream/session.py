"""The session of legacy Streamable HTTP: its id, its stream, finding out that it is gone, and beginning the next.

Servers say in too many ways that they have forgotten a session. So a failure only raises the question, and requests
that any live session would take decide it. What becomes of the request that failed is left to the connection.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import httpx2

from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import object_at
from mcp_durable.platform.tasks import Task
from mcp_durable.upstream import http_client, statuses
from mcp_durable.upstream.contract import AnswerLost, LoginRequired, NotTaken, RefusedByStatus, TokenRenewed
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.streams import SessionStream
from mcp_durable.upstream.web import SESSION, Headers, WebConnection
from mcp_durable.wire import messages
from mcp_durable.wire.events import last_message

ACCEPT = {"accept": "application/json, text/event-stream"}
PROBE_TIMEOUT = 5.0


class Session:
    def __init__(self, connection: WebConnection, repeat_handshake: Callable[[], Awaitable[None]]) -> None:
        self.stream = SessionStream(connection, self.headers)
        self._connection = connection
        self._repeat_handshake = repeat_handshake
        self._id: bytes | None = None
        self._number = 0
        """How many have begun. A server may change the id of one as it goes."""
        self._listening: Task | None = None
        self._doubted = False
        self._telling_probe = "ping"
        """The one that last showed a session to be gone."""
        self._expiry_costs_a_call = False
        """The server was seen to say so in a way that allows no second POST."""
        self._renewal: asyncio.Future[NotTaken | None] | None = None
        self._renewing_task: object = None
        self._part_of_renewal: set[int] = set()

    # Its id and its stream

    def headers(self) -> Headers:
        peer = self._connection.peer
        fields: dict[str, str | bytes] = {}
        if peer:
            fields["mcp-protocol-version"] = peer.revision
        if self._id is not None and not (peer and peer.modern):
            fields[SESSION] = self._id
        return fields

    def begin(self, response: httpx2.Response) -> None:
        """With the response to `initialize`."""
        self._number += 1
        self._id = http_client.raw_header(response, SESSION)
        self._connection.session_origin = response.url
        self._doubted = False
        self._connection.router.withdraw_all_questions()
        if self._listening is not None:
            self._listening.cancel()

    def follow(self, response: httpx2.Response, sent: Headers) -> None:
        """Some servers give the id out later, or replace it."""
        if (given := http_client.raw_header(response, SESSION)) and sent.get(SESSION) == self._id != given:
            self._id, self._connection.session_origin = given, response.url

    def watch(self) -> Callable[[], bool]:
        """Tells whether the present session still lasts."""
        number = self._number
        return lambda: number == self._number

    async def open_stream(self) -> None:
        if self._listening is not None:
            await self._listening.wait()
        opened = asyncio.Event()
        self._listening = self._connection.tasks.start(self._listen, opened)
        # What a server says before the stream is open is lost, but some send no headers until they speak.
        with anyio.move_on_after(0.3):
            await opened.wait()

    async def _listen(self, opened: asyncio.Event) -> None:
        status = await self.stream.listen(opened)
        session = self.headers()
        if status is None or SESSION not in session:
            return
        if status in statuses.NO_SUCH_SESSION:
            self.renew(session)
        elif statuses.may_refuse_session(status) and await self.has_expired(session):
            self.renew(session, cost_a_call=not statuses.proves_not_taken(status))

    async def end(self) -> None:
        if self._id is not None:
            async with self._connection.fetch("DELETE", self._connection.url, {**self.headers(), SESSION: self._id}):
                pass

    # Whether it is gone

    def doubt(self) -> None:
        """It is looked at before the next request."""
        self._doubted = True

    def finished(self, request: UpstreamRequest) -> None:
        self._part_of_renewal.discard(request.id)
        self.stream.finished(request)
        if request.answered and (error := request.answer.result().get("error")) and statuses.speaks_of_session(error):
            self.doubt()

    async def look_before(self, request: UpstreamRequest) -> None:
        """Begin a new session first, where the request might otherwise be spent on finding this one gone."""
        if self._renewal is not None:
            return
        session = self.headers()
        if self._doubted:
            expired = await self.has_expired(session)
            self._doubted = False
        elif self._expiry_costs_a_call and not statuses.is_harmless(request.method):
            expired = await self._turns_away(self._telling_probe, session)
        else:
            return
        if expired:
            self.renew(session, cost_a_call=True)

    async def has_expired(self, session: Headers) -> bool:
        """Some servers have no `ping`, and some answer it whatever the session. So a listing is tried too."""
        offered = self._connection.peer.capabilities if self._connection.peer else {}
        listings = [f"{kind}/list" for kind in ("tools", "resources", "prompts") if kind in offered]
        for probe in ("ping", *listings[:1]):
            if await self._turns_away(probe, session):
                self._telling_probe = probe
                return True
        return False

    async def _turns_away(self, probe: str, session: Headers) -> bool:
        connection = self._connection
        if SESSION not in session:
            return False
        frame = jsontext.encode(messages.request(f"session-{connection.next_id()}", probe))
        with suppress(DurableError, *http_client.FAULTS), anyio.move_on_after(PROBE_TIMEOUT):
            try:
                async with connection.fetch("POST", connection.url, {**session, **ACCEPT}, frame) as response:
                    error = object_at(last_message(await http_client.read_error_body(response)), "error")
                    return statuses.refuses_session(probe, response.status_code, error)
            except LoginRequired:
                return True
        return False

    # The next one

    def renew(self, expired: Headers, *, cost_a_call: bool = False) -> None:
        """Begin a new session, unless another request has seen to that."""
        self._expiry_costs_a_call |= cost_a_call
        if self._renewal is None and expired.get(SESSION) == self._id and self._connection.usable:
            self._renewal = self._connection.loop.create_future()
            self._connection.tasks.start(self._renew, self._renewal)

    def note_sender(self, request: UpstreamRequest) -> None:
        """In the task that sends it."""
        if self._renewing_task is not None and asyncio.current_task() is self._renewing_task:
            self._part_of_renewal.add(request.id)

    def is_part_of_renewal(self, request: UpstreamRequest) -> bool:
        return request.id in self._part_of_renewal

    async def renewed(self, request: UpstreamRequest) -> None:
        """Wait for a renewal that is under way. Raises `NotTaken` if it fails."""
        if self._renewal is None or self.is_part_of_renewal(request):
            return
        if fault := await asyncio.shield(self._renewal):
            raise fault

    async def _renew(self, renewal: asyncio.Future[NotTaken | None]) -> None:
        lasts, fault = self.watch(), None
        self._renewing_task = asyncio.current_task()
        try:
            await self._repeat_handshake()
        except DurableError as error:
            if not (lasts() and _refuses_everyone(error)):
                self._connection.loop.call_soon(self._connection.end_if_idle, error.message)
            fault = error if isinstance(error, NotTaken) else NotTaken(error.message)
        self._renewal = self._renewing_task = None
        renewal.set_result(fault)


def _refuses_everyone(error: DurableError) -> bool:
    """A handshake that fails for its credentials, or in an outage, shows that the session was not at fault."""
    forbidden = isinstance(error, RefusedByStatus) and error.status == 403
    return forbidden or isinstance(error, LoginRequired | TokenRenewed | AnswerLost)
