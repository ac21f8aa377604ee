"""A local server's process: its environment, its start, its end, and whether anything of it lives on.

It knows processes and pipes, and leaves what is said on them to the connection. The process has a group of its own,
which never outlives this object's `close` or the worker.
"""

import asyncio
import errno
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.backoff import backoff
from mcp_durable.platform.departures import Departures
from mcp_durable.platform.pipes import has_writer
from mcp_durable.platform.process_groups import Watchdog, group_is_running, signal_group
from mcp_durable.platform.processes import ServerRecord, ServerRecords
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.wire.messages import Limits

_LOOK_EVERY = 0.1
_LOOKS_AFTER_SIGKILL = 8
"""With their pauses, they take half a second."""


class Grace(NamedTuple):
    """The seconds that a server has to end by itself."""

    after_eof: float
    after_sigterm: float


USUAL_GRACE = Grace(5, 3)
"""A successor waits for no longer, since clients give a start 10 s or more."""
SHORT_GRACE = Grace(2, 2)
"""What the official SDKs give."""
NO_GRACE = Grace(0.6, 0.4)
"""For one that has failed, while calls wait for its restart."""


@dataclass(frozen=True)
class PoolContext:
    """What all the upstreams of one pool share."""

    home: Path
    workspace: Path
    limits: Limits
    records: ServerRecords
    logins: Logins
    ancestry: str = ""
    copy_stderr: Callable[[bytes], None] | None = None
    stderr_reader: str = "/"
    """The path of the envelope whose holder reads that copy."""
    watchdog: Watchdog = field(default_factory=Watchdog)
    interrupted: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the client has ended us with SIGINT, which directly its servers would have got."""


class SpawnFailed(Exception):
    """Says why, in words for the user."""


def departures_of(entry: ServerEntry, context: PoolContext) -> Departures:
    """Two starts of one command in one folder are likely to want the same files and ports."""
    return Departures(context.home, jsontext.digest([entry.command, str(context.workspace / (entry.cwd or ""))]))


class ServerProcess:
    def __init__(self, entry: ServerEntry, context: PoolContext) -> None:
        """Spawns it. Raises `SpawnFailed`."""
        self._command = entry.command
        self._watchdog = context.watchdog
        self._interrupted = context.interrupted
        self._departures = departures_of(entry, context)
        self._record = ServerRecord(context.records, entry.name)
        self._loop = asyncio.get_running_loop()
        self._killed = False
        self.exited: asyncio.Future[int] = self._loop.create_future()
        directory = context.workspace / (entry.cwd or "")
        try:
            self._watchdog.prepare()
            environment = entry.environment(context.ancestry) | self._record.environment
            self._process = process = _spawn(entry.command, directory, environment, self._record.descriptors)
        except (OSError, ValueError) as error:
            self._watchdog.forget(None)
            self._record.remove()
            raise SpawnFailed(_spawn_fault(error, entry.command[0], directory)) from None
        finally:
            for descriptor in self._record.descriptors:
                os.close(descriptor)
        self._group = process.pid
        self._watchdog.watch(self._group)
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self.stdin, self.stdout, self.stderr = self._pipes = process.stdin, process.stdout, process.stderr
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
        self._inodes = [os.fstat(pipe.fileno()).st_ino for pipe in self._pipes]
        threading.Thread(target=self._reap, name=f"upstream-{process.pid}", daemon=True).start()

    def _reap(self) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, status)

    def note_handshake(self) -> None:
        """Before it is sent any call."""
        self._record.activate(self._command, self._group, self._inodes)

    async def stop(self, grace: Grace) -> str | None:
        """End of input, then SIGTERM, then SIGKILL. Says how it exited, if it did so with no signal from us."""
        with self._departures.leaving() as is_awaited:

            async def ends_within(seconds: float, if_awaited: float) -> bool:
                began = self._loop.time()
                while self._is_running(whole_group=grace is not NO_GRACE):
                    waited = self._loop.time() - began
                    if waited >= seconds or (waited >= if_awaited and is_awaited()):
                        return False
                    await self._pause()
                return True

            if grace >= USUAL_GRACE:
                self._watchdog.spare(self._group)
            if self._interrupted.is_set() and not self.exited.done():
                signal_group(self._group, signal.SIGINT)
                await self._pause()  # or else it might exit for its input, and never run its handler
            self.stdin.close()
            ended = await ends_within(grace.after_eof, USUAL_GRACE.after_eof)
            by_itself = self.exited.done()
            if not ended:
                signal_group(self._group, signal.SIGTERM)
                await ends_within(grace.after_sigterm, USUAL_GRACE.after_sigterm)
            self._killed = await _soon(self._kill)
        await asyncio.wait([self.exited], timeout=0.2)
        return _exit_words(self.exited.result()) if by_itself else None

    def _is_running(self, *, whole_group: bool) -> bool:
        """The first process may be only `npx` or a shell, which a signal ends long before the server behind it."""
        return not self.exited.done() or (whole_group and group_is_running(self._group))

    async def _pause(self) -> None:
        if self.exited.done():
            await asyncio.sleep(_LOOK_EVERY)
        else:
            await asyncio.wait([self.exited], timeout=_LOOK_EVERY)

    def _kill(self) -> bool:
        """Whether the whole group is dead."""
        signal_group(self._group, signal.SIGKILL)
        return not group_is_running(self._group)

    async def is_gone(self) -> bool:
        """After `stop`: whether there is evidence that nothing can still be working on what it was sent."""
        if not self._record.can_prove_stop:
            return False
        return await _soon(self._has_stopped)

    def _has_stopped(self) -> bool:
        if has_writer(self.stdout.fileno()) or has_writer(self.stderr.fileno()):
            return False
        return self._record.has_stopped()

    def close(self, *, may_be_working: bool) -> None:
        """`may_be_working` keeps its record, for whoever recovers this worker's calls."""
        if not self._killed:
            signal_group(self._group, signal.SIGKILL)
        self._watchdog.forget(self._group)
        if not may_be_working:
            self._record.remove()
        for pipe in self._pipes:
            if not pipe.closed:
                self._loop.remove_writer(pipe.fileno())
                self._loop.remove_reader(pipe.fileno())
                pipe.close()


def _spawn(
    command: Sequence[str], directory: Path, environment: dict[str, str], descriptors: Sequence[int]
) -> subprocess.Popen[bytes]:
    def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,
        )

    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(["/bin/sh", "-c", 'exec "$@"', "sh", *command])  # a script with no #! line, as Node runs it


async def _soon(condition: Callable[[], bool]) -> bool:
    """A process that is killed takes a moment to let go of what it holds."""
    for tries in range(_LOOKS_AFTER_SIGKILL):
        if condition():
            return True
        await asyncio.sleep(backoff(tries, 0.002, 0.25))
    return condition()


def _spawn_fault(error: Exception, program: str, directory: Path) -> str:
    if not os.path.isdir(directory):
        return f'its working directory {directory} does not exist. Correct "cwd" in its entry'
    if isinstance(error, FileNotFoundError):
        return f"the command {program} was not found. Install it, or give its full path"
    return f"{program}: {getattr(error, 'strerror', None) or error}"


def _exit_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
