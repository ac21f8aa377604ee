"""Hearing of other processes' commits, on a thread and a connection of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from mcp_durable.journal.postgres.address import Address
from mcp_durable.journal.postgres.pipeline import Link
from mcp_durable.journal.postgres.writer import channel
from mcp_durable.journal.store import JournalError

_LOOK_UP = 0.2
_CHECK_AFTER = 5.0
_SPACING = 0.01  # busy neighbours commit far more often than it is worth looking


class CommitListener:
    def __init__(self, address: Address, own_id: str, tell: Callable[[], object]) -> None:
        self._address = address
        self._own_id = own_id
        self._tell = tell
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="journal-listen", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopped.is_set():
            with (
                suppress(psycopg.Error, JournalError),
                closing(Link(self._address.connect(), self._address, {})) as link,
            ):
                self._listen(link)
            if not self._stopped.wait(_LOOK_UP):
                self._tell()  # until it can listen again, it polls

    def _listen(self, link: Link) -> None:
        link.ask(f"LISTEN {channel(link)}")
        self._tell()  # anything may have happened before
        heard_at = time.monotonic()
        while not self._stopped.is_set():
            if any(sender != self._own_id for sender in link.notices()):
                self._tell()
                time.sleep(_SPACING)
            if link.receive(_LOOK_UP):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _CHECK_AFTER:  # silence may be a dead connection
                link.ask("SELECT 1")
                heard_at = time.monotonic()

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()
