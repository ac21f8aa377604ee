"""Bounded waits. A test waits for an event, never for a length of time."""

import time
from pathlib import Path

TIMEOUT = 30
"""The default bound in seconds. It is generous, because tests share a loaded machine."""


def eventually(predicate, timeout=TIMEOUT, message=None, interval=0.02):
    """Return the first true value of `predicate()`, or fail. `message` may be a function."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            said = message() if callable(message) else message
            raise AssertionError(f"Still waiting after {timeout} s: {said or predicate}")
        time.sleep(interval)
    return value


class Gate:
    """Holds a bank call until it is opened: pass `gate.path` as the call's `gate` argument."""

    def __init__(self, path):
        self.path = str(path)

    def open(self):
        Path(self.path).touch()

    def fail(self):
        """Open the gate so that a job or task that waits on it fails."""
        draft = Path(self.path + ".draft")
        draft.write_text("fail")
        draft.replace(self.path)
