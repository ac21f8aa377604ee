"""A worker's end of the channel to one launcher. `launcher.protocol` has what is said on it."""

import json
import os
from contextlib import suppress
from typing import Any

from mcp_durable.launcher import protocol
from mcp_durable.launcher.protocol import Word
from mcp_durable.platform.listeners import Caller

_LONGEST_LINE = 32 * 2**20  # more than any command line and environment


class LauncherGone(Exception):
    pass


class Tether:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._heard = bytearray()
        self._descriptors: list[int] = []

    async def hear(self) -> list[Any]:
        """The launcher's next line. Raises `LauncherGone`."""
        try:
            while (ends_at := self._heard.find(b"\n")) < 0:
                await self._receive()
            line: list[Any] = json.loads(self._heard[:ends_at])
        except (OSError, ValueError):
            raise LauncherGone from None
        del self._heard[: ends_at + 1]
        return line

    async def _receive(self) -> None:
        data, descriptors = await self._caller.receive(protocol.MOST_DESCRIPTORS)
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
            self._caller.send(protocol.line(word, *details))

    def say_last(self, word: Word) -> None:
        self.say(word)
        self._caller.stop_sending()

    def share_transcript(self, descriptor: int) -> None:
        with suppress(ConnectionError):  # with no launcher, there is nothing to go on with
            self._caller.send(protocol.line(Word.TRANSCRIPT), [descriptor])

    def close(self) -> None:
        for descriptor in self.take_descriptors():
            os.close(descriptor)
        self._caller.close()
