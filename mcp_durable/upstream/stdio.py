"""An upstream that is a child process. A request costs one write and one read, with no task or timer.

The pipes are driven straight from the event loop, because asyncio's pipe transports do not tell which
buffered bytes were written, and that decides whether a request was sent.
"""

import asyncio
import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.upstream import groups
from mcp_durable.upstream.connection import UpstreamConnection, UpstreamRequest
from mcp_durable.upstream.logfile import ServerLog
from mcp_durable.wire import lines
from mcp_durable.wire.messages import Limits

_READ = 64 * 1024
_AFTER_EOF, _AFTER_SIGTERM = 0.6, 0.4


@dataclass(frozen=True)
class Site:
    """What all the upstreams of one worker share."""

    home: Path
    workspace: Path
    limits: Limits
    ancestry: str = ""
    copy_stderr: Callable[[bytes], None] | None = None
    guard: groups.Guard = field(default_factory=groups.Guard)


def _exit_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


class StdioConnection(UpstreamConnection):
    """Spawns the process at once. One that cannot be spawned is a connection that has ended."""

    def __init__(self, entry: ServerEntry, site: Site) -> None:
        super().__init__(entry, site.limits)
        self._guard = site.guard
        self._log = ServerLog(site.home, entry, site.copy_stderr)
        self._lines = lines.LineReader(site.limits, self.receive, self.oversized)
        self._queue: deque[tuple[memoryview, UpstreamRequest | None]] = deque()
        self._written = 0
        self._offsets: dict[int, int] = {}
        self._exited: asyncio.Future[int] = self.loop.create_future()
        self._stop: asyncio.Future[str] = self.loop.create_future()
        self._life: asyncio.Task[None] | None = None
        directory = Path(entry.folder)
        try:
            self._guard.prepare()
            self._process = process = subprocess.Popen(
                entry.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=directory,
                env=entry.environment(site.ancestry),
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._guard.forget(None)
            self.end(self.sentence(f"could not be started: {self._spawn_fault(error, directory)}"))
            return
        self._guard.watch(process.pid)
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(pipe.fileno(), False)
        self.loop.add_reader(self._stdout.fileno(), self._read_stdout)
        self.loop.add_reader(self._stderr.fileno(), self._read_stderr)
        threading.Thread(target=self._reap, name=f"upstream-{process.pid}", daemon=True).start()
        self._life = self.loop.create_task(self._live())

    def _spawn_fault(self, error: Exception, directory: Path) -> str:
        if not os.path.isdir(directory):
            return f'its working directory {directory} does not exist. Correct "cwd" in its entry'
        if isinstance(error, FileNotFoundError):
            return f"the command {self.entry.command[0]} was not found. Install it, or give its full path"
        return f"{self.entry.command[0]}: {getattr(error, 'strerror', None) or error}"

    def clues(self) -> str:
        return self._log.clues()

    # Writing

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        self._write(frame, request)

    def post(self, message: JsonObject) -> None:
        if self.usable:
            self._write(jsontext.encode(message), None)

    def released(self, request: UpstreamRequest) -> None:
        self._offsets.pop(request.id, None)

    def _write(self, frame: bytes, request: UpstreamRequest | None) -> None:
        self._queue.append((memoryview(frame + b"\n"), request))
        if len(self._queue) == 1 and not self._flush():
            self.loop.add_writer(self._stdin.fileno(), self._writable)

    def _writable(self) -> None:
        if self._flush():
            self.loop.remove_writer(self._stdin.fileno())

    def _flush(self) -> bool:
        """Whether nothing is left to write."""
        while self._queue:
            data, request = self._queue[0]
            if request is not None and not request.open:
                self._queue.popleft()
                continue
            try:
                count = os.write(self._stdin.fileno(), data)
            except BlockingIOError:
                return False
            except OSError:
                self._queue.clear()
                self._begin_stop("closed its input")
                break
            if request is not None:
                request.left = True
                self._offsets[request.id] = self._written
            self._written += count
            if count < len(data):
                # Once begun, a frame is finished whatever becomes of its request.
                self._queue[0] = (data[count:], None)
                return False
            self._queue.popleft()
        return True

    # Reading

    def _read_stdout(self) -> bool:
        data = self._read(self._stdout.fileno())
        if data:
            self._lines.feed(data)
        elif data is not None:
            self._lines.finish()
            self._begin_stop("closed its output")
        return bool(data)

    def _read_stderr(self) -> bool:
        data = self._read(self._stderr.fileno())
        if data is not None:
            self._log.stderr(data)
        return bool(data)

    def _read(self, descriptor: int) -> bytes | None:
        try:
            data = os.read(descriptor, _READ)
        except BlockingIOError:
            return None
        if not data:
            self.loop.remove_reader(descriptor)
        return data

    def noise(self, frame: bytes) -> None:
        self._log.stdout(frame)
        # Text printed with no newline spoils the answer behind it. It may also be a log line that
        # quotes an answer, so the real one is given time to arrive.
        starts = [at for key in (b'{"jsonrpc"', b'{"result"', b'{"id"') if (at := frame.find(key)) >= 0]
        if starts and min(starts) > 0:
            seen = lines.salvage(frame[min(starts) :])
            request = self.find(seen.get("id"))
            if request is not None and request.left and ("result" in seen or "error" in seen):
                self.spawn(self._give_up(request))

    async def _give_up(self, request: UpstreamRequest) -> None:
        await asyncio.wait([request.answer], timeout=2)
        self.lose(request, f"printed other text on the line of its answer; see {self._log.path}")

    # Ending

    def _reap(self) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._exited.set_result, status)

    def _begin_stop(self, why: str) -> None:
        self.usable = False
        if not self._stop.done():
            self._stop.set_result(why)

    async def close(self) -> None:
        self._begin_stop("")
        if self._life is not None:
            await asyncio.wait([self._life])
        await self.join()

    async def _live(self) -> None:
        group, why, stopped = self._process.pid, "was stopped", False
        try:
            either: list[asyncio.Future[int] | asyncio.Future[str]] = [self._exited, self._stop]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            self.usable = False
            self.loop.remove_writer(self._stdin.fileno())
            asked = self._stop.done() and not self._stop.result()
            if asked:
                self._flush()
            else:
                await asyncio.wait([self._exited], timeout=0.1)
            self._queue.clear()
            self._take_back_unread()
            forced = not await self._wind_down()
            stopped = await groups.kill_group(group)
            await asyncio.wait([self._exited], timeout=0.2)
            if not asked:
                known = self._exited.done() and not forced
                why = _exit_words(self._exited.result()) if known else self._stop.result()
            for read in (self._read_stdout, self._read_stderr):
                # What it wrote before it died still counts. The bound is for a writer outside the group.
                for _ in range(64):
                    if not read():
                        break
            self._lines.finish()
            self._log.stderr(b"")
        finally:
            if not stopped:
                groups.signal_group(group, signal.SIGKILL)
            self._guard.forget(group)
            for pipe in (self._stdin, self._stdout, self._stderr):
                if not pipe.closed:
                    self.loop.remove_writer(pipe.fileno())
                    self.loop.remove_reader(pipe.fileno())
                    pipe.close()
            self.end(self.sentence(why) + (self.clues() if why != "was stopped" else ""), stopped=stopped)

    async def _wind_down(self) -> bool:
        """Whether the process ended with no signal from us."""
        self._stdin.close()
        await asyncio.wait([self._exited], timeout=_AFTER_EOF)
        if self._exited.done():
            return True
        groups.signal_group(self._process.pid, signal.SIGTERM)
        await asyncio.wait([self._exited], timeout=_AFTER_SIGTERM)
        return False

    def _take_back_unread(self) -> None:
        """A request that still lies whole in a pipe with no reader was never seen."""
        if sys.platform == "linux":
            poll = select.poll()
            poll.register(self._stdin, select.POLLOUT)
            if any(events & select.POLLERR for _, events in poll.poll(0)):
                unread = int.from_bytes(fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4)), sys.byteorder)
                for request_id, offset in self._offsets.items():
                    if offset >= self._written - unread:
                        self.pending[request_id].left = False
