"""What waits to be written to a client that reads more slowly than we write.

A backlog knows which messages may be dropped. Encoding and writing them is left to the transport.

Messages leave in the order that they came. Answers and questions are never dropped. Notifications are kept up to a
limit in bytes, and beyond it only the latest on each topic that fit, so a flood of them takes neither our memory nor an
answer's place.
"""

import asyncio
from collections import deque
from collections.abc import Hashable

from msgspec import Struct

from mcp_durable.core.jsontext import JsonObject, object_at

_MOST_BYTES = 4 * 2**20
_MOST_FOR_ALL = 32 * 2**20
_MOST_WHEN_SHORT = 8 * 1024
_FRAME = 200  # what a frame takes besides its data


class Frame(Struct):
    """One message, encoded for its transport."""

    data: bytes
    topic: Hashable | None = None
    """A later frame on the same topic may stand in for this one. With none, it must be written."""
    written: asyncio.Future[bool] | None = None
    """For an answer: whether its last byte left this process."""
    head: bytes = b""
    """What goes ahead of large `data`, since joining the two would copy it."""

    @property
    def weight(self) -> int:
        """What it counts for against the limits on notifications."""
        return 0 if self.topic is None else len(self.data) + _FRAME

    def report(self, written: bool) -> None:
        if self.written and not self.written.done():
            self.written.set_result(written)


def frame_of(message: JsonObject, data: bytes) -> Frame:
    """The frame of a question or a notification."""
    if "id" in message:
        return Frame(data)
    if message["method"] == "notifications/progress":
        return Frame(data, ("progress", hash(repr(object_at(message, "params").get("progressToken")))))
    if message["method"] == "notifications/message":
        return Frame(data, "log")
    return Frame(data, data)


class Unwritten:
    """The weight of the notifications that wait for all of a server's clients together."""

    def __init__(self) -> None:
        self.weight = 0


class Backlog:
    """Whoever shares an `Unwritten` must `discard` the backlog in the end."""

    def __init__(self, most_bytes: int = _MOST_BYTES, shared: Unwritten | None = None) -> None:
        self.size = 0
        """Of all its frames, in bytes."""
        self._frames: deque[Frame] = deque()
        self._most_bytes = most_bytes
        self._shared = shared or Unwritten()
        self._weight = 0

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, frame: Frame) -> None:
        """One large notification may pass the backlog's own limit, unless all backlogs together are past theirs."""
        is_short = self._shared.weight > _MOST_FOR_ALL
        most = min(self._most_bytes, _MOST_WHEN_SHORT) if is_short else self._most_bytes
        if is_short and frame.weight > most:
            return
        if frame.weight and self._weight > most:
            self._keep_the_latest(most // 2)
        self._frames.append(frame)
        self._count(frame, 1)

    def _count(self, frame: Frame, sign: int) -> None:
        self.size += sign * len(frame.data)
        self._weight += sign * frame.weight
        self._shared.weight += sign * frame.weight

    def add_answer(self, data: bytes) -> asyncio.Future[bool]:
        """The future says whether it was written."""
        written: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.add(Frame(data, written=written))
        return written

    def take(self) -> Frame:
        """The oldest frame. Whoever takes it reports whether it was written."""
        frame = self._frames.popleft()
        self._count(frame, -1)
        return frame

    def discard(self) -> None:
        """The client is gone."""
        while self._frames:
            self.take().report(False)

    def _keep_the_latest(self, room: int) -> None:
        """The smallest first, so that large ones push out no news of a changed list."""
        frames, self._frames = self._frames, deque()
        latest = {frame.topic: place for place, frame in enumerate(frames) if frame.topic is not None}
        weights = [frame.weight for frame in frames]
        kept = set()
        for place in sorted(latest.values(), key=lambda place: (weights[place], -place)):
            room -= weights[place]
            if room >= 0:
                kept.add(place)
        for place, frame in enumerate(frames):
            if frame.topic is None or place in kept:
                self._frames.append(frame)
            else:
                self._count(frame, -1)
