"""Telling other processes of commits, and hearing of theirs on a thread and a connection of its own.

A notice is its sender's id, and then the ids of the workers that it concerns.
"""

import asyncio
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

import psycopg

from mcp_durable.core.workers import worker_of
from mcp_durable.journal.news import Concern
from mcp_durable.journal.postgres.address import Address
from mcp_durable.journal.postgres.pipeline import Link
from mcp_durable.journal.store import JournalError
from mcp_durable.platform import sockets

_EVERYONE = "*"
_MOST_NAMED = 100  # a notice holds 8,000 bytes
_LOOK_UP = 0.2
_CHECK_AFTER = 5.0
_GATHERING = 0.1
_SPACING = 0.01  # busy neighbours commit far more often than it is worth looking

_Hearers = list[Callable[[], None]]


def channel(link: Link) -> str:
    return f"mcp_durable_{link.schema & 0xFFFFFFFF}"


class Notices:
    """PostgreSQL commits the transactions that carry a notice one at a time, across the whole server.

    So only one that concerns another worker does. Those who follow every commit are told afterwards, of many at once.
    """

    def __init__(self, send: Callable[[str], object]) -> None:
        self.sender = secrets.token_hex(12)
        self.worker_id: str | None = None
        self._send = send
        self._timer: asyncio.TimerHandle | None = None

    def of(self, concerns: Iterable[Concern]) -> str | None:
        """A command's commit concerns everyone, since it leaves its events for others to seal."""
        rows: set[str] = set()
        everyone = self.worker_id is None
        for each in concerns:
            rows.update(each.tied, each.asked)
            everyone |= each.everyone
        named = set(map(worker_of, rows)) - {self.worker_id or ""}
        if everyone or len(named) > _MOST_NAMED:
            named = {_EVERYONE}
        return " ".join([self.sender, *named]) if named else None

    def committed(self) -> None:
        if self.worker_id and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_GATHERING, self._tell_followers)

    def _tell_followers(self) -> None:
        self._timer = None
        self._send(self.sender)

    def close(self) -> None:
        self.worker_id = None
        if self._timer:
            self._timer.cancel()


class CommitListener:
    """It connects when someone first listens."""

    def __init__(self, address: Address, own: Notices) -> None:
        self._address = address
        self._own = own
        self._loop = asyncio.get_running_loop()
        self._listeners: _Hearers = []
        self._followers: _Hearers = []
        self._stopped = threading.Event()
        self._stop_heard, self._stop_told = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="journal-listen", daemon=True)

    def listen(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return self._among(self._listeners, heard)

    def follow(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return self._among(self._followers, heard)

    @contextmanager
    def _among(self, hearers: _Hearers, heard: Callable[[], None]) -> Iterator[None]:
        hearers.append(heard)
        if self._thread.ident is None:
            self._thread.start()
        try:
            yield
        finally:
            hearers.remove(heard)

    def _tell(self, *groups: _Hearers) -> None:
        def tell() -> None:
            for heard in [each for group in groups for each in group]:
                heard()

        if any(groups):
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(tell)

    def _run(self) -> None:
        while not self._stopped.is_set():
            with (
                suppress(psycopg.Error, JournalError),
                closing(Link(self._address.connect(), self._address, {})) as link,
            ):
                self._listen(link)
            if not self._stopped.wait(_LOOK_UP):
                self._tell(self._listeners, self._followers)  # until it can listen again, it polls

    def _listen(self, link: Link) -> None:
        link.ask(f"LISTEN {channel(link)}")
        self._tell(self._listeners, self._followers)  # anything may have happened before
        while not self._stopped.is_set():
            if self._pass_on(link.notices()):
                time.sleep(_SPACING)
            if sockets.wait([link.fileno(), self._stop_heard.fileno()], [], _CHECK_AFTER):
                link.receive(0)
            else:  # silence may be a dead connection
                link.ask("SELECT 1")

    def _pass_on(self, notices: list[str]) -> bool:
        """Whether any came from another process."""
        others = [named for sender, *named in (each.split(" ") for each in notices) if sender != self._own.sender]
        if any(_EVERYONE in named or self._own.worker_id in named for named in others):
            self._tell(self._listeners, self._followers)
        elif others:
            self._tell(self._followers)
        return bool(others)

    def close(self) -> None:
        if self._stopped.is_set():
            return
        self._stopped.set()
        self._stop_told.close()
        if self._thread.ident is not None:
            self._thread.join()
        self._stop_heard.close()
