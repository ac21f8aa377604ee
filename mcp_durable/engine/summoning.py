"""Starting a worker for work that a command has made due, when no live one can do it."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.catalog.model import Catalog
from mcp_durable.core import gate
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import ConfigError, DurableError
from mcp_durable.engine.runtime import can_serve
from mcp_durable.journal import Journal, Tx

_LIFE_SIGN_WAIT = 2.0


async def stranded(journal: Journal, call_ids: Collection[str]) -> list[Call]:
    """Those that need a worker, and have none that could take them."""
    pings: dict[str, int] = {}

    def look(tx: Tx) -> list[Call]:
        needy = [call for call in map(tx.calls.get, call_ids) if call and gate.needs_worker(call, tx.now)]
        workers = [each.record for each in tx.workers.all() if each.alive and each.pongs >= pings.get(each.id, 0)]
        return [call for call in needy if not any(can_serve(worker, call) for worker in workers)]

    if journal.leases:  # a lease outlasts its worker, so only one that answers counts
        pings |= await journal.write(lambda tx: {each.id: tx.workers.ping(each.id) for each in tx.workers.all()})
    give_up = time.monotonic() + (_LIFE_SIGN_WAIT if pings else 0)
    while (found := await journal.read(look)) and time.monotonic() < give_up:
        await asyncio.sleep(0.02)
    return found


def catalog_of(call: Call, home: Path) -> Catalog:
    """The catalog that the call was made under, as it is now."""
    if call.checkpoint["trust"] == "command_line":
        raise ConfigError(f"{call.server} is a wrapped server, which has no catalog")
    files = [Path(path) for path in call.checkpoint["catalog"]]
    catalog = load_catalog(files, home=home, workspace=Path(call.checkpoint["cwd"]))
    entry = catalog.servers.get(call.server)
    if entry is None or entry.identity != call.upstream:
        # A whole file that is not in use, such as an untrusted one, is listed under its own name.
        about = [each for each in catalog.skipped if each.name == call.server or os.sep in each.name]
        why = "; ".join(each.reason.rstrip(".") for each in about) or "it is not in its catalog"
        raise ConfigError(f"{call.server} cannot be started from here: {why}")
    return catalog


def catalog_if_any(call: Call, home: Path) -> Catalog | None:
    try:
        return catalog_of(call, home)
    except ConfigError:
        return None


async def summon(calls: Iterable[Call], home: Path) -> list[str]:
    """Returns a sentence for each call that must wait for its next worker instead."""
    started, waiting = set(), []
    env = {
        name: value for name, value in os.environ.items() if name not in ("MCP_DURABLE_CONFIG", "MCP_DURABLE_ENVELOPE")
    }
    for call in calls:
        cwd, files = call.checkpoint["cwd"], tuple(call.checkpoint["catalog"])
        if (cwd, files) in started:
            continue
        # -P keeps the workspace's own files off the import path.
        command = [sys.executable, "-P", "-m", "mcp_durable", "serve", "--background", f"--home={home}"]
        command += [f"--config={path}" for path in files]
        nothing = subprocess.DEVNULL
        try:
            catalog_of(call, home)
            await asyncio.to_thread(
                subprocess.run, command, cwd=cwd, env=env, stdin=nothing, stdout=nothing, stderr=nothing, check=True
            )
            started.add((cwd, files))
        except (DurableError, OSError, subprocess.SubprocessError) as error:
            waiting.append(f"Call {call.id} waits for its next worker: {str(error).rstrip('.')}.")
    return waiting
