"""Measure replicas on one PostgreSQL: latency, writes a second, and memory over a long run.

The database, the replicas, their upstreams and the clients all share this machine. Commits are synced.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.clients import HttpClient
from benchmarks.speed import machine
from benchmarks.usage import UPSTREAM
from tests.support.postgres import Postgres, query
from tests.support.proxy import Proxy

IN_FLIGHT = 48
STAGES = 10


class Replicas:
    """Each has its own stdio upstream. `IN_FLIGHT` clients are spread over them."""

    def __init__(self, directory, postgres, count):
        self.world = Proxy(directory)
        self.world.store = postgres.new_database()
        self._count = count
        self.clients = []

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.world.close)
            self.world.configure({"lean": {"command": UPSTREAM[0], "args": UPSTREAM[1:]}})
            self.servers = [self.world.serve_http() for _ in range(self._count)]
            for number in range(IN_FLIGHT):
                self.clients.append(client := HttpClient(self.servers[number % self._count].port))
                client.open()
                client.list_tools()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.close()
        self.world.close()

    def latency(self, tool, calls):
        """The median in milliseconds, one call at a time."""
        self.clients[0].reconnect()
        return round(1000 * statistics.median(self.clients[0].round_trip(tool) for _ in range(calls)), 2)

    def load(self, calls):
        def run(client):
            client.reconnect()
            return [client.round_trip("write") for _ in range(-(-calls // IN_FLIGHT))]

        began = time.perf_counter()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            times = [each for some in pool.map(run, self.clients) for each in some]
        centiles = statistics.quantiles(times, n=100)
        return {
            "writes": len(times),
            "writes a second": round(len(times) / (time.perf_counter() - began)),
            "median under load, ms": round(1000 * centiles[49], 1),
            "99th centile under load, ms": round(1000 * centiles[98], 1),
        }

    def private_megabytes(self):
        return round(psutil.Process(self.servers[0].process.pid).memory_full_info().uss / 1e6, 1)

    def applied(self):
        return query(self.world.store, "SELECT count(*) FROM calls WHERE effect = 'applied'")[0][0]


def speed(directory, postgres, count, calls):
    with Replicas(directory, postgres, count) as replicas:
        replicas.load(calls // 10)
        idle = {f"{tool}, ms": replicas.latency(tool, calls // 10) for tool in ("read", "write")}
        return {"replicas": count, **idle, "in flight": IN_FLIGHT, **replicas.load(calls)}


def memory(directory, postgres, calls):
    """One replica's private memory after each tenth of the run."""
    with Replicas(directory, postgres, 1) as replicas:
        made = 0
        for _ in range(STAGES):
            stage = replicas.load(calls // STAGES)
            made += stage["writes"]
            yield {
                "calls": made,
                "private MB": replicas.private_megabytes(),
                "writes a second": stage["writes a second"],
            }
        if (applied := replicas.applied()) != made:
            raise RuntimeError(f"{made} writes were answered, and the journal has {applied}.")
        [(size,)] = query(replicas.world.store, "SELECT pg_database_size(current_database())")
        yield {"calls": made, "database bytes a call": size // made}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few calls: a check that it runs, not a result")
    parser.add_argument("--only", choices=("speed", "memory"), help="run one measure")
    parser.add_argument("--calls", type=int, help="how many calls the memory run makes (default 200,000)")
    parser.add_argument("--json", action="store_true", help="print JSON, one row a line")
    options = parser.parse_args()

    def show(row):
        print(json.dumps(row) if options.json else "; ".join(f"{key}: {row[key]}" for key in row), flush=True)

    # The database goes in the temporary directory. Where that is in memory, set TMPDIR, or syncs cost nothing.
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Postgres(fsync=True)) as postgres:
        about = {key: value for key, value in machine(Path(directory)).items() if key not in ("fastmcp", "mcp-proxy")}
        show({**about, "postgresql": query(postgres.url(), "SHOW server_version")[0][0]})
        for count in (1, 3) if options.only != "memory" else ():
            show(speed(directory, postgres, count, 600 if options.quick else 10_000))
        if options.only != "speed":
            for row in memory(directory, postgres, options.calls or (2000 if options.quick else 200_000)):
                show(row)


if __name__ == "__main__":
    main()
