"""Who owns a task.

Every task belongs to an anyio task group, and the group to a block of code. No task outlives that block, and no
error of a task is dropped: it ends the block. What the tasks do is left to their owner.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


@asynccontextmanager
async def owned_tasks() -> AsyncIterator[TaskGroup]:
    """A task group that is cancelled when the block is left. A lone error is raised as itself, not in a group."""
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
