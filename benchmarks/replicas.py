"""Measure replicas on one PostgreSQL: writes a second, what a write costs, a frozen principal, and memory.

The database, the replicas, their upstreams and the clients all share this machine. Commits are synced.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.clients import HttpClient
from benchmarks.speed import machine
from benchmarks.usage import UPSTREAM
from tests.journal.kit import on_sqlite
from tests.support.issuer import Issuer
from tests.support.postgres import Postgres, frozen_principal, query
from tests.support.proxy import Proxy, eventually, free_port

IN_FLIGHT = 48
PRINCIPALS = 6
RUNS = 3
STAGES = 10
DISTANCE = Path(__file__).with_name("distance.py")


class Setting(NamedTuple):
    replicas: int
    """0 for one server on SQLite."""
    milliseconds: float = 0
    """Added to each round trip to the database."""
    routed: bool = False
    """Each principal goes to one replica. Otherwise each is spread over all, and they compete for its lock."""

    def __str__(self):
        if not self.replicas:
            return "SQLite"
        return f"{self.replicas} on PostgreSQL, {self.milliseconds:g} ms" + ", routed" * self.routed


EMBEDDED, NEAR, FAR, THREE_FAR = Setting(0), Setting(1), Setting(1, 5), Setting(3, 5)
SETTINGS = (EMBEDDED, NEAR, FAR, THREE_FAR, Setting(3, 5, routed=True))
TARGETS = {
    "with 5 ms to the database, against none": (FAR, NEAR, 0.6),
    "with 5 ms, three replicas against one": (THREE_FAR, FAR, 1),
    "one replica on PostgreSQL, against SQLite": (NEAR, EMBEDDED, 0.5),
}


class Replicas:
    """`IN_FLIGHT` clients of `PRINCIPALS` users are spread over them."""

    def __init__(self, directory, postgres, setting):
        self.world, self.postgres, self._setting = Proxy(directory), postgres, setting
        self.database = postgres.new_database() if setting.replicas else None
        self.clients = []

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.world.close)
            issuer, count = on_failure.enter_context(Issuer()), self._setting.replicas or 1
            self.world.store = self._at_a_distance() if self._setting.milliseconds else self.database
            self.world.configure({"lean": {"command": UPSTREAM[0], "args": UPSTREAM[1:]}}, auth=issuer.auth())
            self.servers = [self.world.serve_http() for _ in range(count)]
            tokens = [issuer.token(f"user-{number}") for number in range(PRINCIPALS)]
            for number in range(IN_FLIGHT):
                turn, user = divmod(number, PRINCIPALS)
                server = self.servers[(user if self._setting.routed else user + turn) % count]
                self.clients.append(client := HttpClient(server.port, tokens[user]))
                client.open()
                client.list_tools()
            self._closing = on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.close()
        self._closing.close()

    def _at_a_distance(self):
        port = free_port()
        self.world.spawn([sys.executable, "-S", DISTANCE, port, self.postgres.port, self._setting.milliseconds])
        url = self.database.replace(f":{self.postgres.port}/", f":{port}/")
        eventually(lambda: self.postgres.answers(url))
        return url

    def latency(self, tool, calls, client=0):
        """Each call's, in milliseconds, one at a time."""
        self.clients[client].reconnect()
        return [1000 * self.clients[client].round_trip(tool) for _ in range(calls)]

    def load(self, calls):
        """Each write's seconds. All clients go on until they have made about that many between them."""

        def run(client):
            client.reconnect()
            while len(times) < calls:
                times.append(client.round_trip("write"))

        times = []
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            list(pool.map(run, self.clients))
        return times

    def costs(self):
        """So far: seconds of CPU, bytes of the database's log, and its commits that wrote."""
        spent = Counter(replicas=sum(sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in self.servers))
        if self.database:
            counters = "pg_current_wal_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
            [(log, commits)] = query(self.database, f"SELECT {counters}")
            spent.update(database=self.postgres.cpu_seconds(), log=int(log), commits=commits)
        return spent

    def _is_sealed(self):
        behind = "SELECT max(last_seq), (SELECT value FROM facts WHERE name = 'receipts/place') FROM history"
        [(latest, place)] = query(self.database, behind) if self.database else on_sqlite(self.world.home, behind)
        return place and json.loads(place)[0] >= latest

    def measure(self, calls):
        before, began = self.costs(), time.perf_counter()
        times = self.load(calls)
        seconds, serving = time.perf_counter() - began, self.costs() - before
        eventually(self._is_sealed, 120, interval=0.2)  # that waits for a quiet second
        spent = self.costs() - before
        return {
            "writes a second": len(times) / seconds,
            "99th centile, ms": 1000 * statistics.quantiles(times, n=100)[98],
            "replicas' CPU a write, ms": 1000 * serving["replicas"] / len(times),
            "and to seal it, ms": 1000 * (spent - serving)["replicas"] / len(times),
            "database's CPU a write, ms": 1000 * spent["database"] / len(times),
            "log a write, kB": spent["log"] / 1000 / len(times),
            "commits a write": spent["commits"] / len(times),
        }

    def private_megabytes(self):
        return round(psutil.Process(self.servers[0].process.pid).memory_full_info().uss / 1e6, 1)


def speed(directory, postgres, settings, calls):
    """The median of `RUNS` in each setting, and the targets. Settings take turns, since a machine's speed drifts."""
    with contextlib.ExitStack() as running:
        started = {setting: running.enter_context(Replicas(directory, postgres, setting)) for setting in settings}
        for replicas in started.values():
            replicas.measure(calls // 2)
        turns = [{setting: each.measure(calls) for setting, each in started.items()} for _ in range(RUNS)]
        alone = {setting: statistics.median(each.latency("write", 30)) for setting, each in started.items()}
    rates = {}
    for setting in settings:
        runs = [turn[setting] for turn in turns]
        medians = {name: round(statistics.median(run[name] for run in runs), 2) for name in runs[0]}
        rates[setting] = medians["writes a second"]
        yield {"setting": str(setting), "a write alone, ms": round(alone[setting], 1), **medians}
    for name, (setting, against, target) in TARGETS.items():
        if setting in rates and against in rates:
            yield {"target": name, "at least": target, "measured": round(rates[setting] / rates[against], 2)}


def frozen(directory, postgres, calls):
    """One user's writes, while another's transaction is frozen and that user's own writes wait on the same replica."""
    with Replicas(directory, postgres, NEAR) as replicas:
        replicas.load(IN_FLIGHT * 4)
        waiting, runs = replicas.clients[::PRINCIPALS], {"alone": [], "beside a frozen principal": []}
        for _ in range(3):
            runs["alone"] += replicas.latency("write", calls, client=1)
            with frozen_principal(replicas.database, "oauth:user-0"):
                for client in waiting:
                    client.reconnect()
                    client.start("write")
                runs["beside a frozen principal"] += replicas.latency("write", calls, client=1)
            for client in waiting:
                client.finish()
    for name, times in runs.items():
        yield {"a write": name, "median, ms": round(statistics.median(times), 2), "slowest, ms": round(max(times), 1)}


def memory(directory, postgres, calls):
    """One replica's private memory after each tenth of the run."""
    with Replicas(directory, postgres, NEAR) as replicas:
        made = 0
        for _ in range(STAGES):
            began, count = time.perf_counter(), len(replicas.load(calls // STAGES))
            made += count
            rate = round(count / (time.perf_counter() - began))
            yield {"calls": made, "private MB": replicas.private_megabytes(), "writes a second": rate}
        [(applied,)] = query(replicas.database, "SELECT count(*) FROM calls WHERE effect = 'applied'")
        if applied != made:
            raise RuntimeError(f"{made} writes were answered, and the journal has {applied}.")
        [(size,)] = query(replicas.database, "SELECT pg_database_size(current_database())")
        yield {"calls": made, "database bytes a call": size // made}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few calls: a check that it runs, not a result")
    parser.add_argument("--only", choices=("speed", "frozen", "memory"), help="run one measure")
    parser.add_argument("--calls", type=int, help="in each run of speed (default 1,000), or of memory (200,000)")
    parser.add_argument("--json", action="store_true", help="print JSON, one row a line")
    options = parser.parse_args()

    def show(row):
        print(json.dumps(row) if options.json else "; ".join(f"{key}: {row[key]}" for key in row), flush=True)

    # The database goes in the temporary directory. Where that is in memory, set TMPDIR, or syncs cost nothing.
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Postgres(fsync=True)) as postgres:
        about = {key: value for key, value in machine(Path(directory)).items() if key not in ("fastmcp", "mcp-proxy")}
        show({**about, "postgresql": query(postgres.url(), "SHOW server_version")[0][0]})
        measures = {
            "speed": speed(directory, postgres, SETTINGS, options.calls or (200 if options.quick else 1000)),
            "frozen": frozen(directory, postgres, 20 if options.quick else 200),
            "memory": memory(directory, postgres, options.calls or (2000 if options.quick else 200_000)),
        }
        for name in [options.only] if options.only else measures:
            for row in measures[name]:
                show(row)


if __name__ == "__main__":
    main()
