"""The bank's own record of what happened. Count effects here, never in the proxy's journal.

Every entry has `kind`, `pid` and `at`. The kinds, with their other fields:

    started     env, cwd, argv
    initialize  params, headers (the legacy handshake)
    received    tool, arguments, _meta, headers, id, params (each tools/call, each round of a question)
    message     method, params, headers (every other request and notification)
    effect      tool, arguments
    cancelled   tool, arguments, id, reason (and task or job, when one of those was cancelled)
    fault       fault, tool, arguments
    job, task   the state of jobs and tasks

HTTP header names are in lower case.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

from tests.support.waiting import TIMEOUT, eventually


def _matches(found, wanted):
    """Objects match when the wanted keys do; anything else must be equal."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(key in found and _matches(found[key], value) for key, value in wanted.items())
    return found == wanted


class Ledger:
    """A file of JSON lines that any number of processes append to."""

    def __init__(self, path):
        self.path = Path(path)

    def entries(self, kind=None, **match):
        """Entries, oldest first. Objects match in part: `entries("received", arguments={"ref": "a"})`."""
        try:
            lines = self.path.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        start = b'{"kind": "%s"' % kind.encode() if kind else b""
        entries = (json.loads(line) for line in lines if line.startswith(start))
        return [entry for entry in entries if _matches(entry, match)]

    def effects(self, tool=None, **arguments):
        """The effects that really happened: `len(ledger.effects("charge", ref="a")) == 1`."""
        return self.entries("effect", arguments=arguments, **({"tool": tool} if tool else {}))

    def wait_for(self, kind, count=1, timeout=TIMEOUT, **match):
        """Wait until at least `count` entries match, and return all that do."""
        eventually(
            lambda: len(self.entries(kind, **match)) >= count,
            timeout,
            lambda: f"{count} {kind!r} entries like {match}; the ledger has {str(self.entries(kind))[:2000]}",
        )
        return self.entries(kind, **match)

    def append(self, kind, **fields):
        line = json.dumps({"kind": kind, "pid": os.getpid(), "at": time.time(), **fields}) + "\n"
        # Windows appends in two steps, a seek and a write.
        alone = _lock(f"{self.path}.appending") if sys.platform == "win32" else contextlib.nullcontext()
        with alone, open(self.path, "ab", buffering=0) as file:
            file.write(line.encode())

    def locked(self):
        """Make a look and an append one step, across threads and processes."""
        return _lock(f"{self.path}.lock")


@contextlib.contextmanager
def _lock(path):
    """With the standard library alone, which is all that the bank loads."""
    with open(path, "ab") as file:
        if sys.platform == "win32":
            eventually(lambda: _take_on_windows(file), interval=0.002)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _take_on_windows(file):
    import msvcrt

    with contextlib.suppress(PermissionError):
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        return True
    return False
