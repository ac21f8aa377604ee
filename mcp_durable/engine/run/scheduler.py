"""A worker's rounds: hear of other processes' commits, show life, recover the dead, and start what is due.

A timer is a row with a due time, so none is lost with a worker. What a due call then does is left to `Runner`.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import DurableError
from mcp_durable.core.units import MINUTE
from mcp_durable.engine import ids
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.waiters import ROUND, ActiveCalls
from mcp_durable.engine.steps import prune, recover
from mcp_durable.journal import Commit, Journal, JournalError, Tx, WorkerRow

logger = logging.getLogger(__name__)

_MOST_DUE = 256
_PRUNE_EVERY = 10 * MINUTE


@dataclass(frozen=True)
class Member:
    """One workspace's parts, as far as the rounds need them."""

    presence: Presence
    active_calls: ActiveCalls
    runner: Runner


@dataclass
class _Findings:
    """What a round found for one member."""

    now: float
    own: WorkerRow | None
    newer: list[Call]
    due: list[Call]
    envelopes: dict[str, Envelope]


class Scheduler:
    def __init__(self, journal: Journal, home: Path) -> None:
        self.stop_asked = asyncio.Event()
        self.trouble: str | None = None
        """The code of the journal fault that spoilt the latest round."""
        self._journal = journal
        self._home = home
        self._members: dict[str, Member] = {}
        self.round_wanted = self._wake = asyncio.Event()
        journal.subscribe(self._committed)

    def add(self, member: Member) -> None:
        self._members[member.presence.worker_id] = member
        self._wake.set()

    def remove(self, member: Member) -> None:
        """Before it signs off. From then on no round gives it work, or writes its row again."""
        del self._members[member.presence.worker_id]

    def _committed(self, commit: Commit) -> None:
        for member in self._members.values():
            member.active_calls.committed(commit)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen)
            tasks.start_soon(self._prune)
            warned_of = None
            while True:
                self._wake.clear()
                pause = ROUND
                try:
                    pause = await self._round()
                    warned_of = self.trouble = None
                except JournalError as error:
                    if error.message != warned_of:
                        logger.warning("%s", error.message)
                    warned_of, self.trouble = error.message, error.code
                except Exception:
                    logger.exception("A round of the scheduler failed unexpectedly")
                with anyio.move_on_after(pause):
                    await self._wake.wait()

    async def _listen(self) -> None:
        with self._journal.news.listen(self._wake.set):
            await anyio.sleep_forever()

    async def _prune(self) -> None:
        await anyio.sleep(20)
        while True:
            try:
                has_turn = await self._journal.write(partial(prune.take_turn, every=_PRUNE_EVERY))
                if has_turn and (oldest := next(iter(self._members.values()), None)):
                    await prune.prune(self._journal, oldest.presence.workspace.settings, self._home)
            except DurableError as error:
                logger.info("Pruning waits for its next turn: %s", error.message)
            except Exception:
                logger.exception("Pruning failed unexpectedly")
            await anyio.sleep(_PRUNE_EVERY)

    async def _round(self) -> float:
        """Returns how long to wait for the next one."""
        members = list(self._members.values())
        looks = [_look_for(member) for member in members]

        def look(tx: Tx) -> tuple[list[_Findings], bool]:
            rows = {each.id: each for each in tx.workers.all()}
            return [each(tx, rows) for each in looks], recover.is_untidy(tx)

        findings, untidy = await self._journal.read(look)
        pauses = [await self._attend(member, seen) for member, seen in zip(members, findings, strict=True)]
        if untidy:
            await self._journal.write(recover.tidy_now)
            reach(CrashPoint.AFTER_RECOVERY)
        for member in members:
            await member.presence.workspace.directory.recheck_pins()
        return min(pauses, default=ROUND)

    async def _attend(self, member: Member, seen: _Findings) -> float:
        workspace = member.presence.workspace
        member.active_calls.publish(seen.newer)
        if seen.own and seen.own.stop:
            self.stop_asked.set()
        workspace.roots = {each.id: each for each in seen.envelopes.values() if each.parent_id is None}
        for isolation in workspace.directory.isolations() & seen.envelopes.keys():
            if envelopes.death([seen.envelopes[isolation]], seen.now):
                workspace.directory.release(isolation)
        await workspace.refresh()  # after the look, so an edit made before an approval is seen before its release
        if member.presence.worker_id not in self._members:  # it has left meanwhile
            return ROUND
        pause = _start_due(member, seen)
        await member.presence.show_life(seen.own)
        return pause


def _look_for(member: Member) -> Callable[[Tx, dict[str, WorkerRow]], _Findings]:
    worker_id, workspace = member.presence.worker_id, member.presence.workspace
    member.active_calls.versions_since_look.clear()
    versions = {call_id: active.call.version for call_id, active in member.active_calls.by_id.items()}
    watched = {ids.root_id(principal) for principal in workspace.directory.pool.principals()}
    watched.update(workspace.directory.isolations())
    record, most = workspace.record, _MOST_DUE + member.runner.busy

    def look(tx: Tx, rows: dict[str, WorkerRow]) -> _Findings:
        return _Findings(
            now=tx.now,
            own=rows.get(worker_id),
            newer=tx.calls.newer_than(versions),
            due=tx.calls.due(worker_id, [record], tx.now + 2 * ROUND, most),
            envelopes={each.id: each for each in map(tx.envelopes.get, watched) if each},
        )

    return look


def _start_due(member: Member, seen: _Findings) -> float:
    """Returns how soon the next call is due, if that is within a round."""
    pause, workspace = ROUND, member.presence.workspace
    for call in seen.due:
        if member.active_calls.versions_since_look.get(call.id, 0) > call.version:
            continue  # the step that was due may have been taken, and the next must wait its delay
        if (wait := (call.due_at or 0) - seen.now) > 0:
            pause = min(pause, wait + 0.001)
        elif workspace.record.serves(call) or call.owner:  # its owner must, even if its server has left the catalog
            member.runner.start(workspace, member.active_calls.hold(call))
    return pause
