"""The limits on how a request arrives: the size of its headers, and the time that its client may take.

uvicorn reads headers of any size, and waits for a request for ever. So we extend its protocol, which still does all of
the HTTP. A body's size is left to whoever reads it, and which socket makes way for another to the crowd.
"""

import asyncio
import logging
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from mcp_durable.core import jsontext, notices
from mcp_durable.gateway.http.crowd import Crowd
from mcp_durable.wire import messages
from mcp_durable.wire.messages import INVALID_REQUEST, RpcError

IDLE_FOR = 120
"""Seconds between two requests."""
PATIENCE = 30.0
"""Seconds for a request's headers, and for each `_STRIDE` of its body."""

_STRIDE = 64 * 1024
_MOST_HEADER_BYTES = 128 * 1024
_MOST_HEADERS = 500
_MOST_PIPELINED = 64

# uvicorn warns of each request that is malformed, by which anyone could fill the log.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.ERROR)


class _Refused(Exception):
    """Stops the parser."""


def _disconnect(cycle: RequestResponseCycle) -> None:
    cycle.disconnected = True
    cycle.message_event.set()


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, *, crowd: Crowd, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.logger = _quiet
        self.crowd = crowd
        self._earlier: list[RequestResponseCycle] = []
        """The unanswered requests ahead of the latest, which uvicorn does not tell when the connection is lost."""
        self._idle = self._in_body = self._refused = self._closes_after_body = False
        self._received = 0
        """The bytes of the request under way."""
        self._unparsed = 0
        """Those since the parser last gave us anything: headers, trailers or a chunk's extensions."""
        self._stride = 0
        """Those of its body since its deadline was last put off."""

    @property
    def closed(self) -> bool:
        return self.transport.is_closing()

    @property
    def is_idle(self) -> bool:
        """No request is arriving or being answered."""
        return not self._received and (self.cycle is None or self.cycle.response_complete)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if self.crowd.admit(self):
            self.crowd.wait_for(self, PATIENCE)
        else:
            self._refuse(503, f"This server is answering {self.crowd.most} connections, which is its limit.")
            transport.close()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._received += len(data)
        self._unparsed += len(data)
        begins, self._idle = self._idle, False
        super().data_received(data)
        if self._unparsed > _MOST_HEADER_BYTES:
            self._refuse_headers(f"at least {self._unparsed} bytes", _MOST_HEADER_BYTES)
        elif self.headers and len(self.headers) > _MOST_HEADERS:
            self._refuse_headers(f"at least {len(self.headers)} fields", _MOST_HEADERS)
        if self._is_answering:
            self.crowd.stop_waiting(self)
        elif not self._idle:
            if begins or self._stride >= _STRIDE:
                self._stride = 0
                self.crowd.wait_for(self, PATIENCE)
            self.crowd.holds(self, min(self._received, 2 * _MOST_HEADER_BYTES))

    @property
    def _is_answering(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self._refused:
            return False
        return not self._in_body or bool(self.pipeline)

    def on_headers_complete(self) -> None:
        self._check_header_size(len(self.url))
        if len(self.pipeline) >= _MOST_PIPELINED:
            self._refuse(429, f"The limit is {_MOST_PIPELINED} requests that wait on one connection.")
            raise _Refused
        if self.cycle and not self.cycle.response_complete:
            self._earlier = [each for each in (*self._earlier, self.cycle) if not each.response_complete]
        super().on_headers_complete()
        self.headers = []  # trailers come here, and must not pass for headers
        self._in_body, self._unparsed = True, 0
        # Closing while the client still writes would reset the connection, and lose a refusal on its way there.
        self._closes_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if not self.cycle.response_complete:
            self._stride += len(body)
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._check_header_size(0)
        super().on_message_complete()
        self._in_body = False
        self._received = self._unparsed = self._stride = 0
        if self._closes_after_body:
            self.shutdown()
        if self.cycle.response_complete:
            self._rest()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._is_answering:
            return
        if self._in_body:
            self.crowd.wait_for(self, PATIENCE)
        else:
            self._rest()

    def _rest(self) -> None:
        self._idle = True
        self.crowd.wait_for(self, IDLE_FOR)

    def _check_header_size(self, line: int) -> None:
        if len(self.headers) > _MOST_HEADERS:
            self._refuse_headers(f"{len(self.headers)} fields", _MOST_HEADERS)
            raise _Refused
        if self._unparsed > _MOST_HEADER_BYTES:  # that may count a body that came with them
            size = line + sum(len(name) + len(value) + len(b": \r\n") for name, value in self.headers)
            if size > _MOST_HEADER_BYTES:
                self._refuse_headers(f"{size} bytes", _MOST_HEADER_BYTES)
                raise _Refused

    def _refuse_headers(self, size: str, limit: int) -> None:
        self._refuse(431, f"The request's line and headers, or its trailers, are {size}; the limit is {limit}.")

    def _refuse(self, status: int, why: str) -> None:
        """What the client still sends is thrown away until its deadline, so that it gets to read this."""
        if self._refused or self.closed:
            return
        cycle, answering = self.cycle, self._is_answering
        self._refused, self.headers = True, []
        if answering or (self._in_body and cycle.response_started):
            self.dismiss()
            return
        if self._in_body:
            _disconnect(cycle)
        error = RpcError(INVALID_REQUEST, f"{why} {notices.NOT_TAKEN}").error
        body = jsontext.encode(messages.response(None, {"error": error}))
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
        self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        self.transport.write_eof()
        self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP.")

    def dismiss(self) -> None:
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # after a reset, uvicorn's timer would keep this in memory
        for cycle in self._earlier:
            _disconnect(cycle)
        self.crowd.remove(self)
