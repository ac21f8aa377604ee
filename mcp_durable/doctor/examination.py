"""All the checks, in the order that they are shown."""

import asyncio
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from mcp_durable.catalog.install import inventory
from mcp_durable.catalog.loading import load_settings
from mcp_durable.catalog.settings import Settings
from mcp_durable.core.errors import DurableError
from mcp_durable.doctor import installs, servers, system
from mcp_durable.doctor.checks import Check
from mcp_durable.doctor.journal import check_home, check_journal
from mcp_durable.doctor.notices import check_notices
from mcp_durable.doctor.schedules import check_schedules
from mcp_durable.journal import Journal

_AREAS = ("catalog", "server", "rule", "journal", "system")


async def examine(
    configs: Sequence[Path], home: Path, workspace: Path, *, patience: float, report: Callable[[int, int], None]
) -> list[Check]:
    try:
        known = inventory.take(configs, home=home, folder=workspace, environ=os.environ)
        checks, settings = list(servers.check_catalog(known)), known.own.catalog.settings
        checks += [check for file in known.files for check in installs.check_file(file, workspace)]
    except DurableError as error:
        known, settings = None, Settings()
        with suppress(DurableError):
            settings = load_settings(configs, home=home, workspace=workspace)
        advice = "No write is sent until it is mended. The checks below use the settings that can still be told."
        checks = [Check("catalog", "file", "failed", error.message, advice)]
    done, total = itertools.count(), 2 + (len(known.servers) if known else 0)

    def advance() -> None:
        report(next(done), total)

    advance()
    async with AsyncExitStack() as stack:
        try:
            journal = await Journal.open(home, settings)
            stack.push_async_callback(journal.close)
            of_journal = await check_journal(journal)
            checks += await check_schedules(journal, settings, home)
            checks += await system.check_ties(journal)
        except DurableError as error:
            of_journal = [Check("journal", "open", "failed", error.message)]
        checks += [*of_journal, *check_home(home, embedded=settings.store is None)]
        advance()
        if known:
            if any(each.status == "failed" for each in of_journal):  # listings are stored, so they need some journal
                journal = await Journal.open(Path(stack.enter_context(tempfile.TemporaryDirectory())), Settings())
                stack.push_async_callback(journal.close)
            checks += await servers.check_servers(known, journal, home, patience=patience, on_each=advance)
    checks.append(system.check_sharing())
    checks += await check_notices(settings, home)
    checks += await asyncio.gather(system.check_detaching(), system.check_telemetry(settings))
    advance()
    return sorted(checks, key=lambda check: _AREAS.index(check.area))
