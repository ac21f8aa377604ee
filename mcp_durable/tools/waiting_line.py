"""Calls that wait for a server's listing. They go on in the order in which they came, however often they wake."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class WaitingLine:
    def __init__(self) -> None:
        self.places: list[asyncio.Event] = []

    @contextmanager
    def place(self) -> Iterator[asyncio.Event]:
        self.places.append(place := asyncio.Event())
        try:
            yield place
        finally:
            self.places.remove(place)

    def wake(self) -> None:
        for place in self.places:
            place.set()

    async def wait(self, place: asyncio.Event, timeout: float) -> None:
        """A timeout wakes everyone, since one that woke alone could overtake those ahead of it."""
        timer = asyncio.get_running_loop().call_later(timeout, self.wake)
        try:
            await place.wait()
        finally:
            timer.cancel()
            place.clear()
