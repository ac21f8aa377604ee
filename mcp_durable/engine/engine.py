"""A worker's engine, as the gateway sees it: submit a call, wait beside it, and say how each request ended."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mcp_durable.catalog.model import Catalog
from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import needs_approval
from mcp_durable.core.states import Kind
from mcp_durable.core.twins import Action
from mcp_durable.engine import admission, intake, outcomes, recovery, settling
from mcp_durable.engine.admission import Admission, Doubt, Draft
from mcp_durable.engine.attempt import attempt
from mcp_durable.engine.callers import Caller, living_chain
from mcp_durable.engine.checkpoint import Permission
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.desk import Actor, Desk
from mcp_durable.engine.directory import Directory
from mcp_durable.engine.housekeeping import Housekeeping
from mcp_durable.engine.live import Board, Departure, Live, Ticket
from mcp_durable.engine.runners import Runners
from mcp_durable.engine.runtime import Runtime
from mcp_durable.engine.shelf import Tool
from mcp_durable.evidence.service import Evidence
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.upstream.pool import Pool

logger = logging.getLogger(__name__)

_LIFE_SIGN_WAIT = 2.0


def _response(ticket: Ticket, how: JsonObject) -> Callable[[Tx], None]:
    call_id, span_id = ticket.call_id, ticket.span["span_id"]
    known = ticket.live.call if ticket.live else None

    def note(tx: Tx) -> None:
        call = tx.calls.get(call_id, known) if call_id else None
        if call and span_id in call.requests:
            tx.record(call, event(Kind.RESPONDED, tx.now, span_id=span_id, **how))
        elif call and how.get("delivered") and not call.delivered:  # a hand-off or a lapsed lease unseated the request
            tx.record(call, event(Kind.RESPONDED, tx.now, delivered=True))

    return note


class Engine:
    def __init__(
        self, worker_id: str, mode: str, home: Path, catalog: Catalog, journal: Journal, pool: Pool, evidence: Evidence
    ) -> None:
        self.runtime = Runtime(
            worker_id, mode, home, journal, pool, Directory(catalog, journal, pool), Board(worker_id)
        )
        self.journal = journal
        self.directory = self.runtime.directory
        self.evidence = evidence
        self.stop_asked = asyncio.Event()
        self._runners = Runners(self.runtime)
        self.housekeeping = Housekeeping(self.runtime, self._runners, self.stop_asked.set)
        journal.on_commit = self._committed
        journal.enter(worker_id)

    def _committed(self, calls: Iterable[Call]) -> None:
        self.runtime.board.publish(calls)
        self.housekeeping.noticed(calls)
        self.evidence.nudge()

    def desk(self, actor: Actor) -> Desk:
        return Desk(self.journal, self.runtime.settings, self.runtime.home, actor)

    # Requests

    async def submit(
        self, tool: Tool, params: JsonObject, wishes: intake.Wishes, ticket: Ticket, relayed: JsonObject
    ) -> Admission:
        """Admit a call, or seat the request beside the earlier call that it repeats.

        Raises `BadToken`, and `JournalError` when nothing was sent because nothing could be recorded.
        """
        runtime = self.runtime
        draft = intake.draft(runtime, tool, params, wishes, ticket)
        made: list[Permission] = []
        silent: Collection[str] | None = None

        def admit(tx: Tx) -> Admission | Doubt:
            runtime.enrol(tx)
            decided = admission.admit(tx, draft, ticket, runtime.id, runtime.settings, silent)
            if isinstance(decided, Admission):
                if decided.permission:
                    made.append(decided.permission)
                elif decided.action is Action.BLOCK and ticket.call_id:
                    decided.call = settling.try_again(tx, decided.call, runtime.settings.twin_window)
            return decided

        start = partial(self._start, tool, draft, ticket, relayed)
        reach(CrashPoint.BEFORE_CHECKPOINT)
        while True:
            try:
                decided = await self.journal.write(admit, sync=not draft.call.is_read, then=start)
            except JournalError as error:
                if ticket.call_id:
                    undo = partial(
                        outcomes.abandon, call_id=draft.call.id, permissions=made, why=error.message, retry=False
                    )
                    self.journal.write(undo, owed=True)
                    self.responded(ticket, error_type=error.code)
                raise
            if isinstance(decided, Admission):
                return decided
            silent = await self._silent_among(decided.pings)

    def _start(self, tool: Tool, draft: Draft, ticket: Ticket, relayed: JsonObject, decided: Admission | Doubt) -> None:
        """Straight from the commit, so that the upstream is at work while the request settles down to wait."""
        if isinstance(decided, Doubt) or ticket.call_id is None:
            return
        call = decided.call
        live = self._attach(ticket, call)
        if decided.action is Action.RUN:
            reach(CrashPoint.AFTER_CHECKPOINT)
            live.relayed_meta, live.request = relayed, draft.request if draft.rule.record == "digests" else None
            if decided.permission:
                target = tool.shelf.upstream, tool.definition
                self._runners.start(live, partial(attempt, self.runtime, live, call, decided.permission, *target))
            elif call.due_at and call.due_at <= call.updated_at:
                self._runners.start(live)

    async def _silent_among(self, pings: dict[str, int]) -> set[str]:
        def unanswered(tx: Tx) -> set[str]:
            return {each.id for each in tx.workers.all() if each.alive and each.pongs < pings.get(each.id, 0)}

        give_up = time.monotonic() + _LIFE_SIGN_WAIT
        while (silent := await self.journal.read(unanswered)) and time.monotonic() < give_up:
            await asyncio.sleep(0.01)
        return silent

    def _attach(self, ticket: Ticket, call: Call) -> Live:
        live = ticket.live = self.runtime.board.hold(call)
        live.tickets.append(ticket)
        return live

    def detach(self, ticket: Ticket) -> None:
        if live := ticket.live:
            ticket.live = None
            live.tickets.remove(ticket)
            self.runtime.board.release(live)

    async def join(self, ticket: Ticket, find: Callable[[Tx], Call], how: str) -> Live:
        """Seat a request beside the call that `find` returns, which may also change it."""

        def join(tx: Tx) -> Call:
            self.runtime.enrol(tx)
            living_chain(tx, ticket.caller.envelope)
            call = find(tx)
            call = tx.record(call, admission.seat(tx, call, ticket, self.runtime.id, how, origin=how == "continue"))
            return admission.depart(tx, ticket, 0) or call if ticket.gone else call

        try:
            return self._attach(ticket, await self.journal.write(join))
        except JournalError as error:
            self.responded(ticket, error_type=error.code)
            raise

    def leave(self, ticket: Ticket, departure: Departure) -> None:
        """The request ends unanswered. This is queued at once, and so comes before any retry's admission."""
        reach(CrashPoint.BEFORE_DEPARTURE)
        ticket.gone = departure
        waited = time.monotonic() - ticket.arrived
        self.journal.write(lambda tx: admission.depart(tx, ticket, waited), sync=departure.cancel, owed=True)
        if ticket.live:
            ticket.live.poke()

    async def hand_off(self, ticket: Ticket) -> None:
        """Commit the promise that a call goes on, before it is made. A slow journal does not hold it up for long."""
        await asyncio.wait([self.journal.write(_response(ticket, {"handed_off": True}), owed=True)], timeout=1)

    def responded(self, ticket: Ticket, **how: Any) -> None:
        """The request was answered: `delivered`, `error_type`, `error_code`."""
        reach(CrashPoint.AFTER_RESPONSE)
        if ticket.call_id:
            self.journal.write(_response(ticket, how), owed=True, patient=True)

    def set_delivered(self, call_id: str, delivered: bool) -> None:
        """For an answer that a task's poll carried, or that a cancel crossed on the wire."""

        def note(tx: Tx) -> None:
            if (call := tx.calls.get(call_id)) and not call.open and call.delivered != delivered:
                tx.record(
                    call,
                    event(Kind.RESPONDED, tx.now, delivered=True) if delivered else event(Kind.UNDELIVERED, tx.now),
                )

        self.journal.write(note, owed=True)

    async def answer_of(self, call: Call, live: Live | None) -> JsonObject | None:
        """The upstream's answer, if there is one and it is still to be had."""
        if not call.answered:
            return None
        if live and live.answer and live.answer.digest == call.answer_digest:
            return live.answer.message
        stored = await self.journal.read(lambda tx: tx.calls.read_payload(call.id, "answer"))
        return stored or self.runtime.board.unstored.get(call.id)

    async def may_go_unrecorded(self, tool: Tool, arguments: JsonObject, wishes: intake.Wishes, caller: Caller) -> bool:
        """Without the journal, only a plain read that needs no approval and no budget goes ahead."""
        rule = tool.rule
        if tool.effect_class != "read" or caller.delegated or wishes.background or wishes.not_before or wishes.task:
            return False
        if rule.job or rule.delegate or needs_approval(rule, arguments):
            return False
        root = self.runtime.roots.get(caller.envelope.id)
        with suppress(JournalError):
            root = await self.journal.read(lambda tx: tx.envelopes.get(caller.envelope.id))
        return root is None or not (envelopes.paused([root]) or root.budget or (root.retry_at or 0) > time.time())

    # The worker's life

    def connection_opened(self, connection_id: str) -> None:
        self.runtime.connections.add(connection_id)
        self.housekeeping.nudge()

    def connection_ended(self, connection_id: str, client: str, reason: str) -> None:
        runtime = self.runtime
        runtime.connections.discard(connection_id)
        record = runtime.record()

        def note(tx: Tx) -> None:
            tx.append(
                connection_id, event(recovery.CONNECTION_ENDED, tx.now, worker=runtime.id, client=client, reason=reason)
            )
            tx.workers.announce(runtime.id, record)

        self.journal.write(note)

    def reload(self, catalog: Catalog) -> None:
        self.directory.reload(catalog)
        self.journal.write(partial(self.housekeeping.disown_unserved, upstreams=self.runtime.record()["upstreams"]))

    async def drain(self) -> None:
        """With no client left: return once nothing is in flight, and no waiting work needs this worker."""
        runtime = self.runtime
        runtime.draining = True
        self._wake_all()
        next_stop = 0.0
        while True:
            if not self._runners.tasks:
                try:
                    if await self.journal.write(partial(self.housekeeping.retire, record=runtime.record())):
                        runtime.stopping = True
                        return await self.finish_in_flight()
                except JournalError:
                    if not self.journal.owes:
                        return None
            if time.monotonic() > next_stop:
                await self._stop_idle_upstreams()
                next_stop = time.monotonic() + 30
            await self._runners.finished.wait(0.5)

    async def _stop_idle_upstreams(self) -> None:
        """A server may keep a job or a task in its memory, so one with a call open is not idle."""
        with suppress(JournalError), ExitStack() as holds:
            tied = await self.journal.read(lambda tx: tx.calls.tied_to(self.runtime.id))
            needed = {call.upstream for call in tied if call.job or call.id in self.runtime.board.lives}
            for upstream in self.runtime.pool.all():
                if upstream.entry.identity in needed:
                    holds.enter_context(upstream.hold())
            await self.runtime.pool.stop_idle()

    def _wake_all(self) -> None:
        for live in list(self.runtime.board.lives.values()):
            live.poke()

    async def finish_in_flight(self) -> None:
        """Take on nothing more, and return when the steps under way are over."""
        self.runtime.draining = self.runtime.stopping = True
        self._wake_all()
        while self._runners.tasks:
            await self._runners.finished.wait()

    async def close(self) -> None:
        """End whatever is still in flight, with its upstream, and record that."""
        self.runtime.stopping = True
        self.directory.close()
        closing = asyncio.create_task(self.runtime.pool.close())
        if self._runners.tasks:
            await closing
            await asyncio.wait([closing, *self._runners.tasks], timeout=1)
            for task in self._runners.tasks:
                task.cancel()
        await asyncio.gather(closing, self.evidence.stop(1.0))

        def sign_off(tx: Tx) -> None:
            for worker in tx.workers.all():
                if worker.id == self.runtime.id:
                    recovery.untie(tx, worker, locked=True)

        try:
            await self.journal.write(sign_off)
        except JournalError as error:
            logger.warning("%s The next worker will recover this one's calls.", error.message)
