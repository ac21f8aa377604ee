"""What a person or an agent does: approve, resolve, cancel, compensate, delegate.

The commands, the console and the control tools all come here. It needs only the journal. It knows who may do what,
and leaves the doing to a step. Each action is synced before it returns the record as it left it, and if it makes
work due, it sees that a worker is there for that.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import replace

from mcp_durable.catalog.loading import load_settings
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import cautions, envelopes, holds, principals, runs
from mcp_durable.core.calls import RUN_PREFIX, Call
from mcp_durable.core.captures import NoUndo
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.errors import ConfigError, DurableError, Refusal
from mcp_durable.core.gate import ToolState
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted
from mcp_durable.core.records import acknowledgement, envelope_record
from mcp_durable.core.rights import Rights
from mcp_durable.core.states import VERDICTS, Kind, PauseReason
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import Caller, current_chain, living_chain, root_caller
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.queries import Queries, cautions_of, record_of
from mcp_durable.engine.run.spawn import find_workers
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.steps import cancel, captures, compensate, decide, delegate, prune, recover, settle
from mcp_durable.engine.steps.changes import cancel_envelope
from mcp_durable.engine.steps.compensate import CurrentSettings, PlanItem
from mcp_durable.journal import Journal, JournalError, Tx, tree_of
from mcp_durable.tools import pins
from mcp_durable.tools.places import Place

_TRIES_ON_A_FULL_DISK = 4


def _is_envelope(subject: str) -> bool:
    return subject.startswith("e_")


def _tree_with(tx: Tx, subject: str) -> str:
    """One that is not in the journal is a root that has yet to be made, or nothing at all."""
    if _is_envelope(subject):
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
        self._environ = environ
        self._active_calls = active_calls
        self.journal = journal
        self.settings = settings
        self.home = home
        self.actor = actor
        self.queries = Queries(journal, settings, actor)

    @property
    def environ(self) -> Mapping[str, str]:
        return self._environ

    async def _act(self, work: Callable[[Tx], JsonObject], subject: str) -> JsonObject:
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
        waiting = await find_workers(self.journal, self.home, self._environ, due)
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

        return await self._act(act, call_id)

    async def _on_envelope(self, envelope_id: str, work: Callable[[Tx, Envelope], Envelope]) -> JsonObject:
        return await self._act(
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

        if retry_after is not None and not _is_envelope(subject):
            raise DurableError("retry-after is for an envelope, not a call. Nothing was cancelled.", code="usage")
        tries = 0
        while True:
            try:
                return await (
                    self._act(cancel_all, subject) if _is_envelope(subject) else self._on_call(subject, cancel_one)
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
        if _is_envelope(subject):
            return await self._on_envelope(subject, partial(delegate.pause, by=self.actor.name))
        return await self._on_call(subject, partial(decide.pause, by=self.actor.name))

    async def resume(self, subject: str) -> JsonObject:
        def resume_all(tx: Tx) -> JsonObject:
            envelope = delegate.resume(tx, self.queries.envelope_in(tx, subject), self.actor.name)
            above = envelopes.paused(tx.envelopes.chain(envelope.path))
            notes = [cautions.of_pause(above, "Its calls are still held")] if above else []
            return {**envelope_record(envelope), "notes": notes}

        self.actor.require_operator("resume")
        if _is_envelope(subject):
            return await self._act(resume_all, subject)
        return await self._on_call(subject, partial(decide.resume, by=self.actor.name), cautions_of)

    # Undoing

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
        self.actor.require_operator("compensate")
        if left_over and not (subject or "").startswith(RUN_PREFIX):
            raise DurableError("left-over is for a run. Nothing was undone.", code="usage")
        is_one_call = subject is not None and not _is_envelope(subject)
        if is_one_call and since is not None:
            raise DurableError("since is for a run or an envelope, not one call. Nothing was undone.", code="usage")
        calls = await self.queries.look(partial(self._to_compensate, subject=subject, since=since, left_over=left_over))
        current = self._settings_of(calls)

        def require_undoable(items: list[PlanItem]) -> list[PlanItem]:
            if is_one_call and items[0].status != "to_undo":
                raise items[0].refusal()
            return items

        def plan(tx: Tx) -> list[PlanItem]:
            return require_undoable(self._assess(tx, calls, current))

        if not dry_run:
            return {"id": subject, **await self._undo(calls, plan, current, patience)}
        items = await self.journal.read(plan)
        if any(item.change for item in items):
            from mcp_durable.engine.run import forecast

            await forecast.check(items, self.journal, self.home, self._environ)
        records = [item.record() for item in require_undoable(items)]
        return {"id": subject, "dry_run": True, "digest": compensate.plan_digest(items), "calls": records}

    async def carry_out(self, plan: JsonObject, *, patience: float = 0) -> JsonObject:
        """Send what a plan from `compensate` showed, and nothing else. Returns the report."""
        self.actor.require_operator("compensate")
        shown = {row["id"]: row for row in plan["calls"] if row["status"] in ("to_undo", "under_way")}
        calls = await self.queries.look(lambda tx: [self.queries.call_in(tx, each) for each in shown])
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
            call = self.queries.call_in(tx, call_id)
            try:
                return {"id": call.id, "before": captures.state_before(tx, call)}
            except NoUndo as why:
                raise Refusal(f"Nothing is kept of call {call.id}: {why.message}.", code="no_undo") from None

        self.actor.require_operator("read what a write replaced")
        return await self.queries.look(look)

    def _to_compensate(self, tx: Tx, subject: str | None, since: float | None, left_over: bool) -> list[Call]:
        moment = None if since is None else tx.now - since
        if subject is None:
            return compensate.candidates(tx, "/", moment)
        if not _is_envelope(subject):
            return [self.queries.call_in(tx, subject)]
        envelope = self.queries.envelope_in(tx, subject)
        calls = compensate.candidates(tx, envelope.path, moment)
        return [call for call in calls if not left_over or runs.is_left_over(call, envelope)]

    def _settings_of(self, calls: list[Call]) -> CurrentSettings:
        """For the rules as they are now. Those need no server, so they are read whether or not that could start."""

        def place_of(call: Call) -> Place:
            return Place(call.checkpoint.cwd, tuple(call.checkpoint.catalog), call.checkpoint.wrapping)

        found = {place: self.settings_at(place) for place in set(map(place_of, calls))}
        return lambda call: found.get(place_of(call))

    def settings_at(self, place: Place) -> Settings | None:
        """`None` if they cannot be read from here."""
        files, folder = [*map(Path, place.files)], Path(place.folder)
        with suppress(ConfigError):
            return load_settings(
                files, home=self.home, workspace=folder, environ=self._environ, wrapping=place.wrapping
            )
        return None

    def _assess(self, tx: Tx, calls: list[Call], current: CurrentSettings) -> list[PlanItem]:
        items = [compensate.assess(tx, self.queries.call_in(tx, call.id), current) for call in calls]
        for item in items:
            if needed := compensate.reserved_approvals(tx, item, current):
                decide.require_approver(tx, item.call, needed, self.actor.names)
        return items

    async def _undo(
        self, calls: list[Call], plan: Callable[[Tx], list[PlanItem]], current: CurrentSettings, patience: float
    ) -> JsonObject:
        """`plan` is made in the transaction that records the undos."""
        items: list[PlanItem] = []

        def begin(tx: Tx) -> JsonObject:
            items[:] = plan(tx)
            compensate.begin(tx, items, self.actor.name, self.settings, current)
            return {"dry_run": False}

        if not calls:
            return {"dry_run": False, "calls": []}
        begun = [call.compensation for call in calls if call.compensation]
        await find_workers(self.journal, self.home, self._environ, begun)
        return await self._see_through(await self._act(begin, calls[0].id), items, patience)

    async def _see_through(self, report: JsonObject, items: list[PlanItem], patience: float) -> JsonObject:
        """Wait while the undos take their turns. Each may be of another catalog, and so need another worker."""

        def look(tx: Tx) -> list[PlanItem]:
            return [compensate.follow(tx, each) if each.status in ("to_undo", "under_way") else each for each in items]

        give_up, turn = time.monotonic() + patience, None
        while True:
            items = await self.queries.look(look)
            undos = [each.call.compensation or "" for each in items if each.status == "under_way"]
            if undos and undos[0] != turn and "notes" not in report:
                turn = undos[0]
                steps = await self.journal.read(partial(compensate.steps_of, undo_id=turn))
                if notes := await find_workers(self.journal, self.home, self._environ, steps):
                    report["notes"] = notes
            if not undos or "notes" in report or time.monotonic() >= give_up:
                return {**report, "calls": [each.record() for each in items]}
            await anyio.sleep(0.05)

    # Envelopes, tools and workers

    async def delegate(self, parent: Caller, grant: Grant) -> JsonObject:
        """The record gains `token`, which is never shown again."""

        def issue(tx: Tx) -> JsonObject:
            if not parent.envelope.path.startswith(self.actor.subtree):
                raise Refusal("That parent is outside your own envelope.", code="forbidden")
            chain = current_chain(tx, parent)
            rights = Rights.of(chain if parent.delegated else parent.chain, self.settings.roles)
            return self._issued(tx, rights.parent_of_child(chain), grant)

        return await self._act(issue, parent.envelope.id)

    async def appoint(self, grant: Grant, roles: tuple[str, ...]) -> JsonObject:
        """A token for the operator that the grant is `to`, in a tree of their own, which no agent's cancel reaches."""

        def issue(tx: Tx) -> JsonObject:
            (root,) = current_chain(tx, operator)
            return self._issued(tx, [replace(root, roles=roles)], grant)

        if self.actor != Actor.local_operator():
            raise Refusal("Only the OS user can appoint an operator, and never with a token.", code="forbidden")
        operator = root_caller(f"{principals.OPERATOR}{grant.to}")
        return await self._act(issue, operator.envelope.id)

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
