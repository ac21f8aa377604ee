"""Starting a worker for work that a command has made due, when no live one can do it.

The new worker loads the call's own catalog, in the call's own folder. If what it finds there is not the server that
the call was accepted for, `authorize` holds the call.
"""

import os
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import anyio

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.catalog.model import Catalog
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import ConfigError, DurableError
from mcp_durable.core.holds import needs_worker
from mcp_durable.journal import Journal, JournalError, Tx

LIFE_SIGN_WAIT = 2.0
"""How long a worker that was pinged has to answer."""

_NOT_INHERITED = ("MCP_DURABLE_CONFIG", "MCP_DURABLE_ENVELOPE")


async def find_workers(
    journal: Journal, home: Path, environ: Mapping[str, str], call_ids: Collection[str]
) -> list[str]:
    """Returns a sentence for each call that must wait for its next worker instead."""
    stranded: list[Call] = []
    if call_ids:
        with suppress(JournalError):  # the action stands, and must not be reported as failed
            stranded = await _stranded(journal, call_ids)
    started, waiting = set(), []
    for call in stranded:
        place = (call.checkpoint.cwd, *call.checkpoint.catalog)
        try:
            if place not in started:
                await spawn_worker(call, home, environ)
                started.add(place)
        except (DurableError, OSError, subprocess.SubprocessError) as error:
            waiting.append(f"Call {call.id} waits for its next worker: {str(error).rstrip('.')}.")
    return waiting


async def _stranded(journal: Journal, call_ids: Collection[str]) -> list[Call]:
    """Those that need a worker, and have none that could take them."""
    pings: dict[str, int] = {}

    def look(tx: Tx) -> list[Call]:
        needy = [call for call in map(tx.calls.get, call_ids) if call and needs_worker(call, tx.now)]
        workers = [each.record for each in tx.workers.all() if each.alive and each.pongs >= pings.get(each.id, 0)]
        return [call for call in needy if not any(worker.serves(call) for worker in workers)]

    if journal.leases:  # a lease outlasts its worker, so only one that answers counts
        pings |= await journal.write(
            lambda tx: {each.id: tx.workers.ping(each.id) for each in tx.workers.all()}, locking="workers"
        )
    give_up = time.monotonic() + (LIFE_SIGN_WAIT if pings else 0)
    while (found := await journal.read(look)) and time.monotonic() < give_up:
        await anyio.sleep(0.02)
    return found


async def spawn_worker(call: Call, home: Path, environ: Mapping[str, str]) -> None:
    """Returns once the call's workspace is in the journal. The shared worker takes it, if there is one."""
    catalog_of(call, home, environ)
    # -P keeps the workspace's own files off the import path.
    command = [sys.executable, "-P", "-m", "mcp_durable", "serve", "--background", f"--home={home}"]
    command += [f"--config={path}" for path in call.checkpoint.catalog]
    env = {name: value for name, value in environ.items() if name not in _NOT_INHERITED}
    nothing = subprocess.DEVNULL
    await anyio.run_process(command, cwd=call.checkpoint.cwd, env=env, stdin=nothing, stdout=nothing, stderr=nothing)


def catalog_of(call: Call, home: Path, environ: Mapping[str, str]) -> Catalog:
    """The catalog that the call was made under, as it is now. Raises `ConfigError`."""
    if call.checkpoint.trust == "command_line":
        raise ConfigError(f"{call.server} is a wrapped server, which has no catalog")
    files = [Path(path) for path in call.checkpoint.catalog]
    catalog = load_catalog(files, home=home, workspace=Path(call.checkpoint.cwd), environ=environ)
    entry = catalog.servers.get(call.server)
    if entry is None or call.upstream not in (entry.identity, entry.resolved_identity):
        # A whole file that is not in use, such as an untrusted one, is listed under its own name.
        about = [each for each in catalog.skipped if each.name == call.server or os.sep in each.name]
        why = "; ".join(each.reason.rstrip(".") for each in about) or "it is not in its catalog"
        raise ConfigError(f"{call.server} cannot be started from here: {why}")
    return catalog
