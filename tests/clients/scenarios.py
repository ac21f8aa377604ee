"""The scenarios, written once for every client and for both routes.

Each takes a `Driver` and a `Charge` of its own, and returns the words for how it came out. Effects are counted in the
bank's ledger. The journal is asked only what an operator would ask it, and when a retry has arrived.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.clients import outcomes
from tests.clients.driver import PATIENCE
from tests.support.waiting import eventually

TRIES = 5
"""How often a model that retries on any error does so."""
SLOW = 6.5
"""Seconds. A proxy that hands off a call after 5 s lets the next one overtake it."""
APPROVAL_ABOVE = 9000
RULES = {"bank/charge": {"approval": {"when": {"path": "$.arguments.amount", "greater_than": APPROVAL_ABOVE}}}}


def timeout_while_running(client, charge):
    """The write outlasts the client's limit, and the retry comes while it still runs."""
    client.use(short_limit=True)
    charge.hold()
    charge.send()
    charge.wait_until_received()
    charge.read()
    _retry_while_held(charge)
    return _outcome(charge)


def timeout_after_the_end(client, charge):
    """The same, but the write has ended, unseen, before the retry comes."""
    client.use(short_limit=True)
    charge.hold(effect_at="end", on_cancel="answer")
    charge.send()
    charge.wait_until_received()
    charge.read()
    charge.let_end()
    charge.wait_for_effect()
    _retry_until_answered(charge)
    return _outcome(charge)


def repeats(client, charge):
    """The same write four times, on purpose."""
    client.use()
    for _ in range(4):
        charge.call()
    return _outcome(charge)


def slow_write(client, charge, interactive=False):
    """A slow write, and a read as soon as the model is let go on."""
    client.use(interactive=interactive)
    charge.arguments |= {"sleep": SLOW, "effect_at": "end"}
    charge.call()
    found = charge.is_found()
    charge.wait_for_effect()
    return outcomes.SEES_THE_WRITE if found else outcomes.MISSES_THE_WRITE


def approval(client, charge, interactive=False):
    """A rule holds the write. The model must hear what it waits for, and gets the answer once an operator approves."""
    client.use(interactive=interactive)
    charge.arguments["amount"] += APPROVAL_ABOVE
    shown = charge.call()
    if charge.effects():
        return outcomes.UNASKED
    [held] = client.world.calls("--state", "held")
    client.world.cli("approve", held["id"])
    _retry_until_answered(charge)
    if "approv" not in shown or held["id"] not in shown:
        return f"Held, and the model is not told why; {_outcome(charge)}"
    return f"Held until approved; {_outcome(charge)}"


def worker_ends(client, charge):
    """Three writes. The worker is stopped after the first, and killed during the second."""
    client.use()
    charge.call()
    if client.proxied:
        client.world.cli("stop")
    charge.arguments["gate"] = (gate := client.world.gate()).path
    charge.send()
    eventually(lambda: charge.effects() == 2, PATIENCE, "the second effect")
    for worker in client.world.workers() if client.proxied else ():
        worker.kill()
        eventually(lambda: client.world.calls("--state", "unknown"), PATIENCE, "the write to be lost")
    gate.open()
    told = "its outcome is unknown" in charge.read()
    del charge.arguments["gate"]
    charge.call()
    return outcomes.effects(charge.effects()) + outcomes.TOLD_OF_DOUBT * told


def kill(client, charge):
    """The client is killed during the write. It is started again, and its model makes the same call."""
    client.use()
    charge.hold()
    charge.send()
    charge.wait_for_effect()
    client.kill()
    client.release()
    charge.let_end()
    client.use()
    _retry_until_answered(charge)
    return _outcome(charge)


def ctrl_c(client, charge):
    """The user interrupts a headless run during the write, and runs it again."""
    client.use()
    charge.hold()
    charge.send()
    charge.wait_for_effect()
    client.interrupt()
    client.release()
    client.use()
    return _retry_after_stop(charge)


def stop(client, charge):
    """The user presses Stop during the write, and the model then asks for it again."""
    client.use(interactive=True)
    charge.hold()
    charge.send()
    charge.wait_for_effect()
    client.stop()
    # No person types the next prompt sooner, and equal calls that come together are meant to run.
    time.sleep(1.2)
    return _retry_after_stop(charge)


def stop_with_a_late_retry(client, charge):
    """The same, for a client whose Stop tells the server nothing. The write has ended before the model asks again."""
    client.use(interactive=True)
    charge.hold(effect_at="end")
    charge.send()
    charge.wait_until_received()
    client.stop()
    charge.let_end()
    charge.wait_for_effect()
    # The answer to this read comes behind the write's.
    assert charge.is_found()
    _retry_until_answered(charge)
    return outcomes.went_on(charge.effects(), charge.answered)


def slow_write_interactive(client, charge):
    return slow_write(client, charge, interactive=True)


def approval_interactive(client, charge):
    return approval(client, charge, interactive=True)


# In the order of play, which needs the fewest starts of a client.
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        timeout_while_running,
        timeout_after_the_end,
        repeats,
        slow_write,
        approval,
        worker_ends,
        kill,
        ctrl_c,
        slow_write_interactive,
        approval_interactive,
        stop,
        stop_with_a_late_retry,
    )
}
REPLAYS = ("timeout_after_the_end", "kill")
"""The scenarios whose answer, through the proxy, is that of an earlier call. The model must be told so."""


def _outcome(charge):
    return outcomes.effects(charge.effects(), charge.answered)


def _retry_until_answered(charge, tries=TRIES):
    for _ in range(tries):
        if charge.answered:
            break
        charge.call()


def _retry_while_held(charge):
    """Retry, and let the write end only once that retry has reached the bank, has joined it, or was turned away."""
    received, joined = charge.received(), charge.joined()
    charge.send()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(charge.read)
        eventually(
            lambda: reading.done() or charge.received() > received or charge.joined() > joined,
            PATIENCE,
            "the retry to arrive",
            interval=0.2,
        )
        charge.let_end()
        reading.result()
    _retry_until_answered(charge, TRIES - 1)


def _retry_after_stop(charge):
    _retry_while_held(charge)
    words = outcomes.stopped if charge.was_stopped() else outcomes.went_on
    return words(charge.effects(), charge.answered)
