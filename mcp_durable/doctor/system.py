"""What lies around the proxy: whether a worker can outlive its editor, and the telemetry backend."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from mcp_durable import launcher
from mcp_durable.catalog.settings import Settings
from mcp_durable.doctor.checks import Check
from mcp_durable.evidence.service import check_endpoint
from mcp_durable.evidence.variables import Variables

_PATIENCE = 20.0
_STAND_IN = """
from mcp_durable import launcher
if tether := launcher.detach():
    print("detached", flush=True)
    tether.recv(1)
    print("outlived", flush=True)
"""


async def _outlives_its_launcher() -> bool:
    """Start a stand-in for a worker, and kill its launcher's process group as an editor would."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", _STAND_IN, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True
    )
    assert process.stdout
    try:
        await process.stdout.readline()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return (await process.communicate())[0].strip() == b"outlived"


async def check_detaching() -> Check:
    cost = "Calls in flight become unknown when the editor kills the proxy. `serve --http` does not depend on it."
    if why := launcher.obstacle():
        return Check("system", "detaching", "warning", f"Workers run in place, because {why}.", cost)
    with suppress(OSError):  # a timeout too
        if await asyncio.wait_for(_outlives_its_launcher(), _PATIENCE):
            return Check("system", "detaching", "ok", "a worker outlived the kill of its launcher's process group")
    return Check("system", "detaching", "failed", "A worker did not outlive the kill of its launcher.", cost)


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
