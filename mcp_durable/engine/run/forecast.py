"""Telling, before a plan is agreed to, which of its undos would be refused because something has changed since.

It starts each server for itself, as `tools` does, so it needs no worker and records nothing. What it cannot find out
stays in the plan: a worker checks each undo again just before it sends it.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio

from mcp_durable.core import captures
from mcp_durable.core.calls import Call
from mcp_durable.core.captures import Forecast, Marks
from mcp_durable.core.errors import DurableError
from mcp_durable.core.origins import Origin
from mcp_durable.engine.run.follow_up import read_state
from mcp_durable.engine.run.spawn import startup_of
from mcp_durable.engine.steps.captures import reader_for, recipe_of
from mcp_durable.engine.steps.compensate import PlanItem
from mcp_durable.engine.workspace import Workspace
from mcp_durable.journal import Journal
from mcp_durable.platform.tasks import TaskPool, owned_tasks
from mcp_durable.tools.survey import surveying

_PATIENCE = 15.0
"""For one state, the start of its server included."""


async def check(items: list[PlanItem], journal: Journal, home: Path, environ: Mapping[str, str]) -> None:
    """Mark the items that are sure to be refused."""
    by_server: dict[object, list[PlanItem]] = {}
    for item in items:
        if item.change and _can_be_seen_from_here(item.call):
            by_server.setdefault(_place(item.call), []).append(item)
    found: dict[str, list[Marks]] = {}

    async def look(items: list[PlanItem]) -> None:
        with suppress(DurableError, TimeoutError):
            await _read_states(items, journal, home, environ, found)

    async with anyio.create_task_group() as looking:
        for each in by_server.values():
            looking.start_soon(look, each)
    forecast = Forecast()
    for item in items:
        if item.change is None:
            continue
        place, seen = item.call.checkpoint.entry, found.get(item.call.id)
        if seen is None:
            item.detail += ", unless it turns out to have changed since"
        elif not any(forecast.will_hold(place, step.expects or {}, now) for step in item.steps for now in seen):
            item.refuse(captures.AS_BEFORE if captures.marks(item.change.before) in seen else captures.CHANGED)
            continue
        forecast.undo(place, item.change)


def _can_be_seen_from_here(call: Call) -> bool:
    """A second process of a local server shows the same state only if that is on disk, as the packs' is."""
    return recipe_of(call) is not None or call.checkpoint.transport != "stdio"


def _place(call: Call) -> object:
    return call.upstream, call.checkpoint.entry, call.checkpoint.cwd


async def _read_states(
    items: list[PlanItem], journal: Journal, home: Path, environ: Mapping[str, str], found: dict[str, list[Marks]]
) -> None:
    """Those of one server."""
    catalog = (await startup_of(Origin.of(items[0].call), journal, home, environ)).catalog
    async with surveying(catalog, journal, home) as directory, owned_tasks() as tasks:
        workspace = Workspace(TaskPool(tasks, "A check"), directory, lambda: catalog, journal.key, any_folder=False)

        async def read(item: PlanItem, limit: int) -> Marks:
            reader, by_pack = reader_for(item.call, item.request, limit), recipe_of(item.call) is not None
            return captures.marks(
                await read_state(journal, workspace, item.call, item.request, reader, by_pack=by_pack)
            )

        widest = 0
        for item in items:
            assert item.change, "only what was captured is checked"
            limit = item.call.captured.limit if item.call.captured else 0
            with suppress(captures.NoUndo), anyio.fail_after(_PATIENCE):
                seen = [await read(item, limit)]
                # What a later write has left may be too large for this one's limit, and so go unrecognised.
                if seen != [item.change.after] and widest > limit:
                    seen.append(await read(item, widest))
                found[item.call.id], widest = seen, max(widest, limit)
