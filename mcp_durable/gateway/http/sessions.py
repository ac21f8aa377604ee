"""Legacy HTTP clients' sessions. They live in one worker's memory; their calls do not."""

import secrets
import time
from collections import deque

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import DAY
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.http.responses import HttpError, HttpOutlet
from mcp_durable.gateway.server import Gateway

_IDLE = DAY
_MOST = 10_000
_KEPT_FOR_THE_STREAM = 100


class Session:
    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        self.id = secrets.token_urlsafe(24)
        self.used_at = time.monotonic()
        self.stream: HttpOutlet | None = None
        self._unsent: deque[JsonObject] = deque(maxlen=_KEPT_FOR_THE_STREAM)
        self.connection = gateway.connect(caller, self.emit, "tcp")

    def emit(self, message: JsonObject) -> bool:
        """What belongs to no request goes on the GET stream, which a client opens a moment after its handshake."""
        if not (self.stream and self.stream.emit(message)):
            self._unsent.append(message)
        return True

    async def finish(self, response: JsonObject | None, status: int | None = None) -> bool:
        """On the 2024-11-05 transport, responses go on that stream too."""
        return response is not None and self.stream is not None and self.stream.emit(response)

    def attach(self, stream: HttpOutlet) -> None:
        self.stream = stream
        while self._unsent:
            stream.emit(self._unsent.popleft())


class Sessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions: dict[str, Session] = {}  # the longest unused first

    async def open(self, caller: Caller) -> Session:
        for oldest in list(self._sessions.values())[:8]:
            idle = time.monotonic() - oldest.used_at > _IDLE and not oldest.stream and not oldest.connection.requests
            if idle or len(self._sessions) >= _MOST:
                await self.end(oldest, "its session expired")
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

    async def end(self, session: Session, reason: str) -> None:
        if self._sessions.pop(session.id, None):
            self._gateway.disconnect(session.connection, reason)
            if session.stream:
                await session.stream.finish(None)

    async def end_all(self, reason: str) -> None:
        for session in list(self._sessions.values()):
            await self.end(session, reason)
