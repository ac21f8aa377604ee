"""How long a call takes to be admitted, beside equal calls that nobody has collected.

Each is a write for the background, so its answer comes as soon as it is admitted. The figure is the median of the last
hundred before each count.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from tests.support.memory import peak_megabytes
from tests.support.proxy import Proxy

BACKGROUND = {"mcp-durable/background": True}


def admissions(world, count):
    """The seconds that each took: for equal calls, and for the different ones that take turns with them."""
    client, took = world.connect(), {"equal": [], "different": []}
    for number in range(count):
        for kind, ref in (("equal", "equal"), ("different", str(number))):
            began = time.perf_counter()
            client.call("bank__charge", {"ref": ref}, BACKGROUND)
            took[kind].append(time.perf_counter() - began)
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--twins", type=int, default=10_000)
    most = parser.parse_args().twins
    with tempfile.TemporaryDirectory(prefix="twins-") as scratch, contextlib.closing(Proxy(scratch)) as world:
        took = admissions(world, most)
        for count in sorted({each for each in (100, 1000, most) if each <= most}):
            equal, different = (statistics.median(each[max(count - 100, 0) : count]) for each in took.values())
            print(f"{count:>7} twins  {equal * 1000:6.2f} ms, {equal / different:4.2f} times a call that has none")
        print(f"peak memory: {peak_megabytes(world.workers()[0]):.0f} MB")


if __name__ == "__main__":
    main()
