"""A worker's evidence: the chores that seal receipts, index calls for search, export telemetry and post webhooks.

It knows when each chore should run, and leaves the work to them. No chore outlives `run`, and none can fail it.
Importing and constructing this is light. Whatever signs, encodes or speaks HTTP is imported when it is first needed.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.tracing import TraceContext
from mcp_durable.evidence import telemetry
from mcp_durable.evidence.chores import Chore
from mcp_durable.evidence.receivers import Receivers
from mcp_durable.evidence.sampling import Sampler
from mcp_durable.evidence.sealing import Sealer
from mcp_durable.evidence.variables import Variables
from mcp_durable.journal import Commit, Journal, JournalError
from mcp_durable.platform.tasks import Subtasks, owned_tasks

if TYPE_CHECKING:
    from mcp_durable.evidence.exporting import Exporter
    from mcp_durable.evidence.prometheus import Page

logger = logging.getLogger(__name__)

_TICK = 0.25
"""How long commits gather before a look, where something is to be sent."""
_QUIET = 1.0
_MOST_UNSEALED = 30.0
"""Sealing waits for a quiet second, so as not to compete with calls, but never for longer than this."""


class Evidence:
    def __init__(
        self, journal: Journal, settings: Settings, *, home: Path, worker_id: str, environ: Mapping[str, str]
    ) -> None:
        variables = Variables(environ)
        destination = telemetry.destination(settings.telemetry, variables)
        self._journal = journal
        # With nothing to export, a sampler was meant for some other program, perhaps for an upstream.
        self._sampler = Sampler(variables if destination else Variables({}))
        for note in variables.notes:
            logger.warning("Telemetry: %s", note)
        self._sealer = Sealer(journal, settings, home)
        self._wake = asyncio.Event()
        self._has_news = True
        """There may be events that no look has seen."""
        self._sealing = Chore("Receipts", self._sealer.seal, self._wake.set, longest_pause=30)
        self._indexing = Chore("Searches", self._index, self._wake.set, longest_pause=30)
        self.receivers = Receivers(journal, worker_id, self._wake.set)
        self._exporting: list[Chore] = []
        self._closers: list[Callable[[], Awaitable[None]]] = [self.receivers.close]
        self._page: Page | None = None
        self._exporter: Exporter | None = None
        self._commits: list[tuple[float, bool]] = []
        """How long each took since the last tick, and whether it was synced."""
        self._stopping = False
        self._flushed = asyncio.Event()
        self.sink = destination.sink(journal.key) if destination else None
        if destination:
            from mcp_durable.evidence import exporting

            self._exporter = exporting.Exporter(journal, destination, worker_id)
            if destination.endpoint.reachable:  # or else the spans wait for a worker that has the extra
                self._exporting.append(Chore("Spans", self._exporter.send_spans, self._wake.set))
            self._exporting.append(Chore("Metrics", self._exporter.send_metrics, self._wake.set))
            self._closers.append(self._exporter.close)
        journal.subscribe(self._committed)

    @property
    def _senders(self) -> list[Chore]:
        return [*self._exporting, *self.receivers.chores]

    async def metrics(self) -> str:
        """For Prometheus. An outbox that no setting names any more is left out, since nobody will empty it."""
        from mcp_durable.evidence import prometheus

        outboxes = {name: {"outbox": "webhook", "entry": str(at)} for name, at in self.receivers.entries.items()}
        if self.sink:
            outboxes[self.sink] = {"outbox": "spans"}
        self._page = self._page or prometheus.Page(self._journal)
        return await self._page.text(outboxes)

    def sampled(self, trace_id: str, parent: TraceContext | None) -> bool:
        return self._sampler.sampled(trace_id, parent)

    def _committed(self, commit: Commit) -> None:
        self._commits.append((commit.seconds, commit.synced))
        # Were sealing's own commit news, a worker that sealed once would go on to seal all its neighbours' events.
        if commit.calls or commit.concern.other_events:
            self._has_news = True
        self._wake.set()

    def _heard(self) -> None:
        self._has_news = True
        self._wake.set()

    def _count_commits(self) -> None:
        commits, self._commits = self._commits, []
        for seconds, synced in commits:
            self._sealer.latency.add(seconds)
            if self._exporter:
                self._exporter.note_latency(seconds, synced)

    async def run(self) -> None:
        """Until `stop`."""
        try:
            with ExitStack() as hearing:
                hearing.enter_context(self._journal.news.listen(self._heard))
                async with owned_tasks() as group:
                    tasks = Subtasks(group, _log_failure)
                    tasks.start(self._offer_chores, tasks, hearing)
                    await self._flushed.wait()
        finally:
            with anyio.move_on_after(0.1, shield=True):
                await _run_all(self._closers)

    async def _offer_chores(self, tasks: Subtasks, hearing: ExitStack) -> None:
        latest, follows = 0, False
        changed_at = unsealed_since = time.monotonic()
        while True:
            await asyncio.sleep(_TICK if self._senders else _QUIET)
            self._wake.clear()
            # Another worker seals its own events. But it may not know where those of our calls are to be sent.
            if self._senders and not follows:
                hearing.enter_context(self._journal.news.follow(self._heard))
                follows = self._has_news = True
            now = time.monotonic()
            self._count_commits()
            newest = await self._latest_event() if self._has_news else None
            if newest is not None and newest != latest:
                if latest == self._sealing.seen:
                    unsealed_since = now
                latest, changed_at = newest, now
            if self._stopping:
                return
            for sender in self._senders:
                sender.offer(tasks, latest)
            if now - changed_at >= _QUIET or now - unsealed_since >= _MOST_UNSEALED:
                self._sealing.offer(tasks, latest)
                self._indexing.offer(tasks, latest)
                unsealed_since = now
            if not (self._has_news or self._sealing.awaits(latest)):
                await self._wake.wait()

    async def _index(self) -> None:
        """It follows the events at the same quiet moments. A stop does not wait for it."""
        from mcp_durable.journal.search import indexing

        await indexing.keep_up(self._journal)

    async def _latest_event(self) -> int | None:
        self._has_news = False
        try:
            return await self._journal.latest_event()
        except JournalError:  # the engine reports it
            self._has_news = True
            return None

    async def stop(self, timeout: float) -> None:
        """A last flush, after which `run` returns. What is left stays in the journal for the next worker."""
        self._stopping = True
        self._count_commits()
        try:
            with anyio.move_on_after(timeout):
                await _run_all([chore.finish for chore in (self._sealing, *self._senders)])
                if self._exporter:
                    await _run_all([partial(self._exporter.send_metrics, last=True)])
        finally:
            self._flushed.set()


def _log_failure(error: Exception) -> None:
    logger.error("Keeping evidence failed unexpectedly", exc_info=error)


async def _run_all(works: Sequence[Callable[[], Awaitable[object]]]) -> None:
    async with owned_tasks() as group:
        tasks = Subtasks(group, _log_failure)
        for work in works:
            tasks.start(work)
        await tasks.wait()


async def check_endpoint(settings: Settings, variables: Variables) -> tuple[bool, str] | None:
    """Send the backend an export with nothing in it. The variables are left with the notes that a worker would give."""
    if (destination := telemetry.destination(settings.telemetry, variables)) is None:
        return None
    Sampler(variables)
    if not destination.endpoint.reachable:
        return None
    from mcp_durable.evidence import otlp

    return await otlp.probe(destination.endpoint, "traces" if destination.traces else "metrics")
