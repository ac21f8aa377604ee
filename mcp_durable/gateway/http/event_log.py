"""The events of a stream, numbered and kept, so that a client that lost the stream can say where it left off.

A log knows what an event id looks like, and how much may be kept for how long. Who may read it is left to its session,
and what a lost stream means to the stream. A caller that keeps too much loses its own oldest logs, and nobody else's.
"""

import asyncio
import itertools
import re
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from mcp_durable.core.envelopes import Chain
from mcp_durable.core.shares import Shares
from mcp_durable.gateway.backlog import Frame
from mcp_durable.gateway.http.responses import HttpError

KEPT_FOR = 300.0
"""Seconds."""

_MOST_FOR_ALL = 64 * 2**20
_MOST_BEFORE_THE_LATEST = 256 * 1024
_EVENT = 300  # what an event takes besides its data
_LOG = 4096  # and a log with its stream, besides their events
_ID = re.compile(r"([0-9a-f]+)-([0-9]{1,18})(?:-[0-9]+)?(?:~([\w-]+))?", re.ASCII)


class Cursor(NamedTuple):
    log: str
    after: int
    trail: str
    """What any replica needs to go on from there. Empty after an answer."""


def cursor_of(last_event_id: str) -> Cursor:
    if (found := _ID.fullmatch(last_event_id)) is None:
        raise HttpError(400, "The Last-Event-ID is not one that this server gave. Leave it out to open a new stream.")
    return Cursor(found[1], int(found[2]), found[3] or "")


class _Event(NamedTuple):
    number: int
    frame: Frame
    at: float

    @property
    def size(self) -> int:
        return len(self.frame.data) + _EVENT


class EventStore:
    """The room that all of a server's logs share."""

    def __init__(self) -> None:
        self._shares = Shares(_MOST_FOR_ALL)
        self._by_envelope: dict[str, OrderedDict[EventLog, int]] = {}
        """Each log's bytes, the longest unused first."""

    def resize(self, log: "EventLog", size: int) -> None:
        before = self.release(log)
        own = self._by_envelope.setdefault(log.chain[-1].id, OrderedDict())
        own[log] = size
        self._shares.take(log.chain, size)
        if size <= before:
            return
        if size > self._shares.room(log.chain) + self._shares.held(log.chain):  # no other's room would help
            log.evict()
        while own and self._shares.room(log.chain) < 0:
            awaited_by_nobody = (each for each in own if not each.besides)
            next(awaited_by_nobody, next(iter(own))).evict()

    def release(self, log: "EventLog") -> int:
        """Returns the bytes that it had."""
        own = self._by_envelope.get(log.chain[-1].id)
        if own is None or log not in own:
            return 0
        self._shares.give_back(log.chain, size := own.pop(log))
        if not own:
            del self._by_envelope[log.chain[-1].id]
        return size

    def close(self) -> None:
        """Nothing is kept from now on."""
        self._shares.most = 0
        for log in [log for own in self._by_envelope.values() for log in own]:
            log.evict()


class EventLog:
    """Its owner must `clear` it in the end."""

    def __init__(self, store: EventStore, chain: Chain, on_evicted: Callable[[], None] | None = None) -> None:
        self.name = secrets.token_hex(8)
        self.chain = chain
        self.latest = 0
        """The number of its latest event."""
        self.besides = 0
        """The bytes of the requests that wait for their answer to be read from it."""
        self.trail = ""
        """For the ids of its events from now on."""
        self._store = store
        self._on_evicted = on_evicted
        self._events: deque[_Event] = deque()
        self._size = 0
        self._primings = itertools.count(1)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def _suffix(self) -> str:
        return self.trail and f"~{self.trail}"

    def add(self, frame: Frame) -> Frame:
        """The frame, with its id."""
        self.latest += 1
        field = f"id: {self.name}-{self.latest}{self._suffix}\n".encode()
        numbered = replace(frame, head=field + frame.head) if frame.head else replace(frame, data=field + frame.data)
        while self._size > _MOST_BEFORE_THE_LATEST:
            self._size -= self._events.popleft().size
        self._events.append(event := _Event(self.latest, numbered, time.monotonic()))
        self._size += event.size
        if self._timer is None:
            self._expire_later()
        self.count()
        return numbered

    def priming(self, after: int) -> Frame:
        """An event with no data, which gives a client an id to resume from. Every id is a new one."""
        return Frame(f"id: {self.name}-{after}-{next(self._primings)}{self._suffix}\nretry: 1000\ndata: \n\n".encode())

    def after(self, number: int) -> list[Frame]:
        return [event.frame for event in self._events if event.number > number]

    def count(self) -> None:
        """Take its room in the store. It may be evicted for that."""
        self._store.resize(self, _LOG + self._size + self.besides)

    def evict(self) -> None:
        self.clear()
        if self._on_evicted:
            self._on_evicted()

    def clear(self) -> None:
        self._events.clear()
        self._size = 0
        self._store.release(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        since, self._timer = time.monotonic() - KEPT_FOR, None
        while self._events and self._events[0].at <= since:
            self._size -= self._events.popleft().size
        if self._events:
            self._expire_later()
        self.count()

    def _expire_later(self) -> None:
        left = self._events[0].at + KEPT_FOR - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(max(left, 1), self._expire)
