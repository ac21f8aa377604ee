"""What lies around the proxy: whether a worker can outlive its editor, and the telemetry backend."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from mcp_durable.catalog.settings import Settings
from mcp_durable.doctor.checks import Check
from mcp_durable.evidence.service import check_endpoint
from mcp_durable.evidence.variables import Variables
from mcp_durable.journal import Journal
from mcp_durable.launcher import finding
from mcp_durable.platform import detaching

_PATIENCE = 20.0
_LAUNCHER = """
import os, sys, time
from mcp_durable.platform import detaching
theirs, ours = os.pipe()
detaching.start_python(["-S", "-c", sys.argv[1]], os.environ, theirs)
time.sleep(60)
"""
_WORKER = f"""
import os
os.write(2, b"detached\\n")
os.read({detaching.GIVEN}, 1)
os.write(2, b"outlived\\n")
"""


async def _outlives_its_launcher() -> bool:
    """Start a stand-in for a worker, and kill its launcher as an editor would."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-c",
        _LAUNCHER,
        _WORKER,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=PIPE,
        **detaching.apart(),
    )
    assert process.stderr
    try:
        await process.stderr.readuntil(b"detached\n")
    finally:
        if process.returncode is None:
            detaching.kill_as_an_editor_does(process.pid)
    return (await process.communicate())[1].strip() == b"outlived"


async def check_detaching() -> Check:
    cost = "Calls in flight become unknown when the editor kills the proxy. `serve --http` does not depend on it."
    if why := finding.obstacle_to_detaching():
        return Check("system", "detaching", "warning", f"Workers run in place, because {why}.", cost)
    if why := detaching.tie():
        return Check("system", "detaching", "warning", f"A worker that starts here ends with its job: {why}.", cost)
    with suppress(OSError, EOFError):  # a timeout too
        if await asyncio.wait_for(_outlives_its_launcher(), _PATIENCE):
            return Check("system", "detaching", "ok", "a worker outlived the kill of its launcher")
    return Check("system", "detaching", "failed", "A worker did not outlive the kill of its launcher.", cost)


async def check_ties(journal: Journal) -> list[Check]:
    """Of the live workers, since an editor may bind its servers in a way that this terminal does not."""
    rows = await journal.read(lambda tx: tx.workers.all())
    here = {row.worker: row.record for row in rows if row.alive and row.record.host == socket.gethostname()}
    cost = (
        "When its client ends that job, the writes still in flight become unknown, and its timers wait for the next "
        "worker. It is not shared. `serve --http` does not depend on the client."
    )
    return [
        Check("system", "job", "warning", f"Worker {name} is in a job object that its client lets nothing leave.", cost)
        for name, record in here.items()
        if record.mode != "http" and detaching.is_tied(record.pid)
    ]


def check_sharing() -> Check:
    if finding.obstacle_to_detaching():
        return Check("system", "sharing", "skipped", "workers run in place")
    if why := finding.obstacle_to_sharing():
        cost = "That takes about 35 MB for each server in each window. `install --merge` makes it one for each window."
        return Check("system", "sharing", "warning", f"Each launcher gets a worker of its own, because {why}.", cost)
    return Check("system", "sharing", "ok", "all windows share one worker, which starts and exits by itself")


async def check_telemetry(settings: Settings) -> Check:
    variables = Variables(os.environ)
    found = await check_endpoint(settings, variables)
    unused = " ".join(variables.notes)
    if found is None and unused:  # the variables may be some other program's, and the file is not
        return Check("system", "telemetry", "failed" if settings.telemetry.endpoint else "warning", unused)
    if found is None:
        return Check("system", "telemetry", "skipped", "no endpoint is set, so nothing is exported")
    takes, detail = found
    if takes:
        return Check("system", "telemetry", "warning" if unused else "ok", detail, unused or None)
    advice = f"Start the backend, or correct durable.telemetry. Spans wait in the journal meanwhile. {unused}"
    return Check("system", "telemetry", "failed", detail, advice.strip())
