"""Spans and metrics, from the journal to an OTLP backend.

A span leaves with the event that ended it. The outbox moves only once the backend has taken the batch, so a
backend that is down, or a worker that dies, loses none.
"""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.states import PauseReason, State
from mcp_durable.evidence import otlp, outbox
from mcp_durable.evidence.measures import Measure, measures_of
from mcp_durable.evidence.posting import Unreachable
from mcp_durable.evidence.spans import Span, spans_from
from mcp_durable.evidence.story import stories
from mcp_durable.evidence.telemetry import Destination
from mcp_durable.journal import CallFilter, Journal, Tx

if TYPE_CHECKING:
    from mcp_durable.evidence.encoding import Encoder

logger = logging.getLogger(__name__)

LARGEST_PAYLOAD = 128 * 1024
_BATCH = 500
_LONGEST_PAUSE = 300.0


@dataclass
class _SpanBatch:
    after: int
    last: int
    events: int
    spans: list[Span] = field(default_factory=list)
    """Sampled or not: metrics count them all."""
    measures: list[Measure] = field(default_factory=list)


def _add_payloads(tx: Tx, call: Call, span: Span) -> None:
    request, answer = tx.calls.read_payload(call.id, "request"), tx.calls.read_payload(call.id, "answer")
    found = {"arguments": request and request.get("arguments"), "result": answer and answer.get("result")}
    for name, value in found.items():
        if value is None or call.rule.record == "digests" or call.expects:  # an undo holds what was captured
            continue
        if len(body := jsontext.encode(value)) <= LARGEST_PAYLOAD:
            span.note({f"gen_ai.tool.call.{name}": body.decode()})
        else:
            span.note({f"mcp_durable.{name}_left_out_bytes": len(body)})


def _levels(tx: Tx) -> list[Measure]:
    held = {**dict.fromkeys(("ready", *map(str, PauseReason)), 0), **tx.calls.by_pause_reason()}
    levels = [Measure("calls.held", count, {"pause_reason": reason}) for reason, count in held.items()]
    levels.append(Measure("calls.unknown", tx.calls.count(CallFilter(states=[State.UNKNOWN])), {}))
    for each in outbox.standing(tx):
        which = {"outbox": each["kind"], "target": each["target"]}
        levels.append(Measure("outbox.waiting", each["waiting_events"] + (each["waiting_notices"] or 0), which))
        levels.append(Measure("outbox.dropped", each["dropped"], which))
    return levels


class Exporter:
    def __init__(self, journal: Journal, destination: Destination, worker_id: str) -> None:
        self._journal = journal
        self._destination = destination
        self._worker = worker_id
        self._sink = destination.sink(journal.key)
        self._outbox = outbox.Outbox(self._sink, "spans", destination.endpoint.url, worker_id)
        self._traces = otlp.transport(destination.traces, "traces") if destination.traces else None
        self._metrics: otlp.Transport | None = None
        if destination.metrics and destination.metrics.reachable:
            self._metrics = otlp.transport(destination.metrics, "metrics")
        self._encoder: Encoder | None = None
        self._loading = asyncio.Lock()
        self._size = _BATCH
        self._not_before = 0.0
        self._latencies: deque[tuple[float, bool]] = deque(maxlen=10_000)
        self._metrics_due = time.monotonic() + destination.metrics_interval
        self._metrics_problem: str | None = None
        journal.write(self._outbox.open, owed=True)  # queued now, so ahead of this worker's first call

    def _new_encoder(self) -> "Encoder":
        from mcp_durable.evidence.encoding import Encoder

        return Encoder(self._destination.resource, self._worker)

    async def _loaded(self) -> "Encoder":
        """Before there is anything to send, so that the last flush of a short-lived worker has time for its spans."""
        async with self._loading:
            if self._encoder is None:
                self._encoder = await asyncio.to_thread(self._new_encoder)
                if self._traces:
                    with suppress(OSError, ValueError, ImportError):  # the first export will say why
                        await self._traces.open()
            return self._encoder

    def note_latency(self, seconds: float, synced: bool) -> None:
        if self._metrics:
            self._latencies.append((seconds, synced))

    def _overflow(self, tx: Tx) -> int:
        return tx.latest_event() - self._outbox.place(tx).after - self._destination.outbox_limit

    def _drop_oldest(self, tx: Tx) -> int:
        place = self._outbox.place(tx)
        if (count := self._overflow(tx)) <= 0 or self._outbox.taken(tx, place):
            return 0
        self._outbox.store(tx, replace(place, after=place.after + count, dropped=place.dropped + count))
        return count

    def _read(self, tx: Tx) -> _SpanBatch | float | None:
        """The next batch, or how long to wait for one."""
        place = self._outbox.place(tx)
        if not (events := tx.events_after(place.after, self._size)):
            return None
        if self._outbox.taken(tx, place):
            return outbox.LOOK_AGAIN
        batch = _SpanBatch(place.after, events[-1].seq, len(events))
        for steps in stories(tx, events):
            call = steps[-1].call
            spans = spans_from(steps, tx.envelopes.chain(call.envelope_path))
            ours = [span for span in spans if span.end_seq > place.after and span.context.sink == self._sink]
            if self._destination.capture_payloads and ours and ours[0] is spans[0]:
                _add_payloads(tx, call, spans[0])
            batch.spans += ours
            if call.trace.sink == self._sink:
                batch.measures += (each for step in steps if step.seq > place.after for each in measures_of(step))
        return batch

    async def send_spans(self) -> float | None:
        """Send batch after batch. Returns how long to wait for more, or `None` if that takes a new event."""
        encoder = await self._loaded()
        while (pause := self._not_before - time.monotonic()) <= 0:
            await self._make_room()
            batch = await self._journal.read(self._read)
            if not isinstance(batch, _SpanBatch):
                return batch
            claimed = await self._journal.write(
                partial(self._outbox.claim, after=batch.after), locking=self._outbox.lock
            )
            if not claimed or not await self._send(encoder, batch):
                continue
            if self._metrics:
                await asyncio.to_thread(encoder.record, batch.spans, batch.measures)
            if batch.events < self._size:
                return None
            self._size = min(self._size + 1, _BATCH)
        return pause

    async def _make_room(self) -> None:
        if await self._journal.read(self._overflow) <= 0:
            return
        if count := await self._journal.write(self._drop_oldest, locking=self._outbox.lock):
            logger.warning("The span outbox is full (telemetry.outbox_limit): dropped its %d oldest events.", count)

    async def _send(self, encoder: "Encoder", batch: _SpanBatch) -> bool:
        """Whether the outbox moved. Raises `Unreachable`."""
        sampled = [span for span in batch.spans if span.context.sampled] if self._traces else []
        release = self._outbox.release
        try:
            refused = 0
            if self._traces and sampled:
                reply = await self._traces.export(await asyncio.to_thread(encoder.spans, sampled))
                refused = min(encoder.rejected_spans(reply), len(sampled))
            problem = f"{self._outbox.target} refused {refused} spans" if refused else None
            outcome = partial(release, after=batch.last, sent=len(sampled) - refused, dropped=refused, problem=problem)
        except otlp.Rejected as error:
            if isinstance(error, otlp.TooLarge) and batch.events > 1:
                self._size = batch.events // 2
                return False
            problem = f"{error.message}, so {len(sampled)} spans were dropped"
            outcome = partial(release, after=batch.last, dropped=len(sampled), problem=problem)
        except Unreachable as error:
            await self._journal.write(partial(release, problem=error.message), locking=self._outbox.lock)
            if isinstance(error, otlp.RetryLater):
                self._not_before = time.monotonic() + min(error.seconds, _LONGEST_PAUSE)
            raise
        if problem:
            logger.warning("%s.", problem)
        await self._journal.write(outcome, locking=self._outbox.lock)
        return True

    async def send_metrics(self, *, last: bool = False) -> float | None:
        if self._metrics is None:
            return None
        encoder, taken = await self._loaded(), self._latencies
        self._latencies = deque(maxlen=taken.maxlen)
        latencies = (Measure("journal_latency", each, {"synced": str(synced).lower()}) for each, synced in taken)
        await asyncio.to_thread(encoder.record, (), latencies)
        if last or time.monotonic() >= self._metrics_due:
            self._metrics_due = time.monotonic() + self._destination.metrics_interval
            try:
                levels = await self._journal.read(_levels)
                request = await asyncio.to_thread(encoder.metrics, levels)
                await self._metrics.export(request)
                self._metrics_problem = None
            except DurableError as error:
                if error.message != self._metrics_problem:  # no warning: many trace backends take no metrics
                    logger.info("Metrics were not exported: %s.", error.message)
                self._metrics_problem = error.message
        return self._metrics_due - time.monotonic()

    async def close(self) -> None:
        for link in (self._traces, self._metrics):
            if link:
                await link.close()
