"""What a worker says of itself in the journal, and which waiting calls that lets it take.

A worker has a row for each of its workspaces, and each owns its calls under an id of its own, `<worker id>.<number>`.
Any process can read the rows, and so knows without asking whether a call has a worker that could continue it.
"""

from typing import Literal

from mcp_durable.core.calls import Call, Stored
from mcp_durable.core.holds import APPROVAL_LIFE

Mode = Literal["stdio", "http", "background"]
"""`background` is a worker that was started with no client."""


def owner_id(worker_id: str, number: int) -> str:
    return f"{worker_id}.{number}"


def worker_of(owner: str) -> str:
    return owner.partition(".")[0]


class ServerHealth(Stored, frozen=True):
    name: str
    up: bool
    problem: str | None
    identity: str = ""
    remote: bool = False
    """Only a request would show that it has died since."""


class WorkspaceRecord(Stored, frozen=True):
    cwd: str
    catalog: list[str]
    upstreams: list[str]
    """The identities of its catalog's entries."""
    destinations: list[str]
    any_folder: bool = False
    """It also takes its entries' calls that were made in another folder, as replicas do."""
    awaiting_restart: list[str] = []
    """The settings whose edits it has not taken up."""

    def reaches(self, call: Call) -> bool:
        """It has the very server and credentials that the call was accepted for."""
        return call.destination in self.destinations

    def serves(self, call: Call) -> bool:
        """It may continue the call. A command may mean another thing in another folder."""
        in_its_folder = self.any_folder or call.folder in (None, self.cwd)
        return (call.upstream in self.upstreams and in_its_folder) or self.reaches(call)


class WorkerRecord(Stored, frozen=True):
    pid: int
    host: str
    version: str
    mode: Mode
    started_at: float
    draining: bool
    connections: list[str]
    servers: list[ServerHealth]
    workspace: WorkspaceRecord | None = None
    home: str | None = None
    """Where it keeps what shows whether its servers have stopped."""
    retired: bool = False
    """It takes on no more work that waits."""
    listens_since: float | None = None
    """For HTTP."""

    def reaches(self, call: Call) -> bool:
        return not self.retired and self.workspace is not None and self.workspace.reaches(call)

    def serves(self, call: Call) -> bool:
        return not self.retired and self.workspace is not None and self.workspace.serves(call)


def may_reclaim(worker: WorkerRecord, call: Call, now: float) -> bool:
    """For a call that is held because a worker had another server of its name: whether this one can let it go on.

    It must have the very server that the call was accepted for, and come no later than an approval would last.
    """
    if not (call.changed and call.changed.entry and worker.reaches(call)):
        return False
    waiting_since = call.approval.at if call.approval else call.held_at or now
    return call.job is not None or now < max(waiting_since, call.not_before or 0) + APPROVAL_LIFE
