"""The sessions of HTTP clients from before 2026.

A session holds a client's connection to the gateway between its requests, its stream for what belongs to no request,
and the streams that it may resume. This is one replica's memory of it. The journal has it too, unless it is on the
2024-11-05 transport, and `copies` keeps the two in step. Only the caller that opened a session can find it, and only
that caller's new sessions can take its place.
"""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Mapping
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import anyio

from mcp_durable.core import jsontext, sessions
from mcp_durable.core.footprint import footprint
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.notices import NOT_TAKEN
from mcp_durable.core.sessions import Letter
from mcp_durable.core.shares import Shares
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.sessions import NewCopy
from mcp_durable.gateway.backlog import Backlog, Frame, Unwritten, frame_of
from mcp_durable.gateway.http.access import Identity
from mcp_durable.gateway.http.copies import Copy
from mcp_durable.gateway.http.event_log import EventLog, EventStore
from mcp_durable.gateway.http.leases import Cut, Lease, cut_off
from mcp_durable.gateway.http.replies import HttpReply, event, message_in
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.streams import RequestStream, takes_priming
from mcp_durable.gateway.http.trails import OWN_STREAM
from mcp_durable.gateway.server import Gateway

_IDLE = sessions.LIFE
_MOST = sessions.MOST_SESSIONS
_SWEPT_AT_ONCE = 8
_BYTES_KEPT_FOR_THE_STREAM = 32 * 1024
_BYTES_FOR_A_PLACE = 8 * 1024
_MOST_PLACES = 512
_BETWEEN_LOOKS = 0.05
_FORWARDED_AT_ONCE = 4


class Session:
    """On the 2024-11-05 transport it is also the `Outlet` of every request, since they share its stream."""

    def __init__(
        self,
        among: "Sessions",
        identity: Identity,
        places: int,
        session_id: str,
        *,
        stored_as: str | None = None,
        asked: int = 0,
        turn: asyncio.Lock | None = None,
    ) -> None:
        """`stored_as` and `asked` are as for `Gateway.connect`."""
        gateway, caller = among.gateway, identity.caller
        self.id = session_id
        self.places = places
        """How many sessions it counts as."""
        self.used_at = time.monotonic()
        self.stream: HttpReply | None = None
        self.connection = gateway.connect(caller, self.emit, "tcp", asked=asked, stored_as=stored_as)
        self.lease = Lease(gateway.tokens, identity, self._token_ended)
        self.log: EventLog | None = None
        """Of its own stream, once that has been opened with Streamable HTTP."""
        self.resumable: dict[str, RequestStream] = {}
        self.copy: Copy | None = None
        if stored_as:
            holder = gateway.sessions.holder(session_id, caller)
            self.copy = Copy(self, holder, gateway, turn or asyncio.Lock(), among.forwarding)
        self._among = among
        self._store = among.store
        self._unsent = Backlog(_BYTES_KEPT_FOR_THE_STREAM, among.unwritten)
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
            if self.copy:
                self.copy.forward_soon()
        return True

    def take_unsent(self) -> list[JsonObject]:
        return [message_in(self._unsent.take().data) for _ in range(len(self._unsent))]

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
        log.trail = OWN_STREAM
        after = log.latest if after is None else after
        stream.begin(log.priming(after) if takes_priming(self.connection) else None)
        for frame in log.after(after):
            stream.push(frame)
        self.attach(stream)
        if self.copy:
            self.copy.stream_opened()

    def attach(self, stream: HttpReply) -> None:
        """It takes the place of any earlier stream."""
        self.end_stream()
        self.stream = stream
        while self._unsent and stream.is_open:
            self._push(stream, self._unsent.take())

    def end_stream(self) -> None:
        if self.stream:
            self.stream.end()

    def let_go(self, log: str, after: int) -> None:
        """The stream of that name goes on in another response."""
        for name, stream in list(self.resumable.items()):
            if log in (name, stream.continues):
                stream.let_go(after if log == name else 0)

    def detach(self, stream: HttpReply) -> None:
        if self.stream is stream:
            self.stream = None

    def require_reading(self, most_bytes: int) -> None:
        """Answers are never dropped, so a client that does not read them is given no more."""
        if self.stream and (behind := self.stream.behind) > most_bytes:
            why = f"{behind} bytes wait unread on this session's stream; the limit is {most_bytes}."
            raise HttpError(429, f"{why} {NOT_TAKEN}", {"retry-after": "1"})

    def _token_ended(self, cut: Cut) -> None:
        self._muted = True
        self.connection.tasks.start(self._wind_up, cut)

    async def _wind_up(self, cut: Cut) -> None:
        with anyio.move_on_after(2 * cut.grace):  # the requests that have a stream of their own end sooner
            while self.connection.requests:
                await anyio.sleep(_BETWEEN_LOOKS)
        self.cut_off(cut)
        self._among.end(self, cut.reason)

    def cut_off(self, cut: Cut) -> None:
        for response in cut_off(list(self.connection.requests.values()), cut):
            if self.stream:
                self.stream.push(Frame(event(response)))

    def vanish(self, reason: str) -> None:
        self._among.forget(self, reason)

    def close(self, reason: str) -> None:
        self._muted = True
        self.lease.close()
        self._among.gateway.disconnect(self.connection, reason)
        self._unsent.discard()
        for stream in list(self.resumable.values()):
            stream.close()
        if self.log:
            self.log.clear()
        self.end_stream()


def _no_such_session() -> HttpError:
    return HttpError(404, "There is no such session. Send initialize again; calls under way are not lost.")


def _places_for(capabilities: JsonObject | None) -> int:
    """They are kept for as long as the session is, so large ones count as several."""
    if not capabilities:
        return 1
    return min(1 + footprint(jsontext.encode(capabilities)).memory // _BYTES_FOR_A_PLACE, _MOST_PLACES)


class Sessions:
    def __init__(self, gateway: Gateway, unwritten: Unwritten) -> None:
        self.gateway = gateway
        self.unwritten = unwritten
        self.store = EventStore()
        self.forwarding = asyncio.Semaphore(_FORWARDED_AT_ONCE)
        self._stored = gateway.sessions
        self._shares = Shares(_MOST)
        # In both, the longest unused first.
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._by_envelope: dict[str, OrderedDict[str, Session]] = {}
        self._copies: dict[str, Copy] = {}
        """By the digest of a session's id."""
        self._arriving: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        """The turns of those that are being copied, by envelope and id."""
        self._stored.subscribe_to_letters(self._read)

    def open(self, caller: Caller, capabilities: JsonObject) -> Session:
        """It outlasts an access token, since its client may come back with the next."""
        places = self._room_for(caller, capabilities)
        connection_id = self._stored.new_connection_id()
        return self._add(Session(self, Identity(caller), places, secrets.token_urlsafe(24), stored_as=connection_id))

    def open_sse(self, identity: Identity) -> Session:
        """It ends with the identity's token, and with this worker."""
        return self._add(Session(self, identity, self._room_for(identity.caller, None), secrets.token_urlsafe(24)))

    def _add(self, session: Session) -> Session:
        caller = session.connection.caller
        self._shares.take(caller.chain, session.places)
        self._sessions[session.id] = session
        self._by_envelope.setdefault(caller.envelope.id, OrderedDict())[session.id] = session
        if session.copy:
            self._copies[session.copy.holder.key] = session.copy
        return session

    def _room_for(self, caller: Caller, capabilities: JsonObject | None) -> int:
        """Returns how many places it takes."""
        for oldest in list(islice(self._sessions.values(), _SWEPT_AT_ONCE)):
            if oldest.idle:
                self._drop(oldest, "its session expired", may_be_in_use=self._stored.are_shared)
            elif oldest.in_use:
                self._sessions.move_to_end(oldest.id)
        self._make_room(caller, places := _places_for(capabilities))
        return places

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
            raise HttpError(429, f"{why} {NOT_TAKEN} End one, or try again later.", {"retry-after": "1"})
        for session in making_way:
            self._drop(session, "its session made way for its caller's newer ones")

    def _held(self, session_id: str, caller: Caller) -> Session | None:
        own = self._by_envelope.get(caller.envelope.id)
        return own.get(session_id) if own else None

    async def catch_up(self, session_id: str, caller: Caller) -> float:
        """Have this caller's session here as the journal has it, if there is one. Returns how long that took.

        Raises `JournalError`.
        """
        session = self._held(session_id, caller)
        if session and session.copy:
            session.copy.note_use()
            if not (session.connection.is_shared or session.copy.turn.locked()):
                return 0
        arrived = time.monotonic()
        if session is None:
            turn = self._arriving.setdefault((caller.envelope.id, session_id), asyncio.Lock())
            async with turn:
                if (session := self._held(session_id, caller)) is None:
                    await self._copy(session_id, caller, turn)
        if session and session.copy:
            await session.copy.catch_up(arrived)
        return time.monotonic() - arrived

    async def _copy(self, session_id: str, caller: Caller, turn: asyncio.Lock) -> None:
        holder = self._stored.holder(session_id, caller)
        stored = await self._stored.look(holder)
        if stored is None or stored.row.envelope_id != caller.envelope.id:
            return
        if made := await self._stored.copy(holder):
            try:
                session = self._restored(session_id, caller, turn, made)
            except HttpError:
                self._stored.drop_copy(holder, None)
                raise
            assert session.copy
            await session.copy.restore(made)

    def _restored(self, session_id: str, caller: Caller, turn: asyncio.Lock, made: NewCopy) -> Session:
        places = self._room_for(caller, object_at(made.handshake.params, "capabilities"))
        connection_id, asked = made.stored.row.connection_id, sessions.questions_before(made.number)
        return self._add(
            Session(self, Identity(caller), places, session_id, stored_as=connection_id, asked=asked, turn=turn)
        )

    def _read(self, key: str, letter: Letter, offset: float) -> None:
        if copy := self._copies.get(key):
            copy.read(letter, offset)

    def find(self, session_id: str | None, caller: Caller) -> Session:
        """Another caller's session looks like one that does not exist."""
        if not session_id:
            raise HttpError(400, "The Mcp-Session-Id header is missing. Send initialize first.")
        own = self._by_envelope.get(caller.envelope.id)
        if own is None or session_id not in own:
            raise _no_such_session()
        own.move_to_end(session_id)
        self._sessions.move_to_end(session_id)
        own[session_id].used_at = time.monotonic()
        self.gateway.present(own[session_id].connection, caller)
        return own[session_id]

    async def end_for_client(self, session_id: str, caller: Caller) -> None:
        reason = "the client ended its session"
        if (session := self._held(session_id, caller)) is None:
            if not await self._stored.end_if_callers(self._stored.holder(session_id, caller), caller, reason):
                raise _no_such_session()
        elif (ended := self.end(session, reason)) and session.connection.is_shared:
            await self._stored.committed(ended)

    def end(self, session: Session, reason: str) -> asyncio.Future[bool] | None:
        """On every replica."""
        self.forget(session, reason)
        return self._stored.end(session.copy.holder, reason) if session.copy else None

    def _drop(self, session: Session, reason: str, *, may_be_in_use: bool = False) -> None:
        """It ends unless another replica has it. One that `may_be_in_use` is left to expire by the journal's count."""
        self.forget(session, reason)
        if session.copy:
            self._stored.drop_copy(session.copy.holder, None if may_be_in_use else reason)

    def forget(self, session: Session, reason: str) -> None:
        """Only here."""
        if self._sessions.get(session.id) is not session:
            return
        del self._sessions[session.id]
        if session.copy:
            del self._copies[session.copy.holder.key]
        caller = session.connection.caller
        own = self._by_envelope[caller.envelope.id]
        del own[session.id]
        if not own:
            del self._by_envelope[caller.envelope.id]
        self._shares.give_back(caller.chain, session.places)
        session.close(reason)

    def stop_resuming(self) -> None:
        """A worker that is leaving waits for no client that is away."""
        self.store.close()

    def end_streams(self) -> None:
        """So that their clients open them elsewhere. One that carries answers is left until it has."""
        for session in self._sessions.values():
            if session.copy or not session.connection.requests:
                session.end_stream()

    def cut_off(self, cut: Cut) -> None:
        for session in list(self._sessions.values()):
            session.cut_off(cut)
            self.forget(session, cut.reason)
