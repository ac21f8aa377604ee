"""Whether the schedules will fire."""

import os
from pathlib import Path

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.plain import counted
from mcp_durable.core.schedules import NO_WORKER
from mcp_durable.doctor.checks import Check
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.schedules import Schedules
from mcp_durable.journal import Journal


async def check_schedules(journal: Journal, settings: Settings, home: Path) -> list[Check]:
    """Nothing, where none is active."""
    schedules = Schedules(Operations(journal, settings, home, os.environ, Actor.local_operator()))
    active = [each for each in await schedules.records() if each["state"] == "active"]
    if unfired := [each["name"] for each in active if not each["has_worker"]]:
        return [Check("system", "schedules", "warning", f"{', '.join(unfired)}: {NO_WORKER}")]
    detail = f"a worker is there for {counted(len(active), 'schedule')}"
    return [Check("system", "schedules", "ok", detail)] if active else []
