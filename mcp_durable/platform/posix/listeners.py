"""A worker's Unix sockets."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from mcp_durable.platform.posix import channels, confinement

assert sys.platform != "win32"


def is_listening(given: int) -> bool:
    """Or else it is one of a pair, which has no name."""
    found = socket.socket(fileno=given)
    try:
        return bool(found.getsockname())
    finally:
        found.detach()


class Caller:
    """A connection from a launcher."""

    def __init__(self, descriptor: int, *, is_stranger: bool = False) -> None:
        self.is_stranger = is_stranger
        """It is another user's, or cannot be shown to be confined as this process is."""
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)
        self._channel = channels.Channel(self._socket)

    def send(self, data: bytes, descriptors: Sequence[int] = ()) -> None:
        self._channel.send(data, descriptors)

    async def receive(self, most_descriptors: int) -> tuple[bytes, list[int]]:
        """No bytes once it has gone."""
        while True:
            try:
                return self._channel.receive(most_descriptors)
            except BlockingIOError:
                await anyio.wait_readable(self._socket)

    def stop_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()


class Listener:
    """Of a socket that `channels.connect` has made."""

    def __init__(self, given: int, on_caller: Callable[[Caller], None]) -> None:
        """Those who are waiting already are given to `on_caller` at once."""
        self._socket = socket.socket(fileno=given)
        self._on_caller = on_caller
        self._loop = asyncio.get_running_loop()
        self._path: str = self._socket.getsockname()
        self._file = _identity(self._path)
        self._is_open = True
        self._socket.setblocking(False)
        self._socket.listen(channels.BACKLOG)  # from now on it is this process that callers see as their peer
        self._loop.add_reader(self._socket, self._accept)
        self._accept()

    def _accept(self) -> None:
        while self._is_open:
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # out of descriptors: another worker must take those who come
                self.close()
                return
            pid, user = channels.peer_of(connection)
            own = confinement.of()
            is_like_us = user == os.geteuid() and own is not None and confinement.of(pid) == own
            self._on_caller(Caller(connection.detach(), is_stranger=not is_like_us))

    def close(self) -> None:
        """Callers that it has not accepted are cut off. Another server may have the name by now."""
        if not self._is_open:
            return
        self._is_open = False
        self._loop.remove_reader(self._socket)
        if self._file and _identity(self._path) == self._file:
            with suppress(OSError):
                os.unlink(self._path)
        self._socket.close()


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_ino, found.st_mtime_ns
    return None
