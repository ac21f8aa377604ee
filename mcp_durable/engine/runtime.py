"""What the parts of a worker's engine share."""

import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from mcp_durable import __version__
from mcp_durable.catalog.model import Catalog, ServerEntry
from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.directory import Directory
from mcp_durable.engine.live import Board
from mcp_durable.journal import Journal, Tx
from mcp_durable.upstream.pool import Pool


def can_serve(worker: JsonObject, call: Call) -> bool:
    """Whether the worker with this record may continue a call. A command may mean another thing in another folder."""
    anywhere = worker["mode"] == "http" or call.checkpoint["transport"] != "stdio"
    return call.upstream in worker["upstreams"] and (anywhere or worker["cwd"] == call.checkpoint["cwd"])


@dataclass(eq=False)
class Runtime:
    id: str
    mode: str
    """`stdio`, `http`, or `background` for a worker that was started with no client."""
    home: Path
    journal: Journal
    pool: Pool
    directory: Directory
    board: Board
    draining: bool = False
    stopping: bool = False
    """It was told to stop: it finishes what is in flight, and takes on nothing that waits."""
    enrolled: bool = False
    """Its row is known to be there, and no lease can lapse."""
    roots: dict[str, Envelope] = field(default_factory=dict)
    """Its callers' root envelopes as last read, so that their limits hold while the journal cannot be read."""
    connections: set[str] = field(default_factory=set)
    started_at: float = field(default_factory=time.time)

    @property
    def catalog(self) -> Catalog:
        return self.directory.catalog

    @property
    def settings(self) -> Settings:
        return self.directory.catalog.settings

    def entry_for(self, call: Call) -> ServerEntry | None:
        entry = self.catalog.servers.get(call.server)
        return entry if entry and entry.identity == call.upstream else None

    def record(self) -> JsonObject:
        return {
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "version": __version__,
            "mode": self.mode,
            "started_at": self.started_at,
            "cwd": str(self.catalog.workspace),
            "catalog": [str(path) for path in self.catalog.named_files],
            "upstreams": [] if self.stopping else [entry.identity for entry in self.catalog.servers.values()],
            "draining": self.draining,
            "connections": sorted(self.connections),
            "home": str(self.home),
            "servers": [{"name": each.entry.name, "up": each.up, "problem": each.problem} for each in self.pool.all()],
        }

    def enrol(self, tx: Tx) -> None:
        """Before anything is tied to this worker, so that recovery finds it. A lapsed lease takes its row."""
        if not (self.enrolled or tx.workers.exists(self.id)):
            tx.workers.announce(self.id, self.record())
