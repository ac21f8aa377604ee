"""Who owns a task.

Every task belongs to an anyio task group, and the group to a block of code. No task outlives that block, and no
error of a task is dropped. A task has the context variables of its owner, whoever starts it. What the tasks do is
left to their owner.
"""

import asyncio
import contextvars
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVarTuple

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

logger = logging.getLogger(__name__)

Arguments = TypeVarTuple("Arguments")
Task = anyio.TaskHandle[None]
_Work = tuple[Callable[..., Awaitable[object]], tuple[object, ...]]

_SPARE_FOR = 1.0


@asynccontextmanager
async def owned_tasks() -> AsyncIterator[TaskGroup]:
    """A task group that is cancelled when the block is left. A lone error is raised as itself, not in a group."""
    # Where sniffio is installed, anyio asks it which loop runs, and it cannot tell in a plain callback.
    if sniffio := sys.modules.get("sniffio"):
        sniffio.thread_local.name = "asyncio"
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    raise error  # outside the handler, so that it keeps its own cause and context


class Subtasks:
    """The tasks of one object inside a larger group. They end together, and their errors spare the group."""

    def __init__(self, group: TaskGroup, on_error: Callable[[Exception], None]) -> None:
        self._group = group
        self._context = contextvars.copy_context()
        self._on_error = on_error
        self._running: set[Task] = set()
        self._cancelled = False

    def start(self, work: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments) -> Task:
        async def run() -> None:
            try:
                await work(*arguments)
            except asyncio.CancelledError:
                pass  # one that comes from a cancelled future would cancel the whole group
            except Exception as error:
                self._on_error(error)
            finally:
                self._running.discard(task)

        task = self._group.create_task(run(), context=self._context.copy())
        self._running.add(task)
        if self._cancelled:
            task.cancel()
        return task

    def cancel(self) -> None:
        """Those that are started later are cancelled too."""
        self._cancelled = True
        for task in self._running:
            task.cancel()

    async def wait(self) -> None:
        while self._running:
            await next(iter(self._running)).wait()


class TaskPool:
    """Like `Subtasks`, for work that is started with each call.

    Starting a task in a group takes a twentieth of a whole call. So one that has finished waits a moment for more.
    Work begins in the order in which it was started.
    """

    def __init__(self, group: TaskGroup, doing: str) -> None:
        self.busy = 0
        self._group = group
        self._context = contextvars.copy_context()
        self._doing = doing
        self._loop = asyncio.get_running_loop()
        self._spare: list[asyncio.Future[_Work | None]] = []
        self._dismissal: asyncio.TimerHandle | None = None
        self._all_done = asyncio.Event()

    def start(self, work: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments) -> None:
        if self._spare and not (spare := self._spare.pop()).cancelled():
            spare.set_result((work, arguments))
        else:
            self._group.create_task(self._serve((work, arguments)), context=self._context.copy())
        self.busy += 1

    async def wait(self) -> None:
        """Until no work is under way."""
        while self.busy:
            self._all_done.clear()
            await self._all_done.wait()

    async def _serve(self, given: _Work | None) -> None:
        while given:
            try:
                await given[0](*given[1])
            except asyncio.CancelledError:
                await anyio.lowlevel.checkpoint_if_cancelled()  # one from a cancelled future must spare the group
            except Exception:
                logger.exception("%s failed unexpectedly", self._doing)
            finally:
                self.busy -= 1
                if not self.busy:
                    self._all_done.set()
            given = None  # its arguments may be large
            given = await self._wait_for_more()

    def _wait_for_more(self) -> asyncio.Future[_Work | None]:
        self._spare.append(more := self._loop.create_future())
        if self._dismissal is None:
            self._dismissal = self._loop.call_later(_SPARE_FOR, self._dismiss)
        return more

    def _dismiss(self) -> None:
        spare, self._spare, self._dismissal = self._spare, [], None
        for each in spare:
            if not each.cancelled():
                each.set_result(None)


def logged(group: TaskGroup, doing: str) -> Subtasks:
    """Subtasks whose errors go to the log."""
    return Subtasks(group, lambda error: logger.error("%s failed unexpectedly", doing, exc_info=error))
