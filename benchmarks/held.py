"""What held calls cost a worker: its private memory, and its share of a core while nothing happens.

The calls wait for approval, and belong to the worker that is measured. Exits 1 when a target is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.usage import UPSTREAM
from tests.support.proxy import Proxy, call_meta

MOST_MEGABYTES = 20
MOST_PERCENT = 1
_AT_ONCE = 100
_SETTLING = 4  # longer than sealing waits to begin


def hold(client, numbers):
    background = {"mcp-durable/background": True}
    for start in range(0, len(numbers), _AT_ONCE):
        for pending in [client.start("lean__write", {"n": n}, background) for n in numbers[start : start + _AT_ONCE]]:
            if call_meta(pending.result()).get("pause_reason") != "approval":
                raise RuntimeError(f"A call was not held: {pending.response}")


def percent_of_a_core(worker, seconds):
    before, began = sum(worker.cpu_times()[:2]), time.monotonic()
    time.sleep(seconds)
    return 100 * (sum(worker.cpu_times()[:2]) - before) / (time.monotonic() - began)


def at_rest(worker, seconds):
    """Receipts are sealed after the calls are answered, so it first waits for that work to end."""
    give_up = time.monotonic() + 120
    while percent_of_a_core(worker, _SETTLING) > 5 and time.monotonic() < give_up:
        pass
    return percent_of_a_core(worker, seconds), worker.memory_full_info().uss / 1e6


def measure(world, calls, seconds):
    world.configure({"lean": {"command": UPSTREAM[0], "args": UPSTREAM[1:]}}, tools={"lean/write": {"approval": True}})
    client = world.connect()
    hold(client, [0])  # so that what the first call imports is not counted
    (worker,) = world.workers()
    idle_before, memory_before = at_rest(worker, seconds)
    hold(client, range(1, calls + 1))
    idle, memory = at_rest(worker, seconds)
    if (held := world.cli("status")["calls"]["held"]) != calls + 1:
        raise RuntimeError(f"{held} calls are held, of {calls + 1}.")
    return {
        "held_calls": calls,
        "megabytes_before": round(memory_before, 1),
        "megabytes_added": round(memory - memory_before, 1),
        "idle_percent_before": round(idle_before, 2),
        "idle_percent": round(idle, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=30, help="how long to watch the idle worker")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        world = Proxy(directory)
        try:
            figures = measure(world, options.calls, options.seconds)
        finally:
            world.close()
    figures["met"] = figures["megabytes_added"] < MOST_MEGABYTES and figures["idle_percent"] < MOST_PERCENT
    print(json.dumps(figures, indent=2))
    return 0 if figures["met"] else 1


if __name__ == "__main__":
    sys.exit(main())
