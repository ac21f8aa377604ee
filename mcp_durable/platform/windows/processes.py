"""Windows' side of `processes`, on which no server is ever known to have stopped.

An empty job shows that its processes are gone, and not that their work is. Programs here pass work on by named pipes
and by COM, to Docker, to a database or to Outlook, and Windows does not tell another process that they do.
"""

from collections.abc import Sequence
from pathlib import Path


class ServerRecords:
    def __init__(self, home: Path, worker_id: str) -> None:
        """Nothing is kept."""


class ServerRecord:
    can_prove_stop = False

    def __init__(self, records: ServerRecords, server: str) -> None:
        self.environment: dict[str, str] = {}
        self.descriptors: list[int] = []

    def activate(self, command: Sequence[str], group: int, pipes: Sequence[int]) -> None:
        pass

    def has_stopped(self) -> bool:
        return False

    def remove(self) -> None:
        pass


def servers_stopped(home: Path, worker_id: str, server: str | None = None) -> bool:
    return False


def forget_servers(home: Path, worker_id: str) -> None:
    pass
