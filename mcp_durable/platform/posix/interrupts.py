"""Ctrl-C, as SIGINT."""

import os
import signal
import sys
import threading
from collections.abc import Callable

assert sys.platform != "win32"

UNKNOWN_SENDER = "parent"
"""Some clients end their servers with SIGINT. To take that for a person's Ctrl-C would cancel their calls."""


def wait_unless_done(work: Callable[[], None]) -> str | None:
    """Run `work` until it returns, which gives `None`, or until SIGINT comes. Of the two at once, SIGINT counts.

    Its sender is "parent" or "other". A terminal's Ctrl-C comes from no process at all.
    """
    awaited = {signal.SIGINT, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    done, parent = threading.Event(), os.getppid()
    failures: list[Exception] = []

    def run() -> None:
        try:
            work()
        except Exception as error:
            failures.append(error)
        done.set()
        os.kill(os.getpid(), signal.SIGUSR1)

    threading.Thread(target=run, daemon=True).start()
    while True:
        if sender := _wait_for(awaited, parent):
            return sender
        if failures:
            raise failures[0]
        if done.is_set():
            return None


def _wait_for(awaited: set[signal.Signals], parent: int) -> str | None:
    """Who sent SIGINT, if it was that. The lower number comes first."""
    if sys.platform == "darwin":  # which has no `sigwaitinfo`
        is_interrupt = signal.sigwait(awaited) == signal.SIGINT or signal.SIGINT in signal.sigpending()
        return UNKNOWN_SENDER if is_interrupt else None
    caught = signal.sigwaitinfo(awaited)
    if caught.si_signo != signal.SIGINT:
        return None
    return "parent" if caught.si_pid == parent else "other"


def die_of_interrupt() -> None:
    """As a process that had not caught SIGINT would, which is what its shell looks for."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.raise_signal(signal.SIGINT)
    os._exit(130)
