"""A launcher's life: hand the client's pipes to a worker, and to the next one if that stops or dies.

Editors end their servers by pid, by process group and by process tree, and none of those reaches the worker. It learns
of the launcher's end from the tether. No message passes through the launcher, which sleeps while a worker serves.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.launcher import finding, protocol
from mcp_durable.launcher.protocol import Launch, Word
from mcp_durable.platform import detaching, interrupts, standard_streams
from mcp_durable.platform.channels import Channel

_MOST_FALSE_STARTS = 10
"""Of workers in a row that never began to serve."""
_MOST_SHORT_LIVES = 100
"""Of workers in a row that lasted no longer than `_SHORT_LIFE`. One that is killed may be found again as it dies."""
_SHORT_LIFE = 2.0
_PATIENCE = 20.0
_BETWEEN_LOOKS = 0.25


class _WorkerLost(Exception):
    pass


def stand_in(launch: Launch) -> None:
    """Returns when the client has left. At Ctrl-C it tells the worker who sent that, and dies of it."""
    with standard_streams.lent() as reset_streams:
        launcher = _Launcher(launch, reset_streams)
        if sender := interrupts.wait_unless_done(launcher.run):
            launcher.say_last_word(sender)
            interrupts.die_of_interrupt()


class _Launcher:
    def __init__(self, launch: Launch, reset_streams: Callable[[], None]) -> None:
        self._launch = launch
        self._reset_streams = reset_streams
        self._tether: Channel | None = None
        self._heard = b""
        self._transcript: list[int] = []
        """The latest that a worker has sent. Only workers read it."""
        self._false_starts = 0

    def say_last_word(self, sender: str) -> None:
        if tether := self._tether:
            self._send(tether, sender)

    def run(self) -> None:
        short_lives = 0
        while short_lives < _MOST_SHORT_LIVES and self._false_starts < _MOST_FALSE_STARTS:
            began = time.monotonic()
            try:
                if not self._be_served():
                    return
                short_lives = 0
            except _WorkerLost:
                short_lives = short_lives + 1 if time.monotonic() - began < _SHORT_LIFE else 0
                self._false_starts += 1
                if finding.CRASH_AT in self._launch.environ:
                    os._exit(1)
                self._launch.environ.pop(finding.CRASH_WORKER_AT, None)
            finally:
                self._reset_streams()
        log = os.path.join(self._launch.home, "logs", "worker.log")
        raise DurableError(f"One worker after another has ended as soon as it had started. See {log}.")

    def _be_served(self) -> bool:
        """By one worker. Whether the client needs another afterwards."""
        tether = self._find_worker()
        self._send(tether, "pipes", descriptors=[0, 1, 2, *self._transcript])
        self._tether = tether
        word, *details = self._hear(tether)
        if word != Word.STOPPED:
            if not self._launch.background and detaching.tie():
                self._stay_for(tether)
            return False  # the tether stays open: a Ctrl-C that ended the client may have reached this process too
        tether.close()
        # Whoever stopped the worker may need the journal to themselves, so the next one starts only when it is needed.
        return bool(details[0]) or standard_streams.wait_for_input()

    def _stay_for(self, tether: Channel) -> None:
        """This worker may be killed as soon as we have exited. So it gets the time that the client allows a server."""
        self._send(tether, protocol.STAYS)
        give_up = time.monotonic() + _PATIENCE
        with suppress(_WorkerLost):
            while tether.is_readable(max(give_up - time.monotonic(), 0)):
                self._receive(tether)

    def _find_worker(self) -> Channel:
        for tether in finding.shared_workers(self._launch):
            word = self._introduce(tether, is_shared=True)
            if word == Word.WELCOME:
                return tether
            tether.close()
            if word == Word.STRANGER:
                break
        tether = finding.own_worker(self._launch)
        if self._introduce(tether, is_shared=False) != Word.WELCOME:
            tether.close()
            raise _WorkerLost
        return tether

    def _introduce(self, tether: Channel, *, is_shared: bool) -> object:
        """Returns the worker's word. It gets no pipe before that, so one that is stuck can be passed over."""
        self._heard = b""
        self._send(tether, protocol.PROTOCOL, finding.kind_of(self._launch), vars(self._launch))
        give_up = time.monotonic() + _PATIENCE
        while is_shared and not tether.is_readable(_BETWEEN_LOOKS):
            if time.monotonic() > give_up or tether.peer_is_suspended():
                return Word.ANOTHER
        return self._hear(tether)[0]

    def _send(self, tether: Channel, *words: object, descriptors: Sequence[int] = ()) -> None:
        with suppress(OSError):  # what the worker said before it closed the tether is still to be heard
            tether.send(protocol.line(*words), descriptors)

    def _hear(self, tether: Channel) -> list[object]:
        """The worker's next line. A transcript is kept, and a failure is raised."""
        while True:
            while b"\n" not in self._heard:
                self._receive(tether)
            line, _, self._heard = self._heard.partition(b"\n")
            said: list[object] = json.loads(line)
            if said[0] == Word.FAILED:
                _, message, code, is_refusal = said
                raise (Refusal if is_refusal else DurableError)(str(message), code=str(code))
            if said[0] != Word.TRANSCRIPT:
                return said
            self._false_starts = 0  # it has begun to serve

    def _receive(self, tether: Channel) -> None:
        try:
            data, descriptors = tether.receive(1)
        except OSError:
            data, descriptors = b"", []
        if not data:
            tether.close()
            raise _WorkerLost
        self._heard += data
        if descriptors:
            for earlier in self._transcript:
                os.close(earlier)
            self._transcript = descriptors
