"""A worker's end of the socket to one launcher. `launcher.protocol` has what is said on it."""

import json
import os
import socket
from contextlib import suppress
from typing import Any

import anyio

from mcp_durable.launcher import protocol
from mcp_durable.launcher.protocol import Word

_LONGEST_LINE = 32 * 2**20  # more than any command line and environment


class LauncherGone(Exception):
    pass


class Tether:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._heard = bytearray()
        self._descriptors: list[int] = []

    async def hear(self) -> list[Any]:
        """The launcher's next line. Raises `LauncherGone`."""
        while (line := self.heard_already()) is None:
            await anyio.wait_readable(self.socket)
        return line

    def heard_already(self) -> list[Any] | None:
        """The same without waiting."""
        try:
            while (ends_at := self._heard.find(b"\n")) < 0:
                self._receive()
            line: list[Any] = json.loads(self._heard[:ends_at])
        except BlockingIOError:
            return None
        except (OSError, ValueError):
            raise LauncherGone from None
        del self._heard[: ends_at + 1]
        return line

    def _receive(self) -> None:
        data, descriptors, _, _ = socket.recv_fds(self.socket, 2**16, protocol.MOST_DESCRIPTORS)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._descriptors += descriptors
        self._heard += data
        if not data or len(self._heard) > _LONGEST_LINE:
            raise LauncherGone

    def take_descriptors(self) -> list[int]:
        """Those that came with its lines so far. They are the caller's to close."""
        taken, self._descriptors = self._descriptors, []
        return taken

    def say(self, word: Word, *details: object) -> None:
        with suppress(OSError):
            protocol.send(self.socket, word, *details)

    def share_transcript(self, descriptor: int) -> None:
        with suppress(ConnectionError):  # with no launcher, there is nothing to go on with
            protocol.send(self.socket, Word.TRANSCRIPT, descriptors=[descriptor])

    def close(self) -> None:
        for descriptor in self.take_descriptors():
            os.close(descriptor)
        self.socket.close()
