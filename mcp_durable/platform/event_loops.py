"""Which event loop runs."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    """For a command, on asyncio's own loop."""
    if sys.platform == "win32":
        from mcp_durable.platform.windows.event_loops import new_loop

        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main)
    return asyncio.run(main)


def run_fast(main: Coroutine[Any, Any, T]) -> T:
    """For a worker, on uvloop where there is one."""
    if sys.platform == "win32":
        return run(main)
    import uvloop

    return uvloop.run(main)
