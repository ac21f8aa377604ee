"""When a worker looks at the journal, and for which of its workspaces. What it then does is in `rounds`.

It looks when another process rings, when one of its own commits or workspaces calls for it, and when the soonest due
time comes. With none of those it sleeps. A timer is a row with a due time, so none is lost with a worker.
"""

import asyncio
import logging
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import anyio

from mcp_durable.core.errors import DurableError
from mcp_durable.core.units import MINUTE
from mcp_durable.engine.run.alarm import Alarm
from mcp_durable.engine.run.presence import RENEW_EVERY
from mcp_durable.engine.run.rounds import RETRY, Member, Round
from mcp_durable.engine.run.waiters import Holders
from mcp_durable.engine.steps import prune
from mcp_durable.journal import Commit, Journal, JournalError

__all__ = ["Member", "Scheduler"]

logger = logging.getLogger(__name__)

_PRUNE_EVERY = 10 * MINUTE
_LONGEST_REST = 0.05


class Scheduler:
    def __init__(self, journal: Journal, home: Path) -> None:
        self.stop_asked = asyncio.Event()
        self.trouble: str | None = None
        """The code of the journal fault that spoilt the latest round."""
        self.holders: Holders = {}
        """For the `ActiveCalls` of all its members to share."""
        self._journal = journal
        self._home = home
        self._members: dict[str, Member] = {}
        self._wanted: set[str] = set()
        """The members that the next round is for."""
        self._onlookers: set[str] = set()
        """The members that hold a call whose changes nobody would ring them for."""
        self._following: ExitStack | None = None
        self._wake = asyncio.Event()
        self._alarm = Alarm(self._wake.set)
        self._round: Round | None = None
        self._rung_at = 0.0
        self._warned_of: str | None = None
        journal.subscribe(self._committed)
        journal.subscribe_to_faults(self._faulted)

    def add(self, member: Member) -> None:
        row = member.presence.worker_id
        self._members[row] = member
        member.presence.subscribe(partial(self._want, row))
        member.presence.workspace.watch_catalog()
        self._want(row)

    def remove(self, member: Member) -> None:
        """Before it signs off. From then on no round gives it work, or writes its row again."""
        del self._members[member.presence.worker_id]
        member.presence.workspace.stop_watching()
        member.active_calls.let_go()
        self._note_onlooker(member.presence.worker_id, looks_on=False)

    # What calls for a round

    def _want(self, *rows: str) -> None:
        self._wanted.update(rows)
        self._wake.set()

    def _rung(self) -> None:
        self._rung_at = time.monotonic()
        self._want(*self._members)

    def _faulted(self) -> None:
        """One member's row is written until the journal takes it, and that repays what is owed."""
        if self.trouble is None:  # or else that is under way
            self._want(*list(self._members)[:1])

    def _committed(self, commit: Commit) -> None:
        concern = commit.concern
        rows = set(concern.tied)
        for call in commit.calls:
            rows.update(self.holders.get(call.id, ()))
            if self._round:
                self._round.changed_meanwhile[call.id] = call.version
        # A look that came between a commit and this word of it did not know of the calls that are held from now on.
        overtaken = time.monotonic() - commit.seconds < self._rung_at
        for row in rows:
            if member := self._members.get(row):
                member.active_calls.publish(commit.calls)
                if overtaken or _needs_round(member, commit):
                    self._want(row)
        if concern.everyone:
            self._want(*self._members)
        elif asked := [row for row in concern.asked if row in self._members]:
            self._want(*asked)

    def _note_onlooker(self, row: str, *, looks_on: bool) -> None:
        """While there is one, every commit of another process calls for a round."""
        if looks_on:
            self._onlookers.add(row)
        else:
            self._onlookers.discard(row)
        if self._onlookers and not self._following:
            self._following = ExitStack()
            self._following.enter_context(self._journal.news.follow(lambda: self._want(*self._onlookers)))
            self._want(row)
        elif self._following and not self._onlookers:
            self._following.close()
            self._following = None

    # Running

    async def run(self) -> None:
        try:
            with self._journal.news.listen(self._rung):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._prune)
                    if self._journal.leases:
                        tasks.start_soon(self._renew_leases)
                    await self._make_rounds()
        finally:
            self._alarm.clear()
            for row, member in self._members.items():
                member.presence.workspace.stop_watching()
                self._note_onlooker(row, looks_on=False)

    async def _make_rounds(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            since, began = time.time(), time.monotonic()
            self._alarm.set(await self._try_round(), since)
            await anyio.sleep(min(time.monotonic() - began, _LONGEST_REST))  # so rounds take at most half the time

    async def _try_round(self) -> float:
        """Returns how long after its beginning the next one is due."""
        wanted = [self._members[row] for row in self._wanted if row in self._members]
        self._wanted.clear()
        began = time.monotonic()
        try:
            self._round = Round(self._journal, self._members, wanted, self.stop_asked)
            pause = await self._round.run()
        except JournalError as error:
            if error.message != self._warned_of:
                logger.warning("%s", error.message)
            self._warned_of, self.trouble = error.message, error.code
        except Exception:
            logger.exception("A round of the scheduler failed unexpectedly")
        else:
            self._warned_of = self.trouble = None
            self._after_round(wanted)
            return pause
        finally:
            self._round = None
        self._wanted.update(member.presence.worker_id for member in wanted)
        for member in self._members.values():
            member.active_calls.looked.wake()
        return time.monotonic() - began + RETRY

    def _after_round(self, wanted: list[Member]) -> None:
        for member in wanted:
            if (row := member.presence.worker_id) in self._members:
                self._note_onlooker(row, looks_on=member.active_calls.looks_on())
        if self._members and (self._journal.fault or self._journal.owes):
            self._faulted()

    async def _renew_leases(self) -> None:
        while True:
            await anyio.sleep(RENEW_EVERY)
            self._want(*self._members)

    async def _prune(self) -> None:
        await anyio.sleep(20)
        while True:
            try:
                is_our_turn = await self._journal.write(
                    partial(prune.take_turn, every=_PRUNE_EVERY), locking=prune.LOCK
                )
                if is_our_turn and (oldest := next(iter(self._members.values()), None)):
                    await prune.prune(self._journal, oldest.presence.workspace.settings, self._home)
            except DurableError as error:
                logger.info("Pruning waits for its next turn: %s", error.message)
            except Exception:
                logger.exception("Pruning failed unexpectedly")
            await anyio.sleep(_PRUNE_EVERY)


def _needs_round(member: Member, commit: Commit) -> bool:
    """For a commit that concerns it. No ordinary call does."""
    if member.presence.draining:  # it may now be free to go
        return True
    return any(call.due_at or member.active_calls.looks_on_at(call) for call in commit.calls)
