"""Taking the steps of long work in short turns, between which the event loop does everything else."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVarTuple

from mcp_durable.core.slices import Steps, T, at_once

Arguments = TypeVarTuple("Arguments")

_TURN = 0.0004
# A call is a chain of callbacks, each of which waits for the loop's next pass. With one pass between turns, it would
# wait a turn for each of them.
_PASSES = 8


async def in_turns(steps: Steps[T]) -> T:
    """The first step is taken at once, and nothing comes between the last and the return."""
    try:
        while True:
            ends_at = time.monotonic() + _TURN
            next(steps)
            while time.monotonic() < ends_at:
                next(steps)
            for _ in range(_PASSES):
                await asyncio.sleep(0)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()


class InOrder:
    """The work on one stream's messages: a large one is handled in steps, and those behind it wait for that.

    While it `is_behind`, its owner reads no more of the stream, and has it `catch_up`.
    """

    def __init__(self) -> None:
        self.is_behind = False
        self._waiting: deque[Steps[None]] = deque()
        self._in_a_step = False

    def add(self, steps: Steps[None]) -> None:
        self._waiting.append(steps)
        self.is_behind = True

    def call(self, work: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        """Now, unless something is ahead of it."""
        if self.is_behind:
            self.add(_one_step(work, *arguments))
        else:
            work(*arguments)

    async def catch_up(self) -> None:
        if self.is_behind:
            await in_turns(self._steps())

    def catch_up_now(self) -> None:
        """For when the stream ends, and nothing may be left for later. A step may call this too, to no effect."""
        if not self._in_a_step:
            at_once(self._steps())

    def _steps(self) -> Steps[None]:
        while self._waiting:
            self._in_a_step = True
            try:
                next(self._waiting[0])
            except StopIteration:
                self._waiting.popleft()
            finally:
                self._in_a_step = False
            if self._waiting:
                yield
        self.is_behind = False


def _one_step(work: Callable[[*Arguments], None], *arguments: *Arguments) -> Steps[None]:
    yield
    work(*arguments)
