"""What costly clients and servers can do to a worker: its peak memory and the time taken, for each kind of input.

Each case gets a new `serve --http` with default settings, and runs at its usual size and at ten times that. The largest
message of each shape that the limits allow is also taken through a whole call, in each direction. Exits 1 when a peak
is past 400 MB.
"""

import argparse
import contextlib
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from tests.limits.kit import dial, exchange, head, initialize, ping, take
from tests.support import shapes
from tests.support.client import MODERN, stall
from tests.support.costly_server import ENTRY
from tests.support.issuer import Issuer
from tests.support.memory import MEMORY_CAP, peak_megabytes
from tests.support.proxy import Proxy, eventually, free_port

MEGABYTE = 1_000_000


class Trial:
    """One case's world. Its clock starts when the server is ready, or at `begin`."""

    def __init__(self, world):
        self.world, self.server, self.began = world, None, None

    def serve(self, servers=None, **settings):
        self.world.configure({"costly": ENTRY} if servers is None else servers, **settings)
        self.server = self.world.serve_http()
        self.begin()
        return self.server

    def begin(self):
        self.began = time.monotonic()

    def answer_with(self, text):
        (path := self.world.root / "answer.json").write_bytes(text)
        params = {"name": "costly__give", "arguments": {"path": str(path)}}
        return json.dumps({"jsonrpc": "2.0", "id": 100, "method": "tools/call", "params": params})


def outcome(response):
    return "refused" if b"the limit is" in response.body[:2000] else f"HTTP {response.status}"


def tiny_values(trial, megabytes):
    frame = take(100, shapes.repeated("arrays", megabytes * MEGABYTE))
    return outcome(trial.serve().connect().write(frame))


def bodies_at_once(trial, count):
    text, client = b'"%s"' % (b"x" * 30 * MEGABYTE), trial.serve().connect()
    with ThreadPoolExecutor(count) as pool:
        outcomes = list(pool.map(lambda number: outcome(client.write(take(number, text))), range(100, 100 + count)))
    return f"{outcomes.count('HTTP 200')} answered, {outcomes.count('refused')} refused"


def header(trial, megabytes):
    request = head(cookie="x" * megabytes * MEGABYTE)
    return f"HTTP {exchange(trial.serve().port, request)[0]}"


def flood(trial, count, *, size):
    client, done = trial.serve().connect(), trial.world.root / "done"
    resumed = stall(client)
    arguments = {"kind": "progress", "count": count, "size": size, "done": str(done)}
    pending = client.start("costly__flood", arguments, {"progressToken": "p"})
    eventually(done.exists, 600)
    resumed.set()
    pending.result()
    return "answered"


def idle_sockets(trial, count):
    server = trial.serve()
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(dial(server.port, b"POST /mcp HTTP/1.1\r\n"))
        return f"the next client: {outcome(server.connect().write(take(100, b'0')))}"


def sessions(trial, count, **capabilities):
    with Issuer() as issuer:
        server = trial.serve({}, auth=issuer.auth())
        quiet, greedy = (server.connect(handshake=False, headers=issuer.bearer(each)) for each in ("ada", "eve"))
        kept = initialize(quiet).headers["mcp-session-id"]
        for _ in range(count):
            initialize(greedy, **capabilities)
        return f"another's session: HTTP {ping(quiet, kept)}"


def capabilities(trial, megabytes):
    client = trial.serve().connect(handshake=False)
    return outcome(initialize(client, experimental={"x": "x" * megabytes * MEGABYTE}))


def principals(trial, count):
    with Issuer() as issuer:
        port = free_port()
        trial.world.spawn([sys.executable, "-S", Path(__file__).with_name("upstream.py"), "--http", port])
        server = trial.serve(
            {"lean": {"url": f"http://127.0.0.1:{port}/mcp"}}, auth=issuer.auth(), rate_limit={"requests": 100}
        )
        for number in range(count):
            client = server.connect(MODERN, handshake=False, headers=issuer.bearer(f"user-{number}"))
            if client.call("lean__read", {"n": number}).get("isError"):
                return f"failed at {number}"
        return "all answered"


def oversized_read(trial, megabytes):
    request = trial.answer_with(b'"%s"' % (b"x" * megabytes * MEGABYTE))
    said = outcome(trial.serve().connect().write(request))
    return f"{said}, attempts: {trial.world.calls()[0]['attempts']}"


def largest(trial, shape, *, as_answer):
    text = shapes.largest(shape)
    request = trial.answer_with(text) if as_answer else take(100, text)
    client = trial.serve().connect()
    client.tools()
    trial.begin()
    return f"{len(text) / MEGABYTE:.0f} MB: {outcome(client.write(request))}"


def tenfold(size):
    return size, 10 * size


CASES = {
    "tiny-values": ("A body of [[],[],…], {} MB", tiny_values, tenfold(30)),
    "bodies": ("{} bodies of 30 MB at once", bodies_at_once, tenfold(5)),
    "header": ("A header of {} MB", header, tenfold(8)),
    "progress": ("{} progress notifications, unread", partial(flood, size=100), tenfold(100_000)),
    "large-progress": ("{} of 1 MB each, unread", partial(flood, size=MEGABYTE), tenfold(500)),
    "sockets": ("{} idle sockets", idle_sockets, tenfold(1000)),
    "sessions": ("{} sessions of one principal", sessions, tenfold(2000)),
    "heavy-sessions": ("{} with 8 kB of capabilities", partial(sessions, x={"y": [[]] * 2000}), tenfold(2000)),
    "capabilities": ("Capabilities of {} MB", capabilities, tenfold(5)),
    "principals": ("{} principals, a call each", principals, tenfold(500)),
    "oversized-read": ("A read's answer of {} MB", oversized_read, tenfold(70)),
    "largest-request": ("The largest request of {}", partial(largest, as_answer=False), shapes.SHAPES),
    "largest-answer": ("The largest answer of {}", partial(largest, as_answer=True), shapes.SHAPES),
}


def measure(case, size):
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Proxy(directory)) as world:
        trial = Trial(world)
        said = case(trial, size)
        cpu = sum(psutil.Process(trial.server.process.pid).cpu_times()[:2])
        return peak_megabytes(trial.server.process), time.monotonic() - trial.began, cpu, said


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, help="run these cases")
    options = parser.parse_args()
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 20_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    peaks = []
    for name in options.only or CASES:
        title, case, sizes = CASES[name]
        for size in sizes:
            peak, seconds, cpu, said = measure(case, size)
            peaks.append(peak)
            print(f"{title.format(size):44} {peak:5.0f} MB {seconds:7.2f} s {cpu:7.2f} s of CPU  {said}", flush=True)
    return 0 if max(peaks) < MEMORY_CAP else 1


if __name__ == "__main__":
    sys.exit(main())
