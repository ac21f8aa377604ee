"""Firing a workspace's schedules when their times come, with each tool as its server then lists it.

Whether that time fires is for `steps.schedules` to say. Sending is left to `Runner`, as for any call that waited.
"""

import logging
import subprocess
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import anyio
from msgspec.structs import replace

from mcp_durable.core import schedules
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.origins import Origin
from mcp_durable.core.schedules import Fit, Schedule
from mcp_durable.core.workers import WorkspaceRecord
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.spawn import spawn_worker
from mcp_durable.engine.steps import schedules as steps
from mcp_durable.engine.steps.schedules import Firing
from mcp_durable.engine.workspace import Route
from mcp_durable.journal import Journal, JournalError, Tx, WorkerRow

logger = logging.getLogger(__name__)

_WAIT_FOR_SERVER = 20.0
"""After this the firing is accepted all the same, and waits for its server as a held call."""


def firer_among(ours: Mapping[str, WorkspaceRecord], rows: Iterable[WorkerRow], schedule: Schedule) -> str | None:
    """The id of the one that fits best, unless some other workspace fits better still."""
    fit, row_id = max((schedules.fit(workspace, schedule), row_id) for row_id, workspace in ours.items())
    others = (row.record for row in rows if row.alive and row.id not in ours)
    return row_id if fit > Fit.NONE and fit >= schedules.best_fit(others, schedule) else None


def needs_to_stay(tx: Tx, presence: Presence) -> bool:
    """For a workspace with no client."""
    active = tx.schedules.active(presence.workspace.record.upstreams)
    workers = {row.id: row.record for row in tx.workers.all() if row.alive} if active else {}
    own = presence.workspace.record
    if presence.worker_id in workers:  # its row may not show an edit yet
        workers[presence.worker_id] = replace(workers[presence.worker_id], workspace=own)
    kept = (each for each in active if schedules.keeper(workers, each) == presence.worker_id)
    return any(steps.as_it_stands(tx, each).due_at is not None for each in kept)


class Firings:
    def __init__(self, journal: Journal, presence: Presence, draft: Callable[[Schedule, Route], Firing]) -> None:
        self._journal = journal
        self._presence = presence
        self._workspace = presence.workspace
        self._draft = draft
        self._under_way: set[str] = set()

    def start(self, schedule: Schedule) -> None:
        if schedule.name not in self._under_way:
            self._under_way.add(schedule.name)
            self._workspace.tasks.start(self._fire, schedule)

    async def _fire(self, schedule: Schedule) -> None:
        try:
            if await self._has_started_its_own(schedule):
                return
            route = await self._look_up(schedule.call)
            if self._presence.stopping or route.entry is None:
                return
            firing = self._draft(schedule, route)
            step = partial(steps.fire, known=schedule, firing=firing, settings=self._workspace.settings)
            await self._journal.write(step, locking=firing.draft.call, sync=True)
        except JournalError as error:
            logger.warning("%s", error.message)
        finally:
            self._under_way.discard(schedule.name)

    async def _has_started_its_own(self, schedule: Schedule) -> bool:
        """An editor gives a wrapped server another environment than the schedule's has, which makes it another."""
        pattern, home = schedule.call, self._presence.home
        if not pattern.checkpoint.wrapping or schedules.fit(self._workspace.record, schedule) is not Fit.NAME:
            return False
        try:
            await spawn_worker(Origin.of(pattern), self._journal, home, self._workspace.catalog.environ)
        except (DurableError, OSError, subprocess.SubprocessError) as error:
            logger.info("Schedule %s cannot have its own server: %s", schedule.name, error)
            return False
        rows = await self._journal.read(lambda tx: tx.workers.all())
        return not firer_among({self._presence.worker_id: self._workspace.record}, rows, schedule)

    async def _look_up(self, pattern: Call) -> Route:
        with anyio.move_on_after(_WAIT_FOR_SERVER):
            return await self._workspace.look_up(pattern)
        return self._workspace.route(pattern)
