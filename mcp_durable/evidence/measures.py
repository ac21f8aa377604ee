"""The recovery figures: what is counted and what is timed. Metrics and `stats` both take them from here."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcp_durable.core.events import CallInterrupted, CallLost, CallSent, RequestJoined
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.core.units import DAY, HOUR
from mcp_durable.evidence.story import Transition

BUCKETS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005),
    *(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300),  # the conventions' own
    *(900, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY, 30 * DAY),
)
COUNTS = {
    "duplicates_prevented": "Repeats that met an earlier call, and so were not sent",
    "unknown_outcomes": "Writes whose answer was lost, or that were cancelled after sending and got none",
    "settlements": "Unknown effects that were settled",
    "interruptions": "Calls that were under way when their worker died",
}
TIMES = {
    "time_to_resume": "From a held call being free to go until it is sent",
    "time_to_cancel": "From a cancel until its fate is known",
    "time_to_settle": "From a call's end with an unknown effect until that is settled",
    "journal_latency": "From queueing a write to the journal until its commit",
}

_DUPLICATES = frozenset({"key", "join", "replay", "tell", "block", "overtaken"})


class Measure(NamedTuple):
    name: str
    value: float
    attributes: dict[str, str]


def _free_since(step: Transition) -> float | None:
    """When the hold that a `sent` event ends could first have ended."""
    before = step.before
    if before.pause_reason is PauseReason.TIMER:
        return before.not_before
    return before.due_at if before.pause_reason is None else None


def measures_of(step: Transition) -> Iterator[Measure]:
    call, before, event, at = step.call, step.before, step.event, step.at
    if isinstance(event, RequestJoined) and event.how in _DUPLICATES:
        yield Measure("duplicates_prevented", 1, {"how": event.how})
    if isinstance(event, CallSent) and (since := _free_since(step)) is not None:
        yield Measure("time_to_resume", max(at - since, 0), {})
    if isinstance(event, CallLost | CallInterrupted) and event.truncated:
        yield Measure("interruptions", 1, {})
    if not step.concludes:
        return
    if call.uncertain:
        yield Measure("unknown_outcomes", 1, {})
    if call.cancel and call.terminal_ack and before.terminal_ack is None:
        yield Measure("time_to_cancel", max(at - call.cancel.at, 0), {"terminal_ack": call.terminal_ack})
    if before.uncertain and not call.uncertain and (before.phase is Phase.UNKNOWN or before.terminal_ack):
        yield Measure("settlements", 1, {"effect": str(call.effect)})
        yield Measure("time_to_settle", max(at - (before.ended_at or at), 0), {})


class Histogram:
    def __init__(self, stored: JsonObject | None = None) -> None:
        self.buckets: list[int] = list(stored["buckets"]) if stored else [0] * (len(BUCKETS) + 1)
        self.sum: float = stored["sum"] if stored else 0
        self.max: float = stored["max"] if stored else 0

    def add(self, seconds: float) -> None:
        self.buckets[bisect_left(BUCKETS, seconds)] += 1
        self.sum += seconds
        if seconds > self.max:
            self.max = seconds

    def merge(self, other: "Histogram") -> None:
        self.buckets = [ours + theirs for ours, theirs in zip(self.buckets, other.buckets, strict=True)]
        self.sum, self.max = self.sum + other.sum, max(self.max, other.max)

    def _quantile(self, fraction: float) -> float:
        """The top of the bucket that holds it."""
        left = fraction * sum(self.buckets)
        for bound, count in zip(BUCKETS, self.buckets, strict=False):
            if (left := left - count) <= 0:
                return min(bound, self.max)
        return self.max

    def summary(self) -> JsonObject:
        count = sum(self.buckets)
        times = {"mean": self.sum / (count or 1), "p50": self._quantile(0.5), "p95": self._quantile(0.95)}
        times["max"] = self.max
        return {"count": count, **{name: round(value, 6) if count else None for name, value in times.items()}}


class Totals:
    """Over the journal's whole life. They are stored as receipts are sealed, and so outlast pruning."""

    def __init__(self, stored: JsonObject | None) -> None:
        self.counts: dict[str, int] = {name: (stored or {}).get(name, 0) for name in COUNTS}
        self.times = {name: Histogram((stored or {}).get(name)) for name in TIMES}

    def add(self, steps: Iterable[Transition]) -> None:
        for step in steps:
            for name, value, _ in measures_of(step):
                if name in self.counts:
                    self.counts[name] += 1
                else:
                    self.times[name].add(value)

    def stored(self) -> JsonObject:
        return {**self.counts, **{name: vars(histogram) for name, histogram in self.times.items()}}
