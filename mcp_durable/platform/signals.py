"""Being asked to stop: by a signal, or on Windows by a console's event. Each callback runs on the running loop.

A later callback for the same cause replaces the one before.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Callable

if sys.platform == "win32":
    from mcp_durable.platform.windows import console_events


def on_interrupt(callback: Callable[[], object]) -> None:
    """Ctrl-C."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        console_events.on(console_events.INTERRUPTS, lambda: loop.call_soon_threadsafe(callback))
    else:
        loop.add_signal_handler(signal.SIGINT, callback)


def on_termination(callback: Callable[[], object]) -> None:
    """SIGTERM. On Windows: Ctrl-Break, a closed console, a logoff or a shutdown."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        console_events.on(console_events.TERMINATIONS, lambda: loop.call_soon_threadsafe(callback))
    else:
        loop.add_signal_handler(signal.SIGTERM, callback)


def on_stop(callback: Callable[[], object]) -> None:
    """Either of those, or a terminal that has gone."""
    on_interrupt(callback)
    on_termination(callback)
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, callback)


def kill_self() -> None:
    """With nothing flushed and no handler run."""
    if sys.platform == "win32":
        os.kill(os.getpid(), signal.SIGTERM)  # which there is TerminateProcess
    else:
        os.kill(os.getpid(), signal.SIGKILL)
