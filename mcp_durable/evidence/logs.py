"""The worker's log: JSON lines in the home, with warnings copied to the stderr of the clients that they concern."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.plain import printable
from mcp_durable.core.units import iso
from mcp_durable.platform import files, locks

Stderr = Callable[[bytes], None]

LOG_SIZE = 4 * 2**20
"""A log past this size becomes `worker.log.1`, replacing the one before."""

current_call: ContextVar[Call | None] = ContextVar("current_call", default=None)
current_stderr: ContextVar[Stderr | None] = ContextVar("current_stderr", default=None)
"""That of the workspace whose task is running."""

_CONCERN_EVERYONE = ("mcp_durable.journal", "mcp_durable.evidence", "mcp_durable.engine.run.scheduler")


def _append(path: Path, data: bytes) -> None:
    """Opened for each line, because every worker writes and rotates the same file."""
    descriptor = files.open_private(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, data)
        if (ours := os.fstat(descriptor)).st_size > LOG_SIZE:
            locks.take(descriptor)
            if os.path.samestat(ours, path.stat()):  # or another worker has just done it
                os.replace(path, f"{path}.1")  # on Windows a viewer may be in the way: then with a later line
    finally:
        os.close(descriptor)


def _say(stderr: Stderr, line: bytes) -> None:
    with suppress(OSError, ValueError):
        stderr(line)


class Everyone:
    """The stderr of each of a worker's clients. What the worker warned of as it started is told to all who come."""

    def __init__(self) -> None:
        self._present: list[Stderr] = []
        self._at_start: list[bytes] = []
        self._has_started = False

    @contextmanager
    def including(self, stderr: Stderr) -> Iterator[None]:
        current_stderr.set(stderr)
        self._has_started = True
        for line in self._at_start:
            _say(stderr, line)
        self._present.append(stderr)
        try:
            yield
        finally:
            self._present.remove(stderr)

    def tell(self, line: bytes) -> None:
        if not self._has_started:
            self._at_start.append(line)
        for stderr in list(self._present):
            _say(stderr, line)


class _Handler(logging.Handler):
    def __init__(self, path: Path, everyone: Everyone) -> None:
        super().__init__()
        self._path = path
        self._everyone = everyone

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = str(record.msg)
        call = current_call.get()
        call_id = getattr(record, "call_id", None) or (call and call.id)
        trace_id = call.trace.trace_id if call and call.id == call_id else None
        entry = {
            "at": iso(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": message,
            "call_id": call_id,
            "trace_id": getattr(record, "trace_id", trace_id),
            "exception": logging.Formatter().formatException(record.exc_info) if record.exc_info else None,
        }
        line = jsontext.dumps({name: value for name, value in entry.items() if value is not None})
        with suppress(OSError):
            _append(self._path, printable(line).encode() + b"\n")
        if record.levelno >= logging.WARNING:
            self._copy(record.name, f"mcp-durable: {printable(message)}\n".encode())

    def _copy(self, logger: str, line: bytes) -> None:
        if logger.startswith(_CONCERN_EVERYONE):
            self._everyone.tell(line)
        elif stderr := current_stderr.get():
            _say(stderr, line)


def configure(home: Path) -> Everyone:
    """Libraries are heard only from warnings up: their chatter has URLs in it, and those may hold secrets."""
    everyone = Everyone()
    logging.basicConfig(handlers=[_Handler(home / "logs" / "worker.log", everyone)], level=logging.WARNING, force=True)
    logging.getLogger("mcp_durable").setLevel(logging.INFO)
    return everyone
