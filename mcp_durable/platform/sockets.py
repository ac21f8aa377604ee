"""Waiting for a socket that some library reads and writes itself. Each is given by its `fileno`."""

import asyncio
import select
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

if sys.platform == "win32":
    _waiters = ThreadPoolExecutor(256, "socket")  # a thread is started only when all the others are waiting


def wait(readable: Sequence[int], writable: Sequence[int], timeout: float) -> bool:
    """Whether any of them became ready in time, or failed."""
    if sys.platform == "win32":
        return any(select.select(readable, writable, writable, timeout))
    poller = select.poll()  # `select` cannot take a high descriptor
    for each in {*readable, *writable}:
        poller.register(each, select.POLLIN * (each in readable) | select.POLLOUT * (each in writable))
    return bool(poller.poll(timeout * 1000))


async def becomes_ready(socket: int, timeout: float, *, or_writable: bool) -> bool:
    """Whether it became readable in time."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":  # its loop learns only of operations that it has begun itself
        return await loop.run_in_executor(_waiters, wait, [socket], [socket] * or_writable, timeout)
    ready: asyncio.Future[bool] = loop.create_future()

    def end(is_ready: bool) -> None:
        if not ready.done():
            ready.set_result(is_ready)

    timer = loop.call_later(timeout, end, False)
    loop.add_reader(socket, end, True)
    if or_writable:
        loop.add_writer(socket, end, True)
    try:
        return await ready
    finally:
        timer.cancel()
        loop.remove_reader(socket)
        if or_writable:
            loop.remove_writer(socket)
