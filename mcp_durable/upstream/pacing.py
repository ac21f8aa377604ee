"""Sharing the event loop with a server that floods it.

One read may hold thousands of small messages. After such a read its server waits for as long as it took, so a flood
gets half of the loop at most, and everyone else whole stretches of it.
"""

import time

_LONG_TURN = 0.005
_MANY_LINES = 32


def pause_after(data: bytes, began: float) -> float:
    """Seconds to leave the server unread. One large message earns no pause. `began` is by `time.monotonic`."""
    took = time.monotonic() - began
    if took > _LONG_TURN and data.count(b"\n") + data.count(b"\r") > _MANY_LINES:
        return took
    return 0
