"""What is measured, and the targets.

To add a measure, write a generator that takes a `Run` and yields `Row`s, and put it in `MEASURES`.
"""

import contextlib
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import DIRECT, FASTMCP, MCP_PROXY, OURS, Contender
from benchmarks.large_journal import grow

MB = 1_000_000


@dataclass(frozen=True)
class Row:
    """One line of the report. The ratio is the figure of `subject` over that of `against`."""

    title: str
    unit: str
    figures: dict[str, float]
    against: str
    at_most: float | None = None
    at_least: float | None = None
    subject: str = OURS

    @property
    def ratio(self):
        return self.figures[self.subject] / self.figures[self.against]

    @property
    def met(self):
        return self.ratio <= self.at_most if self.at_least is None else self.ratio >= self.at_least


@dataclass(frozen=True)
class Run:
    directory: Path
    quick: bool

    @property
    def rounds(self):
        return 2 if self.quick else 9

    def interleave(self, contenders, sample, rounds=None):
        """The median of each contender's samples. `sample(contender)` returns a list of them.

        They take turns, in an order that rotates, so that a slow spell of the machine falls on all.
        """
        samples = {label: [] for label in contenders}
        order = list(contenders)
        for _ in range(rounds or self.rounds):
            for label in order:
                samples[label] += sample(contenders[label])
            order.append(order.pop(0))
        return {label: statistics.median(values) for label, values in samples.items()}

    @contextlib.contextmanager
    def running(self, *names, transport="stdio"):
        """These contenders by name, started and warm."""
        with contextlib.ExitStack() as stack:
            contenders = {name: stack.enter_context(Contender(name, self.directory, transport)) for name in names}
            for contender in contenders.values():
                contender.start()
                for tool in ("read", "write") * 25:
                    contender.client.round_trip(tool)
            yield contenders

    def latency(self, contenders, tool):
        """Median milliseconds for a call."""

        def sample(contender):
            if contender.transport == "http":
                contender.client.reconnect()
            contender.client.round_trip(tool)
            return [1000 * contender.client.round_trip(tool) for _ in range(30)]

        # Short turns, since a shared machine's speed changes from one second to the next.
        return self.interleave(contenders, sample, 2 if self.quick else 60)


def stdio(run):
    with run.running(OURS, FASTMCP, DIRECT) as contenders:
        yield Row("stdio, read", "ms", run.latency(contenders, "read"), FASTMCP, at_most=1 / 3)
        yield Row("stdio, synced write", "ms", run.latency(contenders, "write"), FASTMCP, at_most=1 / 2)


def throughput(run):
    calls = 128 if run.quick else 1024
    with run.running(OURS, FASTMCP, DIRECT) as contenders:
        figures = run.interleave(contenders, lambda each: [each.client.throughput("write", calls, 64)])
    yield Row("Writes, 64 in flight", "/s", figures, FASTMCP, at_least=5)


def http(run):
    with run.running(OURS, FASTMCP, MCP_PROXY, DIRECT, transport="http") as contenders:
        yield Row("HTTP, read", "ms", run.latency(contenders, "read"), MCP_PROXY, at_most=1)
        yield Row("HTTP, synced write", "ms", run.latency(contenders, "write"), FASTMCP, at_most=3 / 4)


def start(run):
    def sample(name):
        # A new home each time: there is no stored tool list to answer from.
        with Contender(name, run.directory) as contender:
            return [1000 * contender.start()]

    figures = run.interleave({name: name for name in (OURS, FASTMCP, DIRECT)}, sample)
    yield Row("Start to first tools/list", "ms", figures, FASTMCP, at_most=1 / 3)


def memory(run):
    with run.running(OURS, FASTMCP) as contenders:
        figures = {name: contender.private_memory() / MB for name, contender in contenders.items()}
    yield Row("Private memory, after 50 calls", "MB", figures, FASTMCP, at_most=3 / 4)


def _growth(run, title, sizes, measure):
    """Rows for time and memory at ten times the size. `measure(size)` returns seconds and bytes."""
    large, small = sizes
    used = {size: [] for size in sizes.values()}

    def sample(size):
        seconds, memory = measure(size)
        used[size].append(memory / MB)
        return [1000 * seconds]

    times = run.interleave(sizes, sample, rounds=1 if run.quick else None)
    memories = {label: statistics.median(used[size]) for label, size in sizes.items()}
    yield Row(f"{title}, time", "ms", times, small, at_most=10, subject=large)
    yield Row(f"{title}, memory", "MB", memories, small, at_most=10, subject=large)


def servers(run):
    def measure(count):
        with Contender(OURS, run.directory, servers=count, tools_each=20) as contender:
            return contender.start(), contender.private_memory()

    yield from _growth(run, "Listing 20 tools a server", {"100 servers": 100, "10 servers": 10}, measure)


def result(run):
    def measure(size):
        with run.running(OURS) as contenders:
            return contenders[OURS].client.round_trip("write", size), contenders[OURS].peak_memory()

    yield from _growth(run, "A large result", {"50 MB": 50 * MB, "5 MB": 5 * MB}, measure)


def journal(run):
    count = 20_000 if run.quick else 1_000_000
    full, empty = f"{count:,} calls", "100 calls"

    def restart(contender):
        contender.stop()
        return [1000 * contender.start()]

    def list_calls(contender):
        began = time.perf_counter()
        assert len(contender.world.cli("calls")) == 50
        return [1000 * (time.perf_counter() - began)]

    with run.running(OURS) as one, run.running(OURS) as other:
        contenders = {full: one[OURS], empty: other[OURS]}
        contenders[full].stop()
        grow(contenders[full].world.home, count)
        contenders[full].start()
        measured = {
            "`calls`": run.interleave(contenders, list_calls),
            "start to first tools/list": run.interleave(contenders, restart),
            "read": run.latency(contenders, "read"),
            "synced write": run.latency(contenders, "write"),
        }
    for title, figures in measured.items():
        yield Row(f"A large journal, {title}", "ms", figures, empty, at_most=1.2, subject=full)


MEASURES = {each.__name__: each for each in (stdio, throughput, http, start, memory, servers, result, journal)}
