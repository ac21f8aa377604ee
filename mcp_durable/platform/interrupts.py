"""Waiting for SIGINT, and learning who sent it. It imports only the standard library."""

import os
import signal
import threading
from collections.abc import Callable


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
        caught = signal.sigwaitinfo(awaited)  # the lower number first
        if caught.si_signo == signal.SIGINT:
            return "parent" if caught.si_pid == parent else "other"
        if failures:
            raise failures[0]
        if done.is_set():
            return None


def die_of_interrupt() -> None:
    """As a process that had not caught SIGINT would, which is what its shell looks for."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.raise_signal(signal.SIGINT)
    os._exit(130)
