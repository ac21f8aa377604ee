"""What waits to be written to a client that reads more slowly than we write.

A backlog knows which messages may be dropped. Encoding and writing them is left to the transport.

Messages leave in the order that they came. Answers and questions are never dropped. Notifications are kept up to a
limit, and beyond it only the latest on each topic, so a flood of them takes neither our memory nor an answer's place.
"""

import asyncio
from collections import deque
from collections.abc import Hashable

from msgspec import Struct

from mcp_durable.core.jsontext import JsonObject, object_at

_MOST_BYTES = 2**20
_MOST_TOPICS = 1000


class Frame(Struct):
    """One message, encoded for its transport."""

    data: bytes
    topic: Hashable | None = None
    """A later frame on the same topic may stand in for this one. With none, it must be written."""
    written: asyncio.Future[bool] | None = None
    """For an answer: whether its last byte left this process."""

    def report(self, written: bool) -> None:
        if self.written and not self.written.done():
            self.written.set_result(written)


def frame_of(message: JsonObject, data: bytes) -> Frame:
    """The frame of a question or a notification."""
    if "id" in message:
        return Frame(data)
    if message["method"] == "notifications/progress":
        return Frame(data, ("progress", repr(object_at(message, "params").get("progressToken"))))
    if message["method"] == "notifications/message":
        return Frame(data, "log")
    return Frame(data, data)


class Backlog:
    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._frames: deque[Frame] = deque()
        self._most_bytes = most_bytes
        self._room = most_bytes

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, frame: Frame) -> None:
        self._frames.append(frame)
        if frame.topic is not None:
            self._room -= len(frame.data)
            if self._room < 0:
                self._keep_the_latest()

    def add_answer(self, data: bytes) -> asyncio.Future[bool]:
        """The future says whether it was written."""
        written: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.add(Frame(data, written=written))
        return written

    def take(self) -> Frame:
        """The oldest frame. Whoever takes it reports whether it was written."""
        frame = self._frames.popleft()
        if frame.topic is not None:
            self._room = min(self._room + len(frame.data), self._most_bytes)
        return frame

    def discard(self) -> None:
        """The client is gone."""
        while self._frames:
            self.take().report(False)

    def _keep_the_latest(self) -> None:
        kept: deque[Frame] = deque()
        topics: set[Hashable] = set()
        for frame in reversed(self._frames):
            if frame.topic is None:
                kept.appendleft(frame)
            elif frame.topic not in topics and len(topics) < _MOST_TOPICS:
                kept.appendleft(frame)
                topics.add(frame.topic)
        self._frames = kept
        self._room = self._most_bytes
