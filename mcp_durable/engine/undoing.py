"""An operator's undo: choosing the calls, planning, and seeing the plan through.

What can be undone, and how, is left to `steps.compensate`. Each undo is a call, which a worker sends.
"""

import time
from collections.abc import Callable
from functools import partial

import anyio

from mcp_durable.core import runs
from mcp_durable.core.calls import RUN_PREFIX, Call
from mcp_durable.core.captures import NoUndo
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine import ids
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.run.spawn import find_workers
from mcp_durable.engine.steps import captures, compensate, decide
from mcp_durable.engine.steps.compensate import CurrentSettings, PlanItem
from mcp_durable.journal import Tx
from mcp_durable.tools.places import Place


class Undoing:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._journal, self._home, self._environ = operations.journal, operations.home, operations.environ
        self._actor, self._queries = operations.actor, operations.queries

    async def compensate(
        self,
        subject: str | None,
        *,
        since: float | None = None,
        dry_run: bool = False,
        patience: float = 0,
        left_over: bool = False,
    ) -> JsonObject:
        """Undo a call, an envelope's calls or everyone's, latest first. `since` is how many seconds to go back.

        Returns the plan, which `carry_out` takes, or the report after `patience`.
        """
        self._actor.require_operator("compensate")
        if left_over and not (subject or "").startswith(RUN_PREFIX):
            raise DurableError("left-over is for a run. Nothing was undone.", code="usage")
        is_one_call = subject is not None and not ids.is_envelope(subject)
        if is_one_call and since is not None:
            raise DurableError("since is for a run or an envelope, not one call. Nothing was undone.", code="usage")
        calls = await self._queries.look(
            partial(self._to_compensate, subject=subject, since=since, left_over=left_over)
        )
        current = self._settings_of(calls)

        def require_undoable(items: list[PlanItem]) -> list[PlanItem]:
            if is_one_call and items[0].status != "to_undo":
                raise items[0].refusal()
            return items

        def plan(tx: Tx) -> list[PlanItem]:
            return require_undoable(self._assess(tx, calls, current))

        if not dry_run:
            return {"id": subject, **await self._undo(calls, plan, current, patience)}
        items = await self._journal.read(plan)
        if any(item.change for item in items):
            from mcp_durable.engine.run import forecast

            await forecast.check(items, self._journal, self._home, self._environ)
        records = [item.record() for item in require_undoable(items)]
        return {"id": subject, "dry_run": True, "digest": compensate.plan_digest(items), "calls": records}

    async def carry_out(self, plan: JsonObject, *, patience: float = 0) -> JsonObject:
        """Send what a plan from `compensate` showed, and nothing else. Returns the report."""
        self._actor.require_operator("compensate")
        shown = {row["id"]: row for row in plan["calls"] if row["status"] in ("to_undo", "under_way")}
        calls = await self._queries.look(lambda tx: [self._queries.call_in(tx, each) for each in shown])
        current = self._settings_of(calls)

        def same_plan(tx: Tx) -> list[PlanItem]:
            items = self._assess(tx, calls, current)
            items = [item for item in items if shown[item.call.id]["undo"] or item.status == "under_way"]
            if compensate.plan_digest(items) != plan["digest"]:
                why = "What there is to undo has changed. Nothing was sent; look at the plan again."
                raise Refusal(why, code="moved_on")
            return items

        report = await self._undo(calls, same_plan, current, patience)
        newer = {row["id"]: row for row in report["calls"]}
        return {**plan, **report, "calls": [newer.get(row["id"], row) for row in plan["calls"]]}

    async def captured(self, call_id: str) -> JsonObject:
        """What a write replaced, for a person who must put it back by hand."""

        def look(tx: Tx) -> JsonObject:
            call = self._queries.call_in(tx, call_id)
            try:
                return {"id": call.id, "before": captures.state_before(tx, call)}
            except NoUndo as why:
                raise Refusal(f"Nothing is kept of call {call.id}: {why.message}.", code="no_undo") from None

        self._actor.require_operator("read what a write replaced")
        return await self._queries.look(look)

    def _to_compensate(self, tx: Tx, subject: str | None, since: float | None, left_over: bool) -> list[Call]:
        moment = None if since is None else tx.now - since
        if subject is None:
            return compensate.candidates(tx, "/", moment)
        if not ids.is_envelope(subject):
            return [self._queries.call_in(tx, subject)]
        envelope = self._queries.envelope_in(tx, subject)
        calls = compensate.candidates(tx, envelope.path, moment)
        return [call for call in calls if not left_over or runs.is_left_over(call, envelope)]

    def _settings_of(self, calls: list[Call]) -> CurrentSettings:
        """For the rules as they are now. Those need no server, so they are read whether or not that could start."""

        def place_of(call: Call) -> Place:
            return Place(call.checkpoint.cwd, tuple(call.checkpoint.catalog), call.checkpoint.wrapping)

        found = {place: self._operations.settings_at(place) for place in set(map(place_of, calls))}
        return lambda call: found.get(place_of(call))

    def _assess(self, tx: Tx, calls: list[Call], current: CurrentSettings) -> list[PlanItem]:
        items = [compensate.assess(tx, self._queries.call_in(tx, call.id), current) for call in calls]
        for item in items:
            if needed := compensate.reserved_approvals(tx, item, current):
                decide.require_approver(tx, item.call, needed, self._actor.names)
        return items

    async def _undo(
        self, calls: list[Call], plan: Callable[[Tx], list[PlanItem]], current: CurrentSettings, patience: float
    ) -> JsonObject:
        """`plan` is made in the transaction that records the undos."""
        items: list[PlanItem] = []

        def begin(tx: Tx) -> JsonObject:
            items[:] = plan(tx)
            compensate.begin(tx, items, self._actor.name, self._operations.settings, current)
            return {"dry_run": False}

        if not calls:
            return {"dry_run": False, "calls": []}
        begun = [call.compensation for call in calls if call.compensation]
        await find_workers(self._journal, self._home, self._environ, begun)
        return await self._see_through(await self._operations.act(begin, calls[0].id), items, patience)

    async def _see_through(self, report: JsonObject, items: list[PlanItem], patience: float) -> JsonObject:
        """Wait while the undos take their turns. Each may be of another catalog, and so need another worker."""

        def look(tx: Tx) -> list[PlanItem]:
            return [compensate.follow(tx, each) if each.status in ("to_undo", "under_way") else each for each in items]

        give_up, turn = time.monotonic() + patience, None
        while True:
            items = await self._queries.look(look)
            undos = [each.call.compensation or "" for each in items if each.status == "under_way"]
            if undos and undos[0] != turn and "notes" not in report:
                turn = undos[0]
                steps = await self._journal.read(partial(compensate.steps_of, undo_id=turn))
                if notes := await find_workers(self._journal, self._home, self._environ, steps):
                    report["notes"] = notes
            if not undos or "notes" in report or time.monotonic() >= give_up:
                return {**report, "calls": [each.record() for each in items]}
            await anyio.sleep(0.05)
