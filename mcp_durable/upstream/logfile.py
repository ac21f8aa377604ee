"""What a stdio upstream prints besides its messages, kept where a user can find it.

It knows the log's file and its rotation. No secret of the server's entry reaches the file, and a file that cannot be
written never costs the connection.
"""

import logging
import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform import files
from mcp_durable.wire.lines import LineReader
from mcp_durable.wire.messages import Limits

logger = logging.getLogger(__name__)

LOG_SIZE = 2**20
"""A log past this size becomes `<server>.log.1`, replacing the one before."""
_LONGEST_LINE = 64 * 1024


def log_path(home: Path, server: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", server).lstrip(".")[:80]
    if not files.is_allowed_name(f"{name}.log"):
        name = f"_{name}"
    if name != server or not name:
        name += "-" + jsontext.digest(server)[:8]
    return home / "logs" / f"{name}.log"


class ServerLog:
    """Takes whole lines only, so that a secret is blanked even when it arrives in two reads."""

    def __init__(self, home: Path, entry: ServerEntry, copy: Callable[[bytes], None]) -> None:
        self.path = log_path(home, entry.name)
        self._copy = copy
        lines = (line.strip() for secret in entry.blanked for line in secret.splitlines())
        escaped = (jsontext.dumps(secret)[1:-1] for secret in entry.blanked)
        self._secrets = {*entry.blanked, *escaped, *(line for line in lines if len(line) >= 8)}
        self._batch: list[bytes] = []
        self._last: deque[str] = deque(maxlen=5)
        self._reader = LineReader(Limits(_LONGEST_LINE), self._batch.append, self._left_out, keep_blank=True)

    def stderr(self, data: bytes) -> None:
        """Empty `data` marks the end."""
        if data:
            self._reader.feed(data)
        else:
            self._reader.finish()
        self.flush()

    def stdout(self, line: bytes) -> None:
        """It is written at the next `flush`."""
        if len(line) > _LONGEST_LINE:
            line = b"[a line of %d bytes was left out]" % len(line)
        self._batch.append(b"[stdout] " + line)

    def last_output(self) -> str:
        return " | ".join(self._last)

    def _left_out(self, size: int, head: bytes, tail: bytes) -> None:
        self._batch.append(b"[a line of %d bytes was left out]" % size)

    def flush(self) -> None:
        if not self._batch:
            return
        text = redacted(b"\n".join(self._batch).decode("utf-8", "replace"), self._secrets)
        self._batch.clear()
        self._last.extend(printable(line.strip()[:300]) for line in text.split("\n")[-10:] if line.strip())
        data = text.encode() + b"\n"
        try:
            self._append(data)
        except OSError as error:
            logger.debug("Cannot write %s: %s", self.path, error)
        with suppress(OSError):
            self._copy(data)

    def _append(self, data: bytes) -> None:
        # Opened for each batch, because every worker with this server writes and rotates the same file.
        descriptor = files.open_private(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            if os.fstat(descriptor).st_size < LOG_SIZE or not self._rotate():
                os.write(descriptor, data)
                return
        finally:
            os.close(descriptor)
        self._append(data)

    def _rotate(self) -> bool:
        """On Windows a viewer that has the log open is in the way. The log then grows until that closes it."""
        try:
            os.replace(self.path, f"{self.path}.1")
        except PermissionError:
            return False
        return True
