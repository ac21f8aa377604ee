"""One round: a look at the journal, and what follows from it. `scheduler` says when there is one, and for whom.

Every round starts what is due, recovers the dead and ends what time has ended. It brings up to date only the
workspaces that it was wanted for. What a due call then does is left to `Runner`.
"""

import asyncio
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.schedules import Schedule
from mcp_durable.engine import ids
from mcp_durable.engine.run import firings
from mcp_durable.engine.run.firings import Firings
from mcp_durable.engine.run.mailbox import Mailbox
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.steps import recover
from mcp_durable.journal import Journal, LetterRow, TreePing, Tx, WorkerRow

RETRY = 0.5
"""The time between rounds while something is overdue, or the journal has a fault."""
_MOST_DUE = 256
_PATIENCE = 0.1
"""How long a round waits for one principal's write. The others' work must not wait behind a frozen one."""


@dataclass(frozen=True, eq=False)
class Member:
    """One workspace's parts, as far as the rounds need them."""

    presence: Presence
    active_calls: ActiveCalls
    runner: Runner
    mailbox: Mailbox
    firings: Firings


@dataclass
class _Findings:
    now: float
    rows: dict[str, WorkerRow]
    newer: dict[Member, list[Call]]
    letters: dict[Member, list[LetterRow]]
    envelopes: dict[str, Envelope]
    due: list[Call]
    to_fire: list[tuple[Schedule, str]]
    """Each with the row of the member that is to fire it."""
    pings: list[TreePing]
    untidy: recover.Untidiness | None
    pause: float


class Round:
    def __init__(
        self, journal: Journal, members: Mapping[str, Member], wanted_for: Collection[Member], stop_asked: asyncio.Event
    ) -> None:
        """`members` is kept current. One that leaves it gets no more work, and its row is not written again."""
        self.changed_meanwhile: dict[str, int] = {}
        """The versions of the calls that this worker has changed since the round began."""
        self._stop_asked = stop_asked
        self._journal = journal
        self._members = members
        self._versions = {member: member.active_calls.versions() for member in wanted_for}
        self._watched = {member: _watched_envelopes(member) for member in wanted_for}
        self._taking_work = {row: each.presence.workspace.record for row, each in _taking_work(members).items()}
        self._most_due = _MOST_DUE + sum(member.runner.busy for member in members.values())

    async def run(self) -> float:
        """Returns how long after its beginning time alone calls for the next one."""
        seen = await self._journal.read(self._look)
        for member in self._still_here(self._versions):
            self._bring_up_to_date(member, seen)
        if seen.untidy:  # an envelope may have expired, which need not wait for the write that says so
            for member in self._members.values():
                member.active_calls.looked.wake()
        await self._start_due(seen)
        await self._show_life(seen)
        if seen.untidy:
            await recover.tidy_up(self._journal, seen.untidy, _PATIENCE if self._journal.leases else None)
        for member in self._still_here(self._versions):
            await member.presence.workspace.directory.recheck_pins()
        return seen.pause

    def _still_here(self, members: Iterable[Member]) -> list[Member]:
        return [each for each in members if each.presence.worker_id in self._members]

    # The look, on a thread

    def _look(self, tx: Tx) -> _Findings:
        rows, pings = tx.workers.all(), tx.workers.open_pings()
        owners, workspaces = list(self._taking_work), list(self._taking_work.values())
        due = tx.calls.due(owners, workspaces, tx.now, self._most_due)
        moments = [tx.calls.next_due(owners, workspaces, tx.now), tx.calls.next_lapse(), tx.envelopes.next_expiry()]
        if tx.leases:
            moments += [row.lease_until for row in rows]
        to_fire, next_firing = self._schedules_to_fire(tx, rows)
        moments.append(next_firing)
        if due or to_fire:
            moments.append(tx.now)
        pauses = (moment - tx.now for moment in moments if moment is not None)
        watched = set().union(*self._watched.values())
        return _Findings(
            now=tx.now,
            rows={row.id: row for row in rows},
            newer={member: tx.calls.newer_than(versions) for member, versions in self._versions.items()},
            letters={member: member.mailbox.look(tx) for member in self._versions},
            envelopes={each.id: each for each in map(tx.envelopes.get, watched) if each},
            due=due,
            to_fire=to_fire,
            pings=pings,
            untidy=recover.untidiness(tx, rows),
            pause=min((pause if pause > 0 else RETRY for pause in pauses), default=math.inf),
        )

    def _schedules_to_fire(self, tx: Tx, rows: list[WorkerRow]) -> tuple[list[tuple[Schedule, str]], float | None]:
        """Also when there may next be one."""
        due, next_at = tx.schedules.due({each for record in self._taking_work.values() for each in record.upstreams})
        firers = [(schedule, firings.firer_among(self._taking_work, rows, schedule)) for schedule in due]
        return [(schedule, row) for schedule, row in firers if row], next_at

    # What follows

    def _bring_up_to_date(self, member: Member, seen: _Findings) -> None:
        workspace, own = member.presence.workspace, seen.rows.get(member.presence.worker_id)
        member.active_calls.publish(seen.newer[member])
        member.mailbox.deliver(seen.letters[member], seen.now)
        if own and own.stop:
            self._stop_asked.set()
        watched = [seen.envelopes[each] for each in self._watched[member] if each in seen.envelopes]
        workspace.roots = {each.id: each for each in watched if each.parent_id is None}
        isolations = workspace.directory.isolations()
        for envelope in watched:
            if envelope.id in isolations and envelopes.death([envelope], seen.now):
                workspace.directory.release(envelope.id)
        member.active_calls.looked.wake()

    async def _start_due(self, seen: _Findings) -> None:
        for member in {self._taker_of(call) for call in seen.due}:
            if member:  # after the look, so that an edit made before an approval is seen before its release
                await member.presence.workspace.refresh()
        for call in seen.due:
            if self.changed_meanwhile.get(call.id, 0) > call.version:
                continue  # the step that was due may have been taken, and the next must wait its delay
            if member := self._taker_of(call):
                member.runner.start(member.presence.workspace, member.active_calls.hold(call))
        for schedule, row in seen.to_fire:
            if member := _taking_work(self._members).get(row):
                member.firings.start(schedule)

    def _taker_of(self, call: Call) -> Member | None:
        """Its owner must deal with it, even if its server has left the catalog."""
        if call.owner:
            return self._members.get(call.owner)

        def fitness(member: Member) -> tuple[bool, bool]:
            return member.presence.workspace.record.reaches(call), not member.presence.draining

        able = [each for each in _taking_work(self._members).values() if each.presence.workspace.record.serves(call)]
        return max(able, key=fitness, default=None)

    async def _show_life(self, seen: _Findings) -> None:
        """The writes are queued together, so that they share a commit."""
        presences = [member.presence for member in self._still_here(self._versions)]
        for presence in presences:
            for ping in seen.pings:
                if ping.worker_id == presence.worker_id:
                    presence.answer(ping)
        await asyncio.gather(*[each.show_life(seen.rows.get(each.worker_id)) for each in presences])


def _taking_work(members: Mapping[str, Member]) -> dict[str, Member]:
    return {row: member for row, member in members.items() if not member.presence.stopping}


def _watched_envelopes(member: Member) -> set[str]:
    directory = member.presence.workspace.directory
    return {ids.root_id(principal) for principal in directory.pool.principals()} | directory.isolations()
