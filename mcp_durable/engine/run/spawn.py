"""Starting a worker for work that a command has made due, when no live one can do it.

The new worker serves the call's own catalog or wrapped server, in the call's own folder. If what it finds there is not
the server that the call was accepted for, `authorize` holds the call.
"""

import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread

from mcp_durable.catalog.startups import Startup
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.holds import needs_worker
from mcp_durable.core.origins import Origin
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.journal import Journal, JournalError, Tx

T = TypeVar("T")

LIFE_SIGN_WAIT = 2.0
"""How long a worker that was pinged has to answer."""


async def find_workers(
    journal: Journal, home: Path, environ: Mapping[str, str], call_ids: Collection[str]
) -> list[str]:
    """Returns a sentence for each call that must wait for its next worker instead."""
    stranded: list[Call] = []
    if call_ids:
        with suppress(JournalError):  # the action stands, and must not be reported as failed
            stranded = await left_without_worker(journal, partial(_stranded, call_ids=call_ids))
    started, waiting = set(), []
    for call in stranded:
        origin = Origin.of(call)
        try:
            if origin.workspace not in started:
                await spawn_worker(origin, journal, home, environ)
                started.add(origin.workspace)
        except (DurableError, OSError, subprocess.SubprocessError) as error:
            waiting.append(f"Call {call.id} waits for its next worker: {str(error).rstrip('.')}.")
    return waiting


def _stranded(tx: Tx, workers: list[WorkerRecord], call_ids: Collection[str]) -> list[Call]:
    """Those that need a worker, and have none that could take them."""
    needy = [call for call in map(tx.calls.get, call_ids) if call and needs_worker(call, tx.now)]
    return [call for call in needy if not any(worker.serves(call) for worker in workers)]


async def left_without_worker(journal: Journal, find: Callable[[Tx, list[WorkerRecord]], list[T]]) -> list[T]:
    """What `find` gives, when it is told which workers are sure to be alive."""
    pings: dict[str, int] = {}

    def look(tx: Tx) -> list[T]:
        workers = [each.record for each in tx.workers.all() if each.alive and each.pongs >= pings.get(each.id, 0)]
        return find(tx, workers)

    if journal.leases:  # a lease outlasts its worker, so only one that answers counts
        pings |= await journal.write(
            lambda tx: {each.id: tx.workers.ping(each.id) for each in tx.workers.all()}, locking="workers"
        )
    give_up = time.monotonic() + (LIFE_SIGN_WAIT if pings else 0)
    while (found := await journal.read(look)) and time.monotonic() < give_up:
        await anyio.sleep(0.02)
    return found


async def spawn_worker(origin: Origin, journal: Journal, home: Path, environ: Mapping[str, str]) -> None:
    """Returns once the workspace is in the journal. The shared worker takes it, if there is one."""
    startup = await startup_of(origin, journal, home, environ)
    command, nothing = startup.command(home, "--background"), subprocess.DEVNULL
    await anyio.run_process(command, cwd=origin.cwd, env=startup.environ, stdin=nothing, stdout=nothing, stderr=nothing)


async def startup_of(origin: Origin, journal: Journal, home: Path, environ: Mapping[str, str]) -> Startup:
    """Raises `ConfigError`, which says why it cannot be started from here."""
    from mcp_durable.catalog.install import restarting

    return await anyio.to_thread.run_sync(restarting.startup_of, origin, home, environ, journal.key)
