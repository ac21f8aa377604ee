"""A workspace as the other processes see it: its row in the journal, and how far it is on its way out.

No call is tied to a workspace that has no row, so recovery finds all that a dead worker left.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mcp_durable import __version__
from mcp_durable.core.events import ConnectionEnded
from mcp_durable.core.workers import Mode, WorkerRecord, WorkspaceRecord
from mcp_durable.engine.run.health import ASKED_OF_SERVERS, Health
from mcp_durable.engine.steps import recover
from mcp_durable.engine.workspace import Workspace
from mcp_durable.journal import LEASE, Journal, JournalError, TreePing, Tx, WorkerRow

RENEW_EVERY = LEASE / 5
_MANY_CONNECTIONS = 100
_CROWDED_PAUSE = 0.5


class Presence:
    def __init__(
        self,
        worker_id: str,
        mode: Mode,
        home: Path,
        started_at: float,
        journal: Journal,
        workspace: Workspace,
    ) -> None:
        self.worker_id = worker_id
        self.mode: Mode = mode
        self.home = home
        self.started_at = started_at
        self.workspace = workspace
        self.connections: set[str] = set()
        self.stopping = False
        """It finishes what is in flight, and takes on nothing that waits."""
        self.has_heirs = False
        """It is stopping, and other replicas take its clients and its waiting work."""
        self._listens_since: float | None = None
        self._draining = False
        self._journal = journal
        self.enrolled = False
        """Its row is known to be there, and no lease can lapse."""
        self._announced: WorkerRecord | None = None
        self._announced_at = 0.0
        self._matched: WorkspaceRecord | None = None
        self._listeners: list[Callable[[], None]] = []
        self._pause: asyncio.TimerHandle | None = None
        self._health = Health(workspace.directory, journal)
        self._is_checking = False
        workspace.directory.subscribe(self._changed)

    def subscribe(self, listener: Callable[[], None]) -> None:
        """It is told whenever the row may be out of date, or the workspace has other upstreams or tools."""
        self._listeners.append(listener)

    def _changed(self) -> None:
        for listener in self._listeners:
            listener()

    @property
    def draining(self) -> bool:
        """Its clients have gone, or are to go elsewhere."""
        return self._draining

    @draining.setter
    def draining(self, draining: bool) -> None:
        self._draining = draining
        self._changed()

    def began_listening(self) -> None:
        self._listens_since = time.time()
        self._changed()

    def stop(self) -> None:
        self.stopping = True
        self._changed()

    @property
    def _crowded(self) -> bool:
        """Its row lists every connection. With many, it is written after a pause and not for each."""
        return len(self.connections) > _MANY_CONNECTIONS

    def record(self) -> WorkerRecord:
        return WorkerRecord(
            pid=os.getpid(),
            host=socket.gethostname(),
            version=__version__,
            mode=self.mode,
            started_at=self.started_at,
            draining=self.draining,
            connections=sorted(self.connections),
            servers=self._health.reports(),
            workspace=self.workspace.record,
            home=str(self.home),
            retired=self.stopping,
            listens_since=self._listens_since,
        )

    def enrol_if_new(self, tx: Tx) -> None:
        if not self.enrolled:
            self.enrol(tx)

    def enrol(self, tx: Tx) -> None:
        """Before anything is tied to this worker. A lapsed lease takes its row."""
        if not tx.workers.exists(self.worker_id):
            self._announce(tx, self.record())

    def answer(self, ping: TreePing) -> None:
        """Being a write in that tree, this comes after all that the worker knew of it, and all that it owed there."""
        if ping.tree != ASKED_OF_SERVERS:
            self._journal.write(lambda tx: tx.workers.answer(ping), locking=ping.tree)
        elif not self._is_checking:
            self._is_checking = True
            self.workspace.tasks.start(self._check_servers, ping)

    async def _check_servers(self, ping: TreePing) -> None:
        """The answer and what was found are committed together."""

        def answer(tx: Tx) -> None:
            tx.workers.describe(self.worker_id, replace(record, retired=self.stopping))
            tx.workers.answer(ping)

        try:
            await self._health.check()
            record, self._announced = self.record(), None
            with suppress(JournalError):
                await self._journal.write(answer, locking=self.worker_id)
        finally:
            self._is_checking = False
            self._changed()  # someone may have asked again meanwhile

    def show_life(self, own: WorkerRow | None) -> asyncio.Future[None]:
        """Being a write, this also repays what is owed."""
        journal, record = self._journal, self.record()
        self._health.leave_word()
        self.enrolled = own is not None and not journal.leases
        asked = own is None or own.pings > own.pongs
        lease_due = journal.leases and time.monotonic() - self._announced_at > RENEW_EVERY / 2
        if not (asked or lease_due or record != self._announced or journal.owes or journal.fault):
            needless = asyncio.get_running_loop().create_future()
            needless.set_result(None)
            return needless

        def announce(tx: Tx) -> None:
            self._announce(tx, record)
            if record.workspace != self._matched and not self.stopping:
                recover.match_catalog(tx, self.worker_id, record)

        def announced(_: None) -> None:
            self._announced, self._announced_at, self._matched = record, time.monotonic(), record.workspace
            self.enrolled = not journal.leases

        return journal.write(announce, locking=self.worker_id, then=announced)

    def connection_opened(self, connection_id: str) -> None:
        self.connections.add(connection_id)
        self._connections_changed()

    def _connections_changed(self) -> None:
        if not self._crowded:
            self._changed()
        elif self._pause is None:
            self._pause = asyncio.get_running_loop().call_later(_CROWDED_PAUSE, self._end_pause)

    def _end_pause(self) -> None:
        self._pause = None
        self._changed()

    def connection_ended(self, connection_id: str, tree: str | None, client: str, reason: str) -> None:
        """It is recorded in its caller's `tree`, after all of its calls."""
        self.connections.discard(connection_id)
        self._connections_changed()
        record = None if self._crowded else self.record()
        if record:  # this worker may end before its next round
            self._health.leave_word()

        def note(tx: Tx) -> None:
            tx.append(connection_id, ConnectionEnded(tx.now, self.worker_id, reason, client))
            if record:
                self._announce(tx, record)

        self._journal.write(note, locking=tree)

    def _announce(self, tx: Tx, record: WorkerRecord) -> None:
        """The worker may have retired since `record` was taken, and must not seem to come back."""
        tx.workers.announce(self.worker_id, replace(record, retired=self.stopping))
