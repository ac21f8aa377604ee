"""The arrays and objects that were too large to be parsed in one step.

They are plain lists and dicts but for two things. Freeing a million values takes tens of milliseconds, so once nothing
refers to one of these, it is emptied a slice at a time. And while none exists, no message needs to be weighed.
"""

import asyncio
from typing import Any

from mcp_durable.core import slices

_alive: set[int] = set()


def is_large(value: Any) -> bool:
    """Whether it should be written in steps. Either way the bytes are the same."""
    return bool(_alive) and slices.weight([value], slices.LARGE) > slices.LARGE


class _Large:
    steps = 1
    """How many it took to fill."""

    def __init__(self, *items: Any) -> None:
        super().__init__(*items)
        _alive.add(id(self))

    def __del__(self) -> None:
        _alive.discard(id(self))
        if isinstance(self, LargeList | LargeDict):
            _empty_soon(self, len(self) // self.steps + 1)


class LargeList(_Large, list[Any]):
    pass


class LargeDict(_Large, dict[str, Any]):
    pass


def _empty_soon(container: LargeList | LargeDict, count: int) -> None:
    """The loop keeps it for as long as that takes. Where there is no loop, it is freed at once."""
    if container and (loop := asyncio._get_running_loop()):
        loop.call_soon(_drop, container, count)


def _drop(container: LargeList | LargeDict, count: int) -> None:
    if isinstance(container, list):
        del container[-count:]
    else:
        for _ in range(min(count, len(container))):
            container.popitem()
    _empty_soon(container, count)
