"""A local server's process: its environment, its start, its end, and whether anything of it lives on.

It knows processes and pipes, and leaves what is said on them to the connection. The process has a group of its own,
which never outlives this object's `close` or the worker.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.backoff import backoff
from mcp_durable.platform.departures import Departures
from mcp_durable.platform.pipes import ReadEnd, WriteEnd
from mcp_durable.platform.process_groups import ProcessGroup, Watchdog, exit_words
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
        self._interrupted = context.interrupted
        self._departures = departures_of(entry, context)
        self._record = ServerRecord(context.records, entry.name)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        directory = context.workspace / (entry.cwd or "")
        try:
            self._start(entry, context, directory)
        except (OSError, ValueError) as error:
            self._record.remove()
            raise SpawnFailed(_spawn_fault(error, entry.command[0], directory)) from None
        threading.Thread(target=self._reap, name=f"upstream-{self._group.pid}", daemon=True).start()

    def _start(self, entry: ServerEntry, context: PoolContext, directory: Path) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            for descriptor in self._record.descriptors:
                theirs.callback(os.close, descriptor)
            its_input, our_input = _pipe(reader=theirs, writer=ours)
            our_output, its_output = _pipe(reader=ours, writer=theirs)
            our_errors, its_errors = _pipe(reader=ours, writer=theirs)
            self._group = ProcessGroup(
                entry.command,
                folder=directory,
                environment={**entry.start_environment(context.ancestry), **self._record.environment},
                streams=(its_input, its_output, its_errors),
                watchdog=context.watchdog,
                passed_on=self._record.descriptors,
            )
            ours.pop_all()
        self.stdin, self.stdout, self.stderr = WriteEnd(our_input), ReadEnd(our_output), ReadEnd(our_errors)

    def _reap(self) -> None:
        status = self._group.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, status)

    def note_handshake(self) -> None:
        """Before it is sent any call."""
        pipes = [self.stdin.fileno(), self.stdout.fileno(), self.stderr.fileno()]
        self._record.activate(self._command, self._group.pid, pipes)

    async def stop(self, grace: Grace) -> str | None:
        """End of input, then SIGTERM, then SIGKILL. Says how it exited, if it did so with no signal from us.

        On Windows, Ctrl-C stands for SIGTERM.
        """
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
                self._group.spare()
            if self._interrupted.is_set() and not self.exited.done():
                self._group.interrupt()
                await self._pause()  # or else it might exit for its input, and never run its handler
            self.stdin.close()
            ended = await ends_within(grace.after_eof, USUAL_GRACE.after_eof)
            by_itself = self.exited.done()
            if not ended:
                self._group.terminate()
                await ends_within(grace.after_sigterm, USUAL_GRACE.after_sigterm)
            await _soon(self._group.kill)
        await asyncio.wait([self.exited], timeout=0.2)
        return exit_words(self.exited.result()) if by_itself else None

    def _is_running(self, *, whole_group: bool) -> bool:
        """The first process may be only `npx` or a shell, which a signal ends long before the server behind it."""
        return not self.exited.done() or (whole_group and self._group.is_running())

    async def _pause(self) -> None:
        if self.exited.done():
            await asyncio.sleep(_LOOK_EVERY)
        else:
            await asyncio.wait([self.exited], timeout=_LOOK_EVERY)

    async def is_gone(self) -> bool:
        """After `stop`: whether there is evidence that nothing can still be working on what it was sent."""
        if not self._record.can_prove_stop:
            return False
        return await _soon(self._has_stopped)

    def _has_stopped(self) -> bool:
        if self.stdout.has_writer() or self.stderr.has_writer():
            return False
        return self._record.has_stopped()

    def close(self, *, may_be_working: bool) -> None:
        """`may_be_working` keeps its record, for whoever recovers this worker's calls."""
        self._group.close()
        if not may_be_working:
            self._record.remove()
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Each end is closed with its stack."""
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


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
