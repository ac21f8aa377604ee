"""What a person or an agent does: approve, resolve, cancel, delegate. Undoing is in `undoing.py`.

The commands, the console and the control tools all come here. It needs only the journal. It knows who may do what,
and leaves the doing to a step. Each action is synced before it returns the record as it left it, and if it makes
work due, it sees that a worker is there for that.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mcp_durable.catalog.loading import load_settings
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import cautions, envelopes, holds, principals
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.errors import ConfigError, DurableError, Refusal
from mcp_durable.core.gate import ToolState
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted
from mcp_durable.core.records import acknowledgement, envelope_record
from mcp_durable.core.rights import Rights
from mcp_durable.core.states import VERDICTS, Kind, PauseReason
from mcp_durable.engine import ids
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import Caller, current_chain, living_chain, root_caller
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.queries import Queries, cautions_of, record_of
from mcp_durable.engine.run.spawn import find_workers
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.steps import cancel, decide, delegate, prune, recover, settle
from mcp_durable.engine.steps.changes import cancel_envelope
from mcp_durable.journal import Journal, JournalError, Tx, tree_of
from mcp_durable.tools import pins
from mcp_durable.tools.places import Place

_TRIES_ON_A_FULL_DISK = 4


def _tree_with(tx: Tx, subject: str) -> str:
    """One that is not in the journal is a root that has yet to be made, or nothing at all."""
    if ids.is_envelope(subject):
        return tree_of(envelope.path) if (envelope := tx.envelopes.get(subject)) else subject
    return tree_of(call.envelope_path) if (call := tx.calls.get(subject)) else subject


def _notes_on_successor(tx: Tx, call: Call) -> list[str]:
    """Of a call that is to run again, and cannot yet."""
    verdict = call.repeated or call.verdict
    again = tx.calls.get(verdict.successor) if verdict and verdict.successor else None
    if again is None:
        return []
    waits = cautions.delays(again, tx.envelopes.chain(again.envelope_path), tx.now)
    if again.pause_reason is PauseReason.APPROVAL:
        waits.append(f"It is not sent again until someone approves call {again.id}.")
    return waits


class Operations:
    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        home: Path,
        environ: Mapping[str, str],
        actor: Actor,
        active_calls: ActiveCalls | None = None,
    ) -> None:
        """`environ` is for any server that must be started.

        `active_calls` are given inside a worker, which can then stop them even when the journal is down.
        """
        self.environ = environ
        self._active_calls = active_calls
        self.journal = journal
        self.settings = settings
        self.home = home
        self.actor = actor
        self.queries = Queries(journal, settings, actor)

    def settings_at(self, place: Place) -> Settings | None:
        """`None` if they cannot be read from here."""
        files, folder = [*map(Path, place.files)], Path(place.folder)
        with suppress(ConfigError):
            return load_settings(files, home=self.home, workspace=folder, environ=self.environ, wrapping=place.wrapping)
        return None

    async def act(self, work: Callable[[Tx], JsonObject], subject: str) -> JsonObject:
        """`subject` is the call or the envelope in whose tree it acts."""

        def act(tx: Tx) -> tuple[JsonObject, list[str]]:
            if self.actor.envelope:
                living_chain(tx, self.actor.envelope)
            record = work(tx)
            # Repeating an action changes nothing, but its work may have lost its worker.
            calls = map(tx.calls.get, {*tx.changed, subject})
            return record, [call.id for call in calls if call and holds.needs_worker(call, tx.now)]

        await recover.tidy(self.journal, self.actor.subtrees)
        tree = await self.journal.read(partial(_tree_with, subject=subject))
        reach(CrashPoint.BEFORE_DECISION)
        record, due = await self.journal.write(act, locking=tree, sync=True)
        reach(CrashPoint.AFTER_DECISION)
        waiting = await find_workers(self.journal, self.home, self.environ, due)
        notes = [*record.pop("notes", []), *waiting]
        return {**record, "notes": notes} if notes else record

    async def _on_call(
        self, call_id: str, work: Callable[[Tx, Call], Call], notes: Callable[[Tx, Call], list[str]] | None = None
    ) -> JsonObject:
        """`notes` says what the action has not brought about, that its name would suggest."""

        def act(tx: Tx) -> JsonObject:
            call = self.queries.call_in(tx, call_id)
            if expired := holds.expiry(call, tx.now):  # its owner has yet to notice
                raise Refusal(f"Call {call.id} is no longer held: {expired.reason}.", code="moved_on")
            call = work(tx, call)
            return {**record_of(tx, call), "notes": notes(tx, call) if notes else []}

        return await self.act(act, call_id)

    async def _on_envelope(self, envelope_id: str, work: Callable[[Tx, Envelope], Envelope]) -> JsonObject:
        return await self.act(
            lambda tx: envelope_record(work(tx, self.queries.envelope_in(tx, envelope_id))), envelope_id
        )

    # Calls

    async def approve(self, call_id: str, reason: str | None = None) -> JsonObject:
        def approve(tx: Tx, call: Call) -> Call:
            needed = decide.approvals_of(tx, call, ToolState(self.settings.rule_for_call(call)))
            decide.require_approver(tx, call, needed, self.actor.names)
            return decide.approve(tx, call, self.actor.name, reason, self.actor.names)

        self.actor.require_person("approve a call")
        return await self._on_call(call_id, approve, cautions_of)

    async def deny(self, call_id: str, reason: str | None = None) -> JsonObject:
        self.actor.require_person("deny a call")
        return await self._on_call(call_id, partial(decide.deny, by=self.actor.name, reason=reason))

    async def resolve(self, call_id: str, outcome: str, evidence: str) -> JsonObject:
        def resolve(tx: Tx, call: Call) -> Call:
            if self.actor.envelope and (call.rule.resolve == "operator" or call.compensates or call.doubted):
                command = f"mcp-durable resolve {call.id} {outcome} --evidence TEXT"
                why = f"Only an operator may settle call {call.id}. Ask the user to check, and run: {command}"
                raise Refusal(why, code="forbidden")
            if self.actor.chain and not Rights.of(self.actor.chain, self.settings.roles).roles_list(call.label):
                why = f"Your roles no longer allow {call.label}, so an operator must settle call {call.id}."
                raise Refusal(why, code="forbidden")
            by = self.actor.name
            return settle.by_verdict(tx, call, Kind(outcome), by=by, evidence=evidence, settings=self.settings)

        if outcome not in VERDICTS or not evidence.strip():
            why = "A verdict is applied, not_applied or run_again, with evidence: what you checked."
            raise DurableError(why, code="usage")
        return await self._on_call(call_id, resolve, _notes_on_successor)

    # A call or an envelope

    async def cancel(self, subject: str, reason: str | None = None, retry_after: float | None = None) -> JsonObject:
        """An envelope's record gains `cancelled`: each call beneath it, with its acknowledgement so far."""

        def cancel_one(tx: Tx, call: Call) -> Call:
            if call.compensates:
                self.actor.require_operator("cancel a compensation")
            return cancel.on_order(tx, call, self.actor.name, reason)

        def cancel_all(tx: Tx) -> JsonObject:
            envelope, why = self.queries.envelope_in(tx, subject), decide.checked_reason(reason)
            calls = cancel_envelope(tx, envelope, by=self.actor.name, reason=why, retry_after=retry_after)
            record = envelope_record(self.queries.envelope_in(tx, subject))
            return {**record, "cancelled": [acknowledgement(call) for call in calls]}

        if retry_after is not None and not ids.is_envelope(subject):
            raise DurableError("retry-after is for an envelope, not a call. Nothing was cancelled.", code="usage")
        tries = 0
        while True:
            try:
                return await (
                    self.act(cancel_all, subject) if ids.is_envelope(subject) else self._on_call(subject, cancel_one)
                )
            except JournalError as error:
                tries += 1
                if tries > _TRIES_ON_A_FULL_DISK or not self.journal.spare_room():
                    raise self._cancel_unrecorded(subject, reason, error) from None

    def _cancel_unrecorded(self, subject: str, reason: str | None, error: JournalError) -> JournalError:
        """Stop what this worker has under way, and owe the record. Returns what to tell the caller."""
        under_way = self._active_calls.by_id.values() if self._active_calls else ()
        named = (each for each in under_way if subject in (each.call.id, *each.call.envelope_path.split("/")))
        ours = (each for each in named if each.call.within(self.actor.subtrees) and not each.call.compensates)
        if not (stopped := [each for each in ours if each.running and each.call.open]):
            return JournalError(f"Nothing was cancelled. {error.message}", code=error.code)
        for active in stopped:
            step = partial(cancel.if_open, call_id=active.call.id, by=self.actor.name, reason=reason)
            active.cancel_unless(
                self.journal.write(step, locking=active.call, sync=True, owed=True), reason or "cancelled"
            )
        told = f"The cancel is being passed on for {counted(len(stopped), 'call')}, and could not be recorded yet."
        return JournalError(f"{told} {error.message}", code=error.code)

    async def pause(self, subject: str) -> JsonObject:
        self.actor.require_operator("pause")
        if ids.is_envelope(subject):
            return await self._on_envelope(subject, partial(delegate.pause, by=self.actor.name))
        return await self._on_call(subject, partial(decide.pause, by=self.actor.name))

    async def resume(self, subject: str) -> JsonObject:
        def resume_all(tx: Tx) -> JsonObject:
            envelope = delegate.resume(tx, self.queries.envelope_in(tx, subject), self.actor.name)
            above = envelopes.paused(tx.envelopes.chain(envelope.path))
            notes = [cautions.of_pause(above, "Its calls are still held")] if above else []
            return {**envelope_record(envelope), "notes": notes}

        self.actor.require_operator("resume")
        if ids.is_envelope(subject):
            return await self.act(resume_all, subject)
        return await self._on_call(subject, partial(decide.resume, by=self.actor.name), cautions_of)

    # Envelopes, tools and workers

    async def delegate(self, parent: Caller, grant: Grant) -> JsonObject:
        """The record gains `token`, which is never shown again."""

        def issue(tx: Tx) -> JsonObject:
            if not parent.envelope.path.startswith(self.actor.subtree):
                raise Refusal("That parent is outside your own envelope.", code="forbidden")
            chain = current_chain(tx, parent)
            rights = Rights.of(chain if parent.delegated else parent.chain, self.settings.roles)
            return self._issued(tx, rights.parent_of_child(chain), grant)

        return await self.act(issue, parent.envelope.id)

    async def appoint(self, grant: Grant, roles: tuple[str, ...]) -> JsonObject:
        """A token for the operator that the grant is `to`, in a tree of their own, which no agent's cancel reaches."""

        def issue(tx: Tx) -> JsonObject:
            (root,) = current_chain(tx, operator)
            return self._issued(tx, [replace(root, roles=roles)], grant)

        if self.actor != Actor.local_operator():
            raise Refusal("Only the OS user can appoint an operator, and never with a token.", code="forbidden")
        operator = root_caller(f"{principals.OPERATOR}{grant.to}")
        return await self.act(issue, operator.envelope.id)

    def _issued(self, tx: Tx, chain: Chain, grant: Grant) -> JsonObject:
        envelope, token = delegate.issue(tx, chain, grant, by=self.actor.name)
        return {"id": envelope.id, "token": token, **envelope_record(envelope)}

    async def limit(self, envelope_id: str, budget: Budget) -> JsonObject:
        self.actor.require_operator("change a budget")
        return await self._on_envelope(envelope_id, partial(delegate.limit, budget=budget, by=self.actor.name))

    async def accept_tools(self, pattern: str) -> list[str]:
        self.actor.require_operator("accept a changed tool")
        accepted = await self.journal.write(
            partial(pins.accept, pattern=pattern, by=self.actor.name), locking=pins.LOCK, sync=True
        )
        if not accepted:
            raise Refusal(f"No changed tool matches {pattern!r}. `mcp-durable tools` shows what is withheld.")
        return accepted

    async def stop_workers(self, worker_ids: list[str]) -> None:
        """Each finishes its calls in flight, within `drain_timeout`, and exits."""
        self.actor.require_operator("stop workers")
        await self.journal.write(lambda tx: tx.workers.ask_to_stop(worker_ids), locking="workers")

    async def prune(self, older_than: float | None, report: Callable[[int, int], None]) -> JsonObject:
        self.actor.require_operator("prune")
        settings = self.settings
        if older_than is not None:
            ages = dict.fromkeys(("reads", "writes", "records"), older_than)
            settings = settings.model_copy(update={"retention": settings.retention.model_copy(update=ages)})
        return await prune.prune(self.journal, settings, self.home, report)
