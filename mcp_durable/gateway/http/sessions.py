"""The sessions of HTTP clients from before 2026.

A session holds a client's connection to the gateway between its requests, and its stream for what belongs to no
request. It lives in one worker's memory; its calls do not. Only the caller that opened a session can find it.
"""

import secrets
import time
from itertools import islice
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import DAY
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.backlog import Backlog, frame_of
from mcp_durable.gateway.http.replies import HttpReply, event
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.server import Gateway

_IDLE = DAY
_MOST = 10_000
_SWEPT_AT_ONCE = 8
_BYTES_KEPT_FOR_THE_STREAM = 32 * 1024


class Session:
    """On the 2024-11-05 transport it is also the `Outlet` of every request, since they share its stream."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        self.id = secrets.token_urlsafe(24)
        self.used_at = time.monotonic()
        self.stream: HttpReply | None = None
        self._unsent = Backlog(_BYTES_KEPT_FOR_THE_STREAM)
        self.connection = gateway.connect(caller, self.emit, "tcp")

    @property
    def idle(self) -> bool:
        return time.monotonic() - self.used_at > _IDLE and not self.stream and not self.connection.requests

    def emit(self, message: JsonObject) -> bool:
        """With no stream it is kept for the next, which a client opens a moment after its handshake."""
        frame = frame_of(message, event(message))
        if not (self.stream and self.stream.push(frame)):
            self._unsent.add(frame)
        return True

    async def finish(self, response: Any, status: int | None = None) -> bool:
        if response is None or self.stream is None:
            return False
        return await self.stream.answer(response)

    def attach(self, stream: HttpReply) -> None:
        """It takes the place of any earlier stream."""
        if self.stream:
            self.stream.end()
        self.stream = stream
        while self._unsent:
            stream.push(self._unsent.take())

    def detach(self, stream: HttpReply) -> None:
        if self.stream is stream:
            self.stream = None


class Sessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions: dict[str, Session] = {}  # the longest unused first

    def open(self, caller: Caller) -> Session:
        for oldest in list(islice(self._sessions.values(), _SWEPT_AT_ONCE)):
            if oldest.idle or len(self._sessions) >= _MOST:
                self.end(oldest, "its session expired")
        session = Session(self._gateway, caller)
        self._sessions[session.id] = session
        return session

    def find(self, session_id: str | None, caller: Caller) -> Session:
        """Another caller's session looks like one that does not exist."""
        if not session_id:
            raise HttpError(400, "The Mcp-Session-Id header is missing. Send initialize first.")
        session = self._sessions.get(session_id)
        if session is None or session.connection.caller.envelope.id != caller.envelope.id:
            raise HttpError(404, "There is no such session. Send initialize again; calls under way are not lost.")
        session.used_at = time.monotonic()
        self._sessions[session_id] = self._sessions.pop(session_id)
        return session

    def end(self, session: Session, reason: str) -> None:
        if self._sessions.pop(session.id, None):
            self._gateway.disconnect(session.connection, reason)
            if session.stream:
                session.stream.end()

    def end_all(self, reason: str) -> None:
        for session in list(self._sessions.values()):
            self.end(session, reason)
