"""The sessions of HTTP clients from before 2026.

A session holds a client's connection to the gateway between its requests, its stream for what belongs to no request,
and the streams that it may resume. It lives in one worker's memory; its calls do not. Only the caller that opened a
session can find it, and only that caller's new sessions can take its place.
"""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import anyio

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import footprint
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.shares import Shares
from mcp_durable.core.units import DAY
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.backlog import Backlog, Frame, Unwritten, frame_of
from mcp_durable.gateway.http.access import Identity
from mcp_durable.gateway.http.event_log import EventLog, EventStore
from mcp_durable.gateway.http.leases import Lease, TokenEnd, cut_off
from mcp_durable.gateway.http.replies import HttpReply, event
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.streams import RequestStream, takes_priming
from mcp_durable.gateway.server import Gateway

_IDLE = DAY
_MOST = 16_000
_SWEPT_AT_ONCE = 8
_BYTES_KEPT_FOR_THE_STREAM = 32 * 1024
_BYTES_FOR_A_PLACE = 8 * 1024
_MOST_PLACES = 512
_BETWEEN_LOOKS = 0.05


class Session:
    """On the 2024-11-05 transport it is also the `Outlet` of every request, since they share its stream."""

    def __init__(
        self,
        gateway: Gateway,
        identity: Identity,
        places: int,
        unwritten: Unwritten,
        store: EventStore,
        end: Callable[["Session", str], None],
    ) -> None:
        self.id = secrets.token_urlsafe(24)
        self.places = places
        """How many sessions it counts as."""
        self.used_at = time.monotonic()
        self.stream: HttpReply | None = None
        self.connection = gateway.connect(identity.caller, self.emit, "tcp")
        self.lease = Lease(gateway.tokens, identity, self._token_ended)
        self.log: EventLog | None = None
        """Of its own stream, once that has been opened with Streamable HTTP."""
        self.resumable: dict[str, RequestStream] = {}
        self._gateway = gateway
        self._store = store
        self._unsent = Backlog(_BYTES_KEPT_FOR_THE_STREAM, unwritten)
        self._end = end
        self._muted = False

    @property
    def in_use(self) -> bool:
        return bool(self.stream or self.connection.requests)

    @property
    def idle(self) -> bool:
        return time.monotonic() - self.used_at > _IDLE and not self.in_use

    def emit(self, message: JsonObject) -> bool:
        """With no stream it is kept for the next, which a client opens a moment after its handshake."""
        if self._muted:
            return False
        frame = frame_of(message, event(message))
        if not (self.stream and self._push(self.stream, frame)):
            self._unsent.add(frame)
        return True

    def _push(self, stream: HttpReply, frame: Frame) -> bool:
        return stream.is_open and stream.push(self.log.add(frame) if self.log else frame)

    async def finish(self, response: Any, status: int | None = None) -> bool:
        if response is None or self.stream is None:
            return False
        return await self.stream.answer(response)

    def stream_for(self, reply: HttpReply, memory: int, headers: Mapping[str, str]) -> RequestStream:
        """For a POST whose message takes this much."""
        return RequestStream(reply, self.connection, self._store, self.resumable, memory, headers)

    def listen(self, stream: HttpReply, after: int | None) -> None:
        """Attach a stream whose events have ids. It begins with those that followed `after`."""
        log = self.log = self.log or EventLog(self._store, self.connection.caller.chain)
        after = log.latest if after is None else after
        stream.begin(log.priming(after) if takes_priming(self.connection) else None)
        for frame in log.after(after):
            stream.push(frame)
        self.attach(stream)

    def attach(self, stream: HttpReply) -> None:
        """It takes the place of any earlier stream."""
        if self.stream:
            self.stream.end()
        self.stream = stream
        while self._unsent and stream.is_open:
            self._push(stream, self._unsent.take())

    def detach(self, stream: HttpReply) -> None:
        if self.stream is stream:
            self.stream = None

    def require_reading(self, most_bytes: int) -> None:
        """Answers are never dropped, so a client that does not read them is given no more."""
        if self.stream and (behind := self.stream.behind) > most_bytes:
            why = f"{behind} bytes wait unread on this session's stream; the limit is {most_bytes}."
            raise HttpError(429, f"{why} Nothing was sent.", {"retry-after": "1"})

    def _token_ended(self, end: TokenEnd) -> None:
        self._muted = True
        self.connection.tasks.start(self._wind_up, end)

    async def _wind_up(self, end: TokenEnd) -> None:
        with anyio.move_on_after(2 * end.grace):  # the requests that have a stream of their own end sooner
            while self.connection.requests:
                await anyio.sleep(_BETWEEN_LOOKS)
        for response in cut_off(list(self.connection.requests.values()), end):
            if self.stream:
                self.stream.push(Frame(event(response)))
        self._end(self, "its token ended")

    def close(self, reason: str) -> None:
        self._muted = True
        self.lease.close()
        self._gateway.disconnect(self.connection, reason)
        self._unsent.discard()
        for stream in list(self.resumable.values()):
            stream.close()
        if self.log:
            self.log.clear()
        if self.stream:
            self.stream.end()


def _places_for(capabilities: JsonObject | None) -> int:
    """They are kept for as long as the session is, so large ones count as several."""
    if not capabilities:
        return 1
    return min(1 + footprint(jsontext.encode(capabilities)).memory // _BYTES_FOR_A_PLACE, _MOST_PLACES)


class Sessions:
    def __init__(self, gateway: Gateway, unwritten: Unwritten) -> None:
        self._gateway = gateway
        self._unwritten = unwritten
        self._store = EventStore()
        self._shares = Shares(_MOST)
        # In both, the longest unused first.
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._by_envelope: dict[str, OrderedDict[str, Session]] = {}

    def open(self, identity: Identity, capabilities: JsonObject | None = None) -> Session:
        """It ends with the identity's token."""
        for oldest in list(islice(self._sessions.values(), _SWEPT_AT_ONCE)):
            if oldest.idle:
                self.end(oldest, "its session expired")
            elif oldest.in_use:
                self._sessions.move_to_end(oldest.id)
        caller, places = identity.caller, _places_for(capabilities)
        self._make_room(caller, places)
        session = Session(self._gateway, identity, places, self._unwritten, self._store, self.end)
        self._shares.take(caller.chain, places)
        self._sessions[session.id] = session
        self._by_envelope.setdefault(caller.envelope.id, OrderedDict())[session.id] = session
        return session

    def _make_room(self, caller: Caller, places: int) -> None:
        """A caller that is past its share gives up as much as it takes, and no more."""
        needed = min(places, places - self._shares.room(caller.chain))
        making_way = []
        for session in self._by_envelope.get(caller.envelope.id, {}).values():
            if needed <= 0:
                break
            if not session.in_use:
                making_way.append(session)
                needed -= session.places
        if needed > 0:
            held = self._shares.held(caller.chain)
            why = f"This caller has {held} sessions, which is its limit of the server's {_MOST}, and none is unused."
            raise HttpError(429, f"{why} Nothing was sent; end one, or try again later.", {"retry-after": "1"})
        for session in making_way:
            self.end(session, "its session made way for its caller's newer ones")

    def find(self, session_id: str | None, caller: Caller) -> Session:
        """Another caller's session looks like one that does not exist."""
        if not session_id:
            raise HttpError(400, "The Mcp-Session-Id header is missing. Send initialize first.")
        own = self._by_envelope.get(caller.envelope.id)
        if own is None or session_id not in own:
            raise HttpError(404, "There is no such session. Send initialize again; calls under way are not lost.")
        own.move_to_end(session_id)
        self._sessions.move_to_end(session_id)
        own[session_id].used_at = time.monotonic()
        self._gateway.present(own[session_id].connection, caller)
        return own[session_id]

    def end(self, session: Session, reason: str) -> None:
        if self._sessions.pop(session.id, None) is None:
            return
        caller = session.connection.caller
        own = self._by_envelope[caller.envelope.id]
        del own[session.id]
        if not own:
            del self._by_envelope[caller.envelope.id]
        self._shares.give_back(caller.chain, session.places)
        session.close(reason)

    def stop_resuming(self) -> None:
        """A worker that is leaving waits for no client that is away."""
        self._store.close()

    def end_all(self, reason: str) -> None:
        for session in list(self._sessions.values()):
            self.end(session, reason)
