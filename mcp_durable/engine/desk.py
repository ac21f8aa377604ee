"""The one API for looking at calls and envelopes and acting on them: the CLI, the console and the control tools.

It needs only the journal. Each action returns the record as the action left it.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import gate
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import DurableError, NotFound, Refusal
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import envelope_record
from mcp_durable.core.states import VERDICTS, Kind
from mcp_durable.core.units import iso
from mcp_durable.engine import compensation, decisions, delegation, history, pins, recovery, retention, summoning
from mcp_durable.engine.callers import Caller, current_chain, living_chain
from mcp_durable.engine.changes import cancel_envelope
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.verdicts import give_verdict
from mcp_durable.journal import CallFilter, Journal, JournalError, Tx
from mcp_durable.platform.files import user_name

T = TypeVar("T")


@dataclass(frozen=True)
class Actor:
    name: str
    envelope: Envelope | None = None
    """An agent's own. It sees only that subtree, and may do less than an operator, who has none."""

    @classmethod
    def local_operator(cls) -> "Actor":
        return cls(user_name())

    @classmethod
    def agent(cls, caller: Caller) -> "Actor":
        return cls(caller.envelope.delegatee, caller.envelope)


class Desk:
    def __init__(self, journal: Journal, settings: Settings, home: Path, actor: Actor) -> None:
        self.journal = journal
        self.settings = settings
        self.home = home
        self.actor = actor
        self._within = actor.envelope.path if actor.envelope else "/"

    def call_in(self, tx: Tx, call_id: str) -> Call:
        call = tx.calls.get(call_id)
        if call is None or not call.within(self._within):
            raise NotFound(f"There is no call {call_id[:80]!r}.")
        return call

    def _envelope_in(self, tx: Tx, envelope_id: str) -> Envelope:
        envelope = tx.envelopes.get(envelope_id)
        if envelope is None or not envelope.path.startswith(self._within):
            raise NotFound(f"There is no envelope {envelope_id[:80]!r}.")
        return envelope

    def _operator_only(self, action: str) -> None:
        if self.actor.envelope:
            raise Refusal(f"Only an operator can {action}, and never with a delegate's token.", code="forbidden")

    async def _look(self, work: Callable[[Tx], T]) -> T:
        with suppress(JournalError):  # a journal that cannot be written can still be read
            await recovery.tidy(self.journal)
        return await self.journal.read(work)

    async def _find_workers(self, call_ids: list[str]) -> list[str]:
        """Returns a sentence for each call that must wait for its next worker."""
        if call_ids:
            with suppress(JournalError):  # the action stands, and must not be reported as failed
                return await summoning.summon(await summoning.stranded(self.journal, call_ids), self.home)
        return []

    async def _act(self, work: Callable[[Tx], JsonObject], subject: str = "") -> JsonObject:
        """Act on the journal as it truly stands, and see that a worker is there for whatever is then due."""

        def act(tx: Tx) -> tuple[JsonObject, list[str]]:
            if self.actor.envelope:
                living_chain(tx, self.actor.envelope)
            record = work(tx)
            # Repeating an action changes nothing, but its work may have lost its worker.
            calls = {*tx.changed, subject}
            return record, [call.id for call in map(tx.calls.get, calls) if call and gate.needs_worker(call, tx.now)]

        await recovery.tidy(self.journal)
        reach(CrashPoint.BEFORE_DECISION)
        record, due = await self.journal.write(act, sync=True)
        reach(CrashPoint.AFTER_DECISION)
        waiting = await self._find_workers(due)
        return {**record, "notes": waiting} if waiting else record

    async def _on_call(self, call_id: str, work: Callable[[Tx, Call], Call]) -> JsonObject:
        def act(tx: Tx) -> JsonObject:
            call = self.call_in(tx, call_id)
            if (lapsed := gate.lapse(call, tx.now)) and lapsed.kind is not Kind.REMINDED:  # its owner has yet to notice
                raise Refusal(f"Call {call.id} is no longer held: {lapsed.data['reason']}.", code="moved_on")
            return history.record_of(tx, work(tx, call))

        return await self._act(act, call_id)

    async def _on_envelope(self, envelope_id: str, work: Callable[[Tx, Envelope], Envelope]) -> JsonObject:
        return await self._act(lambda tx: envelope_record(work(tx, self._envelope_in(tx, envelope_id))))

    # Looking

    async def calls(self, wanted: CallFilter, limit: int) -> list[JsonObject]:
        """Newest first. A limit of 0 is all."""
        if self.actor.envelope and not (wanted.within or "").startswith(self._within):
            wanted = replace(wanted, within=self._within)
        return await self._look(
            lambda tx: [history.record_of(tx, each) for each in recovery.as_recovered(tx, tx.calls.find(wanted, limit))]
        )

    async def show(self, call_id: str) -> JsonObject:
        return await self._look(lambda tx: history.story(tx, recovery.as_recovered(tx, [self.call_in(tx, call_id)])[0]))

    async def replay(self, call_id: str) -> JsonObject:
        return await self._look(lambda tx: history.replay(tx, self.call_in(tx, call_id)))

    async def envelopes(self) -> list[JsonObject]:
        """Each after its parent."""
        return await self._look(lambda tx: [envelope_record(each) for each in tx.envelopes.subtree(self._within)])

    async def workers(self) -> list[JsonObject]:
        def look(tx: Tx) -> list[JsonObject]:
            shown = ("pid", "host", "version", "mode", "cwd", "catalog", "draining", "servers")
            return [
                {
                    "id": each.id,
                    **{name: each.record.get(name) for name in shown},
                    "started_at": iso(each.record["started_at"]),
                    "calls": sum(call.owner == each.id for call in tx.calls.tied_to(each.id)),
                }
                for each in tx.workers.all()
                if each.alive
            ]

        self._operator_only("list workers")
        return await self._look(look)

    # Acting on calls

    async def approve(self, call_id: str, reason: str | None = None) -> JsonObject:
        def approve(tx: Tx, call: Call) -> Call:
            if call.principal == self.actor.name:  # a local principal is never an operator's name
                raise Refusal(f"Call {call.id} is your own. Someone else must approve it.", code="forbidden")
            return decisions.approve(tx, call, self.actor.name, reason)

        self._operator_only("approve a call")
        return await self._on_call(call_id, approve)

    async def deny(self, call_id: str, reason: str | None = None) -> JsonObject:
        self._operator_only("deny a call")
        return await self._on_call(call_id, lambda tx, call: decisions.deny(tx, call, self.actor.name, reason))

    async def resolve(self, call_id: str, outcome: str, evidence: str) -> JsonObject:
        def resolve(tx: Tx, call: Call) -> Call:
            if self.actor.envelope and (call.rule.resolve == "operator" or call.compensates):
                command = f"mcp-durable resolve {call.id} {outcome} --evidence TEXT"
                raise Refusal(
                    f"Only an operator may settle call {call.id}. Ask the user to check, and run: {command}",
                    code="forbidden",
                )
            return give_verdict(tx, call, Kind(outcome), by=self.actor.name, evidence=evidence, settings=self.settings)

        if outcome not in VERDICTS or not evidence.strip():
            raise DurableError(
                "A verdict is applied, not_applied or run_again, with evidence: what you checked.", code="usage"
            )
        return await self._on_call(call_id, resolve)

    # Acting on a call or an envelope

    async def cancel(self, subject: str, reason: str | None = None, retry_after: float | None = None) -> JsonObject:
        """An envelope's record gains `cancelled`: each call beneath it, with its acknowledgement so far."""

        def cancel_one(tx: Tx, call: Call) -> Call:
            if call.compensates:
                self._operator_only("cancel a compensation")
            return decisions.cancel(tx, call, self.actor.name, reason)

        if not subject.startswith("e_"):
            if retry_after is not None:
                raise DurableError("retry-after is for an envelope, not a call. Nothing was cancelled.", code="usage")
            return await self._on_call(subject, cancel_one)

        def cancel(tx: Tx) -> JsonObject:
            envelope, why = self._envelope_in(tx, subject), decisions.checked_reason(reason)
            calls = cancel_envelope(tx, envelope, by=self.actor.name, reason=why, retry_after=retry_after)
            return {**envelope_record(self._envelope_in(tx, subject)), "cancelled": list(map(_acknowledgement, calls))}

        return await self._act(cancel)

    async def acknowledgements(self, call_ids: list[str], patience: float) -> list[JsonObject]:
        """Wait a little for what came of cancelling these calls."""
        give_up = time.monotonic() + patience
        while True:
            calls = await self._look(lambda tx: [self.call_in(tx, each) for each in call_ids])
            if time.monotonic() > give_up or all(call.terminal_ack or call.state != "cancelled" for call in calls):
                return list(map(_acknowledgement, calls))
            await asyncio.sleep(0.05)

    async def pause(self, subject: str) -> JsonObject:
        self._operator_only("pause")
        if subject.startswith("e_"):
            return await self._on_envelope(
                subject, lambda tx, envelope: delegation.pause(tx, envelope, self.actor.name)
            )
        return await self._on_call(subject, lambda tx, call: decisions.pause(tx, call, self.actor.name))

    async def resume(self, subject: str) -> JsonObject:
        self._operator_only("resume")
        if subject.startswith("e_"):
            return await self._on_envelope(
                subject, lambda tx, envelope: delegation.resume(tx, envelope, self.actor.name)
            )
        return await self._on_call(subject, lambda tx, call: decisions.resume(tx, call, self.actor.name))

    async def compensate(self, subject: str, *, dry_run: bool = False, patience: float = 0) -> JsonObject:
        """Undo a call, or an envelope's calls, latest first. Returns the plan, or the report after `patience`."""
        self._operator_only("compensate")

        def candidates(tx: Tx) -> list[Call]:
            if not subject.startswith("e_"):
                return [self.call_in(tx, subject)]
            return compensation.candidates(tx, self._envelope_in(tx, subject).path)

        calls = await self._look(candidates)
        catalogs = {call.upstream: call for call in calls}
        current = {upstream: summoning.catalog_if_any(call, self.home) for upstream, call in catalogs.items()}

        def assess(tx: Tx, *, retry: bool) -> list[compensation.Item]:
            return [
                compensation.assess(tx, self.call_in(tx, each.id), current[each.upstream], retry=retry)
                for each in calls
            ]

        def begin(tx: Tx) -> JsonObject:
            items = assess(tx, retry=True)
            if not subject.startswith("e_") and items[0].status != "to_undo":
                raise items[0].refusal()
            if not dry_run:
                compensation.begin(tx, items, self.actor.name, self.settings, current)
            return {"id": subject, "dry_run": dry_run, "calls": [each.record() for each in items]}

        if dry_run:
            return await self.journal.read(begin)
        await self._find_workers([call.compensation for call in calls if call.compensation])
        report, give_up = await self._act(begin), time.monotonic() + patience
        turn: list[str] = []
        while True:
            items = await self._look(lambda tx: assess(tx, retry=False))
            undos = [each.call.compensation or "" for each in items if each.status == "under_way"]
            if turn != (turn := undos[:1]) and "notes" not in report:  # the next may be of another catalog
                report |= {"notes": notes} if (notes := await self._find_workers(turn)) else {}
            if time.monotonic() >= give_up or "notes" in report or not undos:
                return {**report, "calls": [each.record() for each in items]}
            await asyncio.sleep(0.05)

    # Envelopes, tools and workers

    async def delegate(self, parent: Caller, grant: Grant) -> JsonObject:
        """The record gains `token`, which is never shown again."""

        def issue(tx: Tx) -> JsonObject:
            if not parent.envelope.path.startswith(self._within):
                raise Refusal("That parent is outside your own envelope.", code="forbidden")
            envelope, token = delegation.issue(tx, current_chain(tx, parent), grant, by=self.actor.name)
            return {"id": envelope.id, "token": token, **envelope_record(envelope)}

        return await self._act(issue)

    async def limit(self, envelope_id: str, budget: Budget) -> JsonObject:
        self._operator_only("change a budget")
        return await self._on_envelope(
            envelope_id, lambda tx, envelope: delegation.limit(tx, envelope, budget, self.actor.name)
        )

    async def accept_tools(self, pattern: str) -> list[str]:
        self._operator_only("accept a changed tool")
        if not (accepted := await self.journal.write(lambda tx: pins.accept(tx, pattern, self.actor.name), sync=True)):
            raise Refusal(f"No changed tool matches {pattern!r}. `mcp-durable tools` shows what is withheld.")
        return accepted

    async def stop_workers(self, worker_ids: list[str]) -> None:
        """Each finishes its calls in flight, within `drain_timeout`, and exits."""
        self._operator_only("stop workers")
        await self.journal.write(lambda tx: tx.workers.ask_to_stop(worker_ids))

    async def prune(self, older_than: float | None, report: Callable[[int, int], None]) -> JsonObject:
        self._operator_only("prune")
        settings = self.settings
        if older_than is not None:
            ages = dict.fromkeys(("reads", "writes", "records"), older_than)
            settings = settings.model_copy(update={"retention": settings.retention.model_copy(update=ages)})
        return await retention.prune(self.journal, settings, self.home, report)


def _acknowledgement(call: Call) -> JsonObject:
    return {"id": call.id, "state": call.state, "effect": call.effect, "terminal_ack": call.terminal_ack}
