"""An upstream that is a child process. A request costs one write and one read, with no task or timer.

The pipes are driven straight from the event loop, because asyncio's pipe transports do not tell which buffered bytes
were written, and that decides whether a request was sent. Starting and ending the process is left to `ServerProcess`.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import may_see
from mcp_durable.platform.departures import Departures
from mcp_durable.platform.pipes import ReadEnd
from mcp_durable.upstream import pacing
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import AnswerUnusable, Peer, Quote
from mcp_durable.upstream.logfile import ServerLog
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.process import (
    NO_GRACE,
    SHORT_GRACE,
    USUAL_GRACE,
    Grace,
    PoolContext,
    ServerProcess,
    SpawnFailed,
    departures_of,
)
from mcp_durable.wire import lines, messages
from mcp_durable.wire.large.turns import InOrder

_READ, _READ_OF_A_FLOOD = 64 * 1024, 4096
_ON_PURPOSE = "was stopped"
_MOST_UNREAD_REPLIES = 10_000
_WAIT_FOR_PREDECESSOR = sum(USUAL_GRACE) + 1


class StdioConnection(UpstreamConnection):
    """Spawns the process at once, unless an earlier one is still on its way out.

    One that cannot be spawned is a connection that has ended.
    """

    frame_end = b"\n"

    def __init__(self, tasks: TaskGroup, entry: ServerEntry, context: PoolContext) -> None:
        super().__init__(tasks, entry, context.limits)
        self._context = context
        self._log = ServerLog(context.home, entry, self._copy_output)
        self._incoming = InOrder()
        on_line = partial(self.frames.receive_in_order, self._incoming)
        self._lines = lines.LineReader(context.limits, on_line, partial(self.frames.oversized, self._incoming))
        self._queue: deque[tuple[memoryview, UpstreamRequest | None]] = deque()
        self._written = 0
        self._read_size = _READ
        self._unread_replies = self._unread_reply_bytes = 0
        """Of those that were queued since the queue was last empty."""
        self._offsets: dict[UpstreamRequest, int] = {}
        """Where each open request begins among the bytes written."""
        self._stop_reason: asyncio.Future[str] = self.loop.create_future()
        self._spawned: asyncio.Future[None] = self.loop.create_future()
        departures = departures_of(entry, context)
        if departures.under_way():
            self.tasks.start(self._spawn_after, departures)
        else:
            self._spawn()

    async def _spawn_after(self, departures: Departures) -> None:
        """Directly, a client waits for its server's end. We have let it go, and that server may still be saving."""
        try:
            with departures.awaited(), anyio.move_on_after(_WAIT_FOR_PREDECESSOR):
                while self.usable and departures.under_way():
                    await asyncio.sleep(0.02)
            if self.usable:
                self._spawn()
        finally:
            if not self._spawned.done():
                self.end(self.describe(_ON_PURPOSE))

    def _spawn(self) -> None:
        try:
            self._process = ServerProcess(self.entry, self._context)
        except SpawnFailed as error:
            self.end(self.describe(f"could not be started: {error}"))
            return
        self._stdin, self._stdout, self._stderr = self._process.stdin, self._process.stdout, self._process.stderr
        self._watch_pipe(self._stdout, self._read_stdout)
        self._watch_pipe(self._stderr, self._read_stderr)
        self.tasks.start(self._watch_process)
        self._spawned.set_result(None)

    async def open(self) -> None:
        if not self._spawned.done():
            either: list[asyncio.Future[None] | asyncio.Future[str]] = [self._spawned, self.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if self.usable:
            self._process.note_handshake()
        if not peer.modern:
            self.post(messages.notification("notifications/initialized"))

    def last_output(self) -> Quote:
        if output := self._log.last_output():
            return self.quote(f"Its last output: {output}", log=str(self._log.path))
        return Quote()

    def _copy_output(self, data: bytes) -> None:
        """A delegate's worker may take over others' calls, and from then on its servers may print their data."""
        if self._context.copy_stderr and may_see(self._context.stderr_reader, self.router.owners.common):
            self._context.copy_stderr(data)

    # Writing

    def frame_of(self, message: JsonObject) -> bytes:
        return jsontext.line(message)

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        self._write(frame, request)

    def post(self, message: JsonObject) -> None:
        if not self.usable:
            return
        frame = self.frame_of(message)
        if "id" not in message:
            self.frames.note_notification()
        if "id" not in message or self._has_room_for_reply(len(frame)):
            self.outgoing.call(self._post_frame, frame)

    def _post_frame(self, frame: bytes) -> None:
        if self.usable:
            self._write(frame, None)

    def _has_room_for_reply(self, size: int) -> bool:
        """A server that asks without end, and reads nothing, must not fill our memory with replies."""
        if not self._queue and not self.outgoing.is_behind:
            self._unread_replies = self._unread_reply_bytes = 0
        if self._unread_replies >= _MOST_UNREAD_REPLIES or self._unread_reply_bytes > self.limits.size:
            return False
        self._unread_replies += 1
        self._unread_reply_bytes += size
        return True

    def finished(self, request: UpstreamRequest) -> None:
        self._offsets.pop(request, None)

    def _write(self, frame: bytes, request: UpstreamRequest | None) -> None:
        self._queue.append((memoryview(frame), request))
        if len(self._queue) == 1 and not self._flush():
            self._stdin.watch(self._writable)

    def _writable(self) -> None:
        if self._flush():
            self._stdin.unwatch()

    def _flush(self) -> bool:
        """Whether nothing is left to write."""
        while self._queue:
            data, request = self._queue[0]
            if request is not None and not request.open:
                self._queue.popleft()
                continue
            try:
                count = self._stdin.write(data)
            except BlockingIOError:
                return False
            except OSError:
                self._queue.clear()
                self._begin_stop("closed its input")
                break
            if request is not None:
                request.maybe_taken = True
                self._offsets[request] = self._written
            self._written += count
            if count < len(data):
                # Once begun, a frame is finished whatever becomes of its request.
                self._queue[0] = (data[count:], None)
                return False
            self._queue.popleft()
        return True

    # Reading

    def _watch_pipe(self, pipe: ReadEnd, read: Callable[[], bytes | None]) -> None:
        if not self.ended.done():
            pipe.watch(self._take_turn, pipe, read)

    def _take_turn(self, pipe: ReadEnd, read: Callable[[], bytes | None]) -> None:
        began = time.monotonic()
        was_behind = self._incoming.is_behind
        data = read()
        if self._incoming.is_behind and not was_behind:
            pipe.unwatch()
            self.tasks.start(self._catch_up, pipe)
        elif data and (pause := pacing.pause_after(data, began)):
            pipe.unwatch()
            self.loop.call_later(pause, self._watch_pipe, pipe, read)
            self._read_size = _READ_OF_A_FLOOD
        elif self._read_size < _READ:
            self._read_size *= 2

    async def _catch_up(self, stdout: ReadEnd) -> None:
        """The server's pipe fills meanwhile."""
        await self._incoming.catch_up()
        self._log.flush()
        self._watch_pipe(stdout, self._read_stdout)

    def _read_stdout(self) -> bytes | None:
        data = self._read(self._stdout)
        if data:
            self._lines.feed(data)
        elif data is not None:
            self._begin_stop("closed its output")
            self._lines.finish()
        self._log.flush()
        return data

    def _read_stderr(self) -> bytes | None:
        data = self._read(self._stderr)
        if data is not None:
            self._log.stderr(data)
        return data

    def _read(self, pipe: ReadEnd) -> bytes | None:
        try:
            data = pipe.read(self._read_size)
        except BlockingIOError:
            return None
        if not data:
            pipe.unwatch()
        return data

    def noise(self, frame: bytes) -> None:
        self._log.stdout(frame)
        # Text printed with no newline spoils the answer behind it. It may also be a log line that
        # quotes an answer, so the real one is given time to arrive.
        starts = [at for key in (b'{"jsonrpc"', b'{"result"', b'{"id"') if (at := frame.find(key)) >= 0]
        if starts and min(starts) > 0:
            seen = lines.salvage(frame[min(starts) :])
            request = self.pending.find(seen.get("id"))
            if request and request.maybe_taken and seen.keys() & {"result", "error"}:
                why = self.describe(f"printed other text on the line of its answer; see {self._log.path}")
                self.give_up_soon(request, AnswerUnusable(why))

    # Ending

    def _begin_stop(self, why: str) -> None:
        self.usable = False
        if not self._stop_reason.done():
            self._stop_reason.set_result(why)

    async def close(self) -> None:
        self._begin_stop(_ON_PURPOSE)
        await asyncio.wait([self.ended])
        await self.wait_for_tasks()

    async def _watch_process(self) -> None:
        """Wait until the process exits or must stop, and then end the connection."""
        why, stopped = _ON_PURPOSE, False
        try:
            either: list[asyncio.Future[int] | asyncio.Future[str]] = [self._process.exited, self._stop_reason]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            why = await self._stop_process()
            self._read_what_is_left()
            await self._incoming.catch_up()
            if self._has_unanswered_requests():
                stopped = await self._process.is_gone()
        finally:
            self._incoming.catch_up_now()
            self._log.flush()
            self._process.close(may_be_working=self._has_unanswered_requests() and not stopped)
            quote = None if why == _ON_PURPOSE else self.last_output()
            self.end(self.describe(why), quote, stopped=stopped)

    async def _stop_process(self) -> str:
        """Says why it ended."""
        self._begin_stop("exited")
        why = self._stop_reason.result()
        self._stdin.unwatch()
        if why == _ON_PURPOSE:
            self._flush()  # a cancel may be waiting
        else:
            await asyncio.wait([self._process.exited], timeout=0.1)
        self._queue.clear()
        self._take_back_unread()
        own_exit = await self._process.stop(self._grace(why))
        if own_exit and why != _ON_PURPOSE:
            return own_exit
        return why

    def _grace(self, why: str) -> Grace:
        if why != _ON_PURPOSE:
            return NO_GRACE
        # A handshake waits to be tried again, or calls for their outcomes.
        if self.peer is None or self._has_unanswered_requests():
            return SHORT_GRACE
        return max(USUAL_GRACE, Grace(self.client_grace, self.client_grace))

    def _take_back_unread(self) -> None:
        """A request that still lies whole in a pipe with no reader was never seen."""
        read = self._written - self._stdin.bytes_never_read()
        for request, offset in self._offsets.items():
            if offset >= read:
                request.maybe_taken = False

    def _read_what_is_left(self) -> None:
        """What it wrote before it died still counts. The bound is for a writer outside its group."""
        self._read_size = _READ
        for read in (self._read_stdout, self._read_stderr):
            for _ in range(64):
                if not read():
                    break
        self._lines.finish()
        self._log.stderr(b"")

    def _has_unanswered_requests(self) -> bool:
        return any(request.in_flight for request in self.pending)
