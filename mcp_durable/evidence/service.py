"""A worker's evidence: the chores that seal receipts, export telemetry and post webhooks.

Importing and constructing this is light. Whatever signs, encodes or speaks HTTP is imported when it is first needed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_durable.catalog.settings import Settings
from mcp_durable.evidence import telemetry
from mcp_durable.evidence.chores import Chore
from mcp_durable.evidence.sealing import Sealer
from mcp_durable.journal import Journal, JournalError

if TYPE_CHECKING:
    from mcp_durable.evidence.exporting import Exporter

_TICK = 0.25
_LOOK_EVERY = 1.0
"""For the events of other processes, which do not nudge."""
_QUIET = 1.0
_MOST_UNSEALED = 30.0
"""Sealing waits for a quiet second, so as not to compete with calls, but never for longer than this."""


class Evidence:
    def __init__(
        self, journal: Journal, settings: Settings, *, home: Path, worker_id: str, environ: Mapping[str, str]
    ) -> None:
        destination = telemetry.destination(settings.telemetry, environ)
        self._journal = journal
        # Variables that were meant for some other program must not stop a proxy that exports nothing.
        self.sampler = telemetry.Sampler(environ if destination else {})
        self._sealer = Sealer(journal, settings, home)
        self._sealing = Chore("Receipts", self._sealer.seal, longest_pause=30)
        self._senders: list[Chore] = []
        self._closers: list[Callable[[], Awaitable[None]]] = []
        self._exporter: Exporter | None = None
        self._nudged = True
        self.sink = destination.sink(journal.key) if destination else None
        if destination:
            from mcp_durable.evidence import exporting

            self._exporter = exporting.Exporter(journal, destination, worker_id)
            self._senders += [Chore("Spans", self._exporter.send_spans), Chore("Metrics", self._exporter.send_metrics)]
            self._closers.append(self._exporter.close)
        if settings.webhooks:
            from mcp_durable.evidence.webhooks import receivers

            for receiver in receivers(journal, settings.webhooks, worker_id):
                self._senders.append(Chore("Webhooks", receiver.send))
                self._closers.append(receiver.close)
        journal.on_latency = self._note_latency

    def _note_latency(self, seconds: float, synced: bool) -> None:
        self._sealer.latency.add(seconds)
        if self._exporter:
            self._exporter.note_latency(seconds, synced)

    def nudge(self) -> None:
        self._nudged = True

    async def run(self) -> None:
        """Until cancelled. Chores that are under way then go on, for `close` to finish."""
        latest, looked = 0, 0.0
        moved = sealed = time.monotonic()
        while True:
            await asyncio.sleep(_TICK if self._senders else _LOOK_EVERY)
            now = time.monotonic()
            if self._nudged or now - looked >= _LOOK_EVERY:
                self._nudged, looked, known = False, now, latest
                with suppress(JournalError):  # the engine reports it
                    latest = await self._journal.read(lambda tx: tx.latest_event())
                moved = moved if latest == known else now
            for sender in self._senders:
                sender.offer(latest, now)
            if latest == self._sealing.seen or now - moved >= _QUIET or now - sealed >= _MOST_UNSEALED:
                self._sealing.offer(latest, now)
                sealed = now

    async def close(self, timeout: float) -> None:
        """A last flush. What is left stays in the journal for the next worker."""
        give_up = asyncio.get_running_loop().time() + timeout
        with suppress(TimeoutError):
            async with asyncio.timeout_at(give_up):
                await asyncio.gather(*(chore.finish() for chore in (self._sealing, *self._senders)))
                if self._exporter:
                    await self._exporter.send_metrics(last=True)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(give_up + 0.1):
                await asyncio.gather(*(close() for close in self._closers), return_exceptions=True)


async def check_endpoint(settings: Settings, environ: Mapping[str, str]) -> tuple[bool, str] | None:
    """Send the backend an export with nothing in it. Raises `ConfigError` for settings that a worker would refuse."""
    if (destination := telemetry.destination(settings.telemetry, environ)) is None:
        return None
    from mcp_durable.evidence import otlp

    telemetry.Sampler(environ)
    return await otlp.probe(destination.endpoint, "traces" if destination.traces else "metrics")
