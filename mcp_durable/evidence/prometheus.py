"""The journal's figures as a page for Prometheus.

They describe the whole journal, so every replica gives the same. No label names a caller, a tool or a host, since the
holder of any token may read the page. No query here grows with the number of calls that have ended.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from mcp_durable.core.states import PauseReason, State
from mcp_durable.evidence import outbox, sealing, stats
from mcp_durable.evidence.measures import BUCKETS, COUNTS, TIMES, Histogram
from mcp_durable.journal import CallFilter, Journal, JournalError, Tx

Labels = Mapping[str, str]
"""No value needs escaping."""
Samples = Iterable[tuple[Labels, float]]

_PREFIX = "mcp_durable_"


class Page:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._turn = asyncio.Lock()
        self._text = ""
        self._begun_at = -math.inf

    async def text(self, outboxes: Mapping[str, Labels]) -> str:
        """`outboxes` are those that this worker sends from. Scrapes that come together share one read."""
        asked_at = time.monotonic()
        async with self._turn:
            if self._begun_at < asked_at:
                self._begun_at = time.monotonic()
                try:
                    lines = await self._journal.read(lambda tx: list(_lines(tx, outboxes)))
                except JournalError:
                    lines = []
                is_up = bool(lines) and not self._journal.fault
                lines += _gauge("journal_up", "Whether this replica can read and write the journal", [({}, is_up)])
                self._text = "\n".join(lines) + "\n"
            return self._text


def _lines(tx: Tx, outboxes: Mapping[str, Labels]) -> Iterator[str]:
    yield from _calls(tx)
    yield from _outboxes(tx, outboxes)
    workers = {each.worker for each in tx.workers.all() if each.alive}
    yield from _gauge("workers", "Live workers, replicas among them", [({}, len(workers))])
    totals = stats.totals(tx)
    for name, count in totals.counts.items():
        yield from _family(f"{name}_total", "counter", COUNTS[name], [({}, count)])
    for name, histogram in totals.times.items():
        yield from _histogram(f"{name}_seconds", TIMES[name], histogram)


def _calls(tx: Tx) -> Iterator[str]:
    running, unknown = (tx.calls.count(CallFilter(states=[each])) for each in (State.RUNNING, State.UNKNOWN))
    yield from _gauge("calls_running", "Calls that were sent and are not answered yet", [({}, running)])
    yield from _gauge("calls_unknown", "Uncertain writes, which may or may not have taken effect", [({}, unknown)])
    held, oldest = tx.calls.by_pause_reason(), tx.calls.oldest_by_pause_reason()
    reasons = {reason: {"pause_reason": reason} for reason in ("ready", *map(str, PauseReason))}
    yield from _gauge("calls_held", "Held calls", ((labels, held.get(each, 0)) for each, labels in reasons.items()))
    ages = ((labels, _age(tx, oldest.get(each))) for each, labels in reasons.items())
    yield from _gauge("oldest_held_call_age_seconds", "How long ago the oldest held call was accepted", ages)


def _outboxes(tx: Tx, outboxes: Mapping[str, Labels]) -> Iterator[str]:
    rows = [(outboxes[name], each) for name, each in outbox.standing_by_name(tx).items() if name in outboxes]
    waiting = ((labels, each["waiting_events"] + (each["waiting_notices"] or 0)) for labels, each in rows)
    yield from _gauge("outbox_waiting", "Events and notices that wait to be sent", waiting)
    ages = [(labels, _age(tx, each["waiting_since"])) for labels, each in rows]
    ages.append(({"outbox": "receipts"}, _age(tx, tx.moment_after(sealing.place(tx).event))))
    yield from _gauge("outbox_age_seconds", "How long the oldest of them has waited, or to be sealed", ages)
    for name, meaning in (("sent", "Spans and notices that were taken"), ("dropped", "What was given up unsent")):
        yield from _family(f"outbox_{name}_total", "counter", meaning, ((labels, each[name]) for labels, each in rows))


def _age(tx: Tx, since: float | None) -> float:
    return 0 if since is None else round(max(tx.now - since, 0), 3)


def _gauge(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    return _family(name, "gauge", meaning, samples)


def _family(name: str, kind: str, meaning: str, samples: Samples) -> Iterator[str]:
    yield f"# HELP {_PREFIX}{name} {meaning}."
    yield f"# TYPE {_PREFIX}{name} {kind}"
    for labels, value in samples:
        yield _sample(name, labels, value)


def _histogram(name: str, meaning: str, histogram: Histogram) -> Iterator[str]:
    yield from _family(name, "histogram", meaning, [])
    for bound, count in zip(
        (*(str(float(each)) for each in BUCKETS), "+Inf"), accumulate(histogram.buckets), strict=True
    ):
        yield _sample(f"{name}_bucket", {"le": bound}, count)
    yield _sample(f"{name}_sum", {}, histogram.sum)
    yield _sample(f"{name}_count", {}, sum(histogram.buckets))


def _sample(name: str, labels: Labels, value: float) -> str:
    written = ",".join(f'{label}="{text}"' for label, text in labels.items())
    return f"{_PREFIX}{name}{f'{{{written}}}' if written else ''} {value:.15g}"
