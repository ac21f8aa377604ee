"""What a person or a delegate does with schedules: add, list, pause and remove them, and start workers for them.

The commands and the console both come here. A delegate has those of its own envelope's subtree, and an operator all.
"""

import subprocess
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from mcp_durable.core import schedules
from mcp_durable.core.errors import DurableError, NotFound, Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.origins import Origin
from mcp_durable.core.schedule_records import schedule_record
from mcp_durable.core.schedules import Fit, Schedule, Standing
from mcp_durable.core.timing import Timing
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.engine import schedule_calls
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import Caller, current_chain, living_chain, local_caller, local_caller_with_kin
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.options import key_from
from mcp_durable.engine.run.spawn import find_workers, left_without_worker, spawn_worker
from mcp_durable.engine.steps import recover
from mcp_durable.engine.steps import schedules as steps
from mcp_durable.journal import Tx
from mcp_durable.tools.directory import Viewpoint

if TYPE_CHECKING:
    from mcp_durable.catalog.install.inventory import Inventory

T = TypeVar("T")

_NO_DETACH = "MCP_DURABLE_NO_DETACH"
_MOST_TIMERS = 1000


class Schedules:
    def __init__(self, operations: Operations) -> None:
        self._journal, self._home, self._actor = operations.journal, operations.home, operations.actor
        self._queries = operations.queries
        # A worker that ran in place would never let the command that starts it end.
        self._environ = {name: value for name, value in operations.environ.items() if name != _NO_DETACH}

    def _visible(self, tx: Tx) -> list[Schedule]:
        if self._actor.only_approves:
            self._actor.require_operator("see schedules")
        if self._actor.envelope:
            living_chain(tx, self._actor.envelope)
        own = (each for each in tx.schedules.all() if each.call.within(self._actor.subtrees))
        return [steps.as_it_stands(tx, each) for each in own]

    def _named(self, tx: Tx, name: str) -> Schedule:
        visible = {each.name: each for each in self._visible(tx)}
        if name in visible:
            return visible[name]
        meant = get_close_matches(name[:80], visible, 1)
        advice = f"Did you mean {meant[0]}?" if meant else "`mcp-durable schedule list` lists them."
        raise NotFound(f"There is no schedule {name[:80]!r}. {advice}")

    async def _act(self, name: str, work: Callable[[Tx, Schedule], T]) -> T:
        known = await self._queries.look(partial(self._named, name=name))
        return await self._journal.write(lambda tx: work(tx, self._named(tx, name)), locking=known.call, sync=True)

    async def records(self) -> list[JsonObject]:
        """By name."""
        return await self._queries.look(lambda tx: _records(tx, self._visible(tx)))

    async def add(
        self, name: str, timing: Timing, inventory: "Inventory", tool: str, arguments: JsonObject, catch_up: float
    ) -> JsonObject:
        """It starts the tool's server to ask for the tool, and then a worker if none is there."""
        from mcp_durable.tools import finder

        def add(tx: Tx) -> Schedule:
            caller = Caller(tuple(self._actor.chain)) if self._actor.chain else local_caller_with_kin(tx, folder)
            chain = current_chain(tx, caller)
            pattern = schedule_calls.pattern(name, found, restored, chain[-1], tx.key)
            return steps.add(tx, name, pattern, restored, timing, catch_up, chain)

        if not self._actor.chain and self._actor != Actor.local_operator():
            raise Refusal("An operator's token makes no calls, so it cannot schedule one.", code="forbidden")
        await self._journal.read(partial(steps.require_room, name=schedules.checked_name(name), arguments=arguments))
        at = Viewpoint(local_caller(inventory.own.catalog.workspace).principal, "", schedule_calls.CLIENT)
        found = await finder.find_tool(inventory, tool, self._journal, self._home, at)
        folder, restored = found.server.startup.catalog.workspace, found.tool.sanitized.restore(arguments)
        if path := found.tool.key_from:
            key_from(path, restored)
        return await self._with_worker(await self._journal.write(add, sync=True), Fit.CREDENTIALS)

    async def remove(self, name: str) -> JsonObject:
        """The record gains `cancelled`: the id of a firing that had not been sent, if there was one."""

        def remove(tx: Tx, schedule: Schedule) -> JsonObject:
            cancelled = steps.remove(tx, schedule, self._actor.name)
            (record,) = _records(tx, [schedules.stopped(schedule, Standing.ENDED, "it was removed")])
            return record | {"cancelled": cancelled and cancelled.id}

        return await self._act(name, remove)

    async def pause(self, name: str) -> JsonObject:
        self._actor.require_operator("pause a schedule")
        return await self._act(name, lambda tx, found: _records(tx, [steps.pause(tx, found, self._actor.name)])[0])

    async def resume(self, name: str) -> JsonObject:
        self._actor.require_operator("resume a schedule")
        return await self._with_worker(await self._act(name, steps.resume), Fit.NAME)

    # Workers

    async def start_workers(self) -> dict[str, str]:
        """For each active schedule and each timer that has none. Returns why, for each that is still without."""
        await recover.tidy(self._journal)
        problems = await self._start_workers(None, Fit.NAME)
        waiting = await find_workers(self._journal, self._home, self._environ, await self.timers_without_worker())
        return problems | {why: why for why in waiting}

    async def timers_without_worker(self) -> list[str]:
        """The ids of calls that wait for a set time. Like a schedule, each needs a worker at that time."""

        def look(tx: Tx) -> list[str]:
            staying = [each.workspace for each in _live_workers(tx) if each.workspace and not each.retired]
            timers = tx.calls.timers_apart_from(staying, _MOST_TIMERS)
            return [call.id for call in timers if call.within(self._actor.subtrees)]

        return await self._journal.read(look)

    async def without_worker(self) -> list[str]:
        """The names of the active ones that nobody is there to fire. By a look alone, which wakes no worker."""
        found = await self._journal.read(lambda tx: self._unserved(tx, _live_workers(tx), None, Fit.NAME))
        return [each.name for each in found]

    def _unserved(self, tx: Tx, workers: list[WorkerRecord], name: str | None, least: Fit) -> list[Schedule]:
        active = (each for each in self._visible(tx) if each.standing is Standing.ACTIVE and name in (None, each.name))
        return [each for each in active if schedules.best_fit(workers, each) < least]

    async def _with_worker(self, schedule: Schedule, least: Fit) -> JsonObject:
        problems = await self._start_workers(schedule.name, least)
        (record,) = await self._journal.read(lambda tx: _records(tx, [tx.schedules.get(schedule.name) or schedule]))
        return record | ({"notes": list(problems.values())} if problems else {})

    async def _start_workers(self, name: str | None, least: Fit) -> dict[str, str]:
        started, problems = set(), {}
        for schedule in await left_without_worker(self._journal, partial(self._unserved, name=name, least=least)):
            origin = Origin.of(schedule.call)
            try:
                if origin.workspace not in started:
                    await self._spawn(origin)
                    started.add(origin.workspace)
            except (DurableError, OSError, subprocess.SubprocessError) as error:
                problems[schedule.name] = f"No worker was started for {schedule.name}: {str(error).rstrip('.')}."
        return problems

    async def _spawn(self, origin: Origin) -> None:
        """If its server's entry has changed, a worker for the new one holds the next firing, and so asks a person."""
        try:
            await spawn_worker(origin, self._journal, self._home, self._environ)
        except DurableError as error:
            try:
                await spawn_worker(
                    replace(origin, target=None, credential=None), self._journal, self._home, self._environ
                )
            except DurableError:
                raise error from None


def _live_workers(tx: Tx) -> list[WorkerRecord]:
    return [row.record for row in tx.workers.all() if row.alive]


def _records(tx: Tx, found: list[Schedule]) -> list[JsonObject]:
    workers = _live_workers(tx)
    return [
        schedule_record(each, steps.last_firing(tx, each), has_worker=schedules.best_fit(workers, each) > Fit.NONE)
        for each in found
    ]
