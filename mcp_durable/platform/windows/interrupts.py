"""Ctrl-C, as a console's event."""

import os
import sys
import threading
from collections.abc import Callable

from mcp_durable.platform.windows import console_events

assert sys.platform == "win32"

UNKNOWN_SENDER = "other"
"""It goes to every process of a console, so no client ends its servers that way."""
_STATUS_CONTROL_C_EXIT = 0xC000013A - 2**32


def wait_unless_done(work: Callable[[], None]) -> str | None:
    """Run `work` until it returns, which gives `None`, or until Ctrl-C comes. Of the two at once, Ctrl-C counts."""
    interrupted, woken = threading.Event(), threading.Event()
    failures: list[Exception] = []

    def interrupt() -> None:
        interrupted.set()
        woken.set()

    def run() -> None:
        try:
            work()
        except Exception as error:
            failures.append(error)
        woken.set()

    console_events.on(console_events.INTERRUPTS, interrupt)
    threading.Thread(target=run, daemon=True).start()
    woken.wait()
    if interrupted.is_set():
        return UNKNOWN_SENDER
    if failures:
        raise failures[0]
    return None


def die_of_interrupt() -> None:
    """As a process that had not caught it would, which is what its shell looks for."""
    os._exit(_STATUS_CONTROL_C_EXIT)
