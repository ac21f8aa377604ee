"""A worker that has nothing to do is not woken, and still hears of all that concerns it."""

import time

import psutil

from tests.support.proxy import eventually


def wake_ups(pid):
    """Of all its threads."""
    return sum(psutil.Process(each.id).num_ctx_switches().voluntary for each in psutil.Process(pid).threads())


def sleeps_through(pid, work):
    before = wake_ups(pid)
    work()
    return wake_ups(pid) == before


def test_a_worker_at_rest_is_woken_neither_by_time_nor_by_a_neighbours_calls(proxy):
    idle = proxy.serve_http()
    idle.connect().call("bank__charge", {"ref": "before", "amount": 5})
    neighbour = proxy.connect()

    def calls_for_a_while():
        until = time.monotonic() + 1.2  # longer than any pause that polling would make
        while time.monotonic() < until:
            neighbour.call("bank__charge", {"ref": str(time.monotonic()), "amount": 5})
            time.sleep(0.05)

    eventually(lambda: sleeps_through(idle.process.pid, calls_for_a_while))
    assert proxy.run("stop").returncode == 0
    assert idle.process.wait(10) == 0
