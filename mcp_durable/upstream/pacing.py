"""Sharing the event loop with a server that floods it.

One turn of the loop may read thousands of small messages. After such a turn their server waits for as long as it took,
so a flood gets half of the loop at most, and everyone else whole stretches of it.
"""

import asyncio
import time

_LONG_TURN = 0.005
_MANY_LINES = 32


def pause_after(data: bytes, began: float) -> float:
    """Seconds to leave the server unread. One large message earns no pause. `began` is by `time.monotonic`."""
    took = time.monotonic() - began
    return took if took > _LONG_TURN and _lines_in(data) > _MANY_LINES else 0


def _lines_in(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r")


class StreamPacer:
    """For an HTTP stream, which gives up many chunks in one turn when they have all arrived."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._lines = 0

    def begin(self, data: bytes) -> None:
        """Before each chunk is read."""
        if self._began is None:
            self._began, self._lines = time.monotonic(), 0
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._lines += _lines_in(data)

    def pause(self) -> float:
        took = time.monotonic() - (self._began or time.monotonic())
        return took if took > _LONG_TURN and self._lines > _MANY_LINES else 0

    def _end_turn(self) -> None:
        self._began = None
