"""What is measured, and the targets.

To add a measure, write a generator that takes a `Run` and yields `Row`s, and put it in `MEASURES`.
"""

import contextlib
import itertools
import statistics
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import usage
from benchmarks.contenders import DIRECT, FASTMCP, MCP_PROXY, NPM_MCP_PROXY, OURS, SUPERGATEWAY, Contender
from benchmarks.editors import Editors, repeating
from benchmarks.large_journal import grow

MB = 1_000_000


@dataclass(frozen=True)
class Row:
    """One line of the report. The target is for the figure of `subject`, over that of `against` if there is one."""

    title: str
    unit: str
    figures: dict[str, float]
    against: str | None = None
    at_most: float | None = None
    at_least: float | None = None
    subject: str = OURS

    @property
    def value(self):
        return self.figures[self.subject] / (self.figures[self.against] if self.against else 1)

    @property
    def met(self):
        return self.value <= self.at_most if self.at_least is None else self.value >= self.at_least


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
        yield Row("stdio, read", "ms", run.latency(contenders, "read"), FASTMCP, at_most=0.2)
        yield Row("stdio, synced write", "ms", run.latency(contenders, "write"), FASTMCP, at_most=0.35)


def throughput(run):
    calls = 128 if run.quick else 1024
    with run.running(OURS, FASTMCP, DIRECT) as contenders:
        figures = run.interleave(contenders, lambda each: [each.client.throughput("write", calls, 64)])
    yield Row("Writes, 64 in flight", "/s", figures, FASTMCP, at_least=10)


def http(run):
    peers = (SUPERGATEWAY, NPM_MCP_PROXY, MCP_PROXY, FASTMCP)
    with run.running(OURS, *peers, DIRECT, transport="http") as contenders:
        yield Row("HTTP, read", "ms", run.latency(contenders, "read"), SUPERGATEWAY, at_most=1)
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
        figures = {name: usage.private_memory(contender.processes()) / MB for name, contender in contenders.items()}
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
            return contender.start(), usage.private_memory(contender.processes())

    yield from _growth(run, "Listing 20 tools a server", {"100 servers": 100, "10 servers": 10}, measure)


def result(run):
    def measure(size):
        with run.running(OURS) as contenders:
            ours = contenders[OURS]
            return ours.client.round_trip("write", size), usage.peak_memory(ours.processes())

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
            "`calls`, without the start of Python": run.interleave(contenders, list_calls),
            "start to first tools/list": run.interleave(contenders, restart),
            "read": run.latency(contenders, "read"),
            "synced write": run.latency(contenders, "write"),
        }
    for title, figures in measured.items():
        yield Row(f"A large journal, {title}", "ms", figures, empty, at_most=1.2, subject=full)


def editors(run):
    windows, each = (3, 2) if run.quick else (3, 15)
    among = f"among {windows * each}"
    with Editors(run.directory) as many, Editors(run.directory) as one:
        many.open_windows(windows, each)
        one.open_windows(1, 1)
        time.sleep(1 if run.quick else 5)  # the receipts of those calls are sealed, which is work and not rest
        idle = _idle_cpu(many.processes(), seconds=2 if run.quick else 30)
        memory = usage.private_memory(many.processes()) / MB
        homes = {among: (many.clients[0], many.processes()), "alone": (one.clients[0], one.processes())}
        writes = run.interleave(homes, lambda home: [_cpu_for_a_write(*home, writes=5 if run.quick else 50)])
    title = f"{windows * each} wrapped servers"
    yield Row(f"{title}, private memory", "MB", {OURS: memory}, at_most=450)
    yield Row(f"{title}, idle CPU", "% of a core", {OURS: idle}, at_most=2)
    yield Row("CPU for a write", "ms", writes, "alone", at_most=1.5, subject=among)


def _idle_cpu(processes, seconds):
    before = usage.cpu_seconds(processes)
    time.sleep(seconds)
    return 100 * (usage.cpu_seconds(processes) - before) / seconds


def _cpu_for_a_write(client, processes, writes):
    """In milliseconds, of all these processes. The writes lie apart, so that each can wake whoever it wakes."""
    before = usage.cpu_seconds(processes)
    for _ in range(writes):
        client.round_trip("write")
        time.sleep(0.02)
    return 1000 * (usage.cpu_seconds(processes) - before) / writes


def launchers(run):
    first, further = "the first", "a further one"
    added = {first: [], further: []}
    for _ in range(run.rounds):
        with Editors(run.directory) as home:
            direct = home.start("direct", wrapped=False)
            added[first].append(home.start("first") - direct)
            time.sleep(0.5)  # what a worker does once it has answered is no part of the next start
            added[further].append(home.start("further", window=1) - direct)
    figures = {label: 1000 * statistics.median(seconds) for label, seconds in added.items()}
    title = "What a launcher adds to its server's start"
    yield Row(title, "ms", figures, at_most=75, subject=further)
    yield Row(f"{title}, against the first", "ms", figures, first, at_most=1 / 4, subject=further)


def neighbour(run):
    size = (5 if run.quick else 50) * MB
    shapes = {"text": {"size": size}, "rows": {"rows": size // 200}}
    with Editors(run.directory) as home:
        home.open_windows(2, 1)
        ours, theirs = home.clients
        for turn, (shape, tool) in enumerate(itertools.product(shapes, ("read", "write")), 1):
            quiet = _small_calls(ours, tool, lambda took: len(took) >= (50 if run.quick else 500))
            theirs.count_from(turn * 10**9)
            with repeating(partial(theirs.round_trip, "write", **shapes[shape])) as moved:
                busy = _small_calls(ours, tool, lambda _: moved() >= run.rounds)
            figures = {
                "99th centile": statistics.quantiles(busy, n=100, method="inclusive")[-1],
                "longest": max(busy),
                "median": statistics.median(busy),
                "quiet median": statistics.median(quiet),
            }
            title = f"A small {tool}, while a neighbour moves {size // MB} MB results of {shape}"
            yield Row(title, "ms", figures, "quiet median", at_most=10, subject="99th centile")


def _small_calls(client, tool, is_enough):
    """The milliseconds of each. With no pause, the quick calls between two stalls would crowd the slow ones out."""
    took = []
    while len(took) < 2 or not is_enough(took):
        took.append(1000 * client.round_trip(tool))
        time.sleep(0.005)
    return took


MEASURES = {
    each.__name__: each
    for each in (stdio, throughput, http, start, memory, editors, launchers, neighbour, servers, result, journal)
}
