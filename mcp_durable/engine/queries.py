"""What a person or an agent reads: calls, their stories, envelopes and workers.

It needs only the journal. An agent sees its own envelope's subtree, and to it nothing else exists. Before it looks it
recovers dead workers, so nothing is shown as running that nobody runs.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeVar

import anyio
from msgspec.structs import asdict

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext, twins
from mcp_durable.core.calls import RUN_PREFIX, Call
from mcp_durable.core.cautions import cautions
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import NotFound, Refusal
from mcp_durable.core.fold import fold
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import acknowledgement, call_record, envelope_record, event_record, worker_record
from mcp_durable.core.states import IllegalEvent, PauseReason, Phase
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.engine import ids
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.run.health import ASKED_OF_SERVERS, CHECK_WAIT
from mcp_durable.engine.steps import compensate, deliver, recover
from mcp_durable.engine.steps.authorize import intact_request
from mcp_durable.journal import CallFilter, Journal, JournalError, TreePing, Tx

T = TypeVar("T")

_MOST_NAMED = 10


class Queries:
    def __init__(self, journal: Journal, settings: Settings, actor: Actor) -> None:
        self.journal = journal
        self.settings = settings
        self.actor = actor

    async def look(self, work: Callable[[Tx], T]) -> T:
        with suppress(JournalError):  # a journal that cannot be written can still be read
            await recover.tidy(self.journal, self.actor.subtrees)
        return await self.journal.read(work)

    def call_in(self, tx: Tx, call_id: str) -> Call:
        call = tx.calls.get(call_id)
        if call is None or not self.actor.sees(call, self.settings):
            raise NotFound(f"There is no call {call_id[:80]!r}.")
        return call

    def envelope_in(self, tx: Tx, envelope_id: str) -> Envelope:
        envelope = tx.envelopes.get(envelope_id)
        if envelope is None or not envelope.path.startswith(self.actor.subtree):
            raise NotFound(f"There is no envelope {envelope_id[:80]!r}.")
        return envelope

    async def call_id_of(self, given: str) -> str:
        """The id that begins so, among the calls that the actor sees."""
        return await self.journal.read(lambda tx: _only(given, self._calls_named(tx, given), "call"))

    async def id_of(self, given: str) -> str:
        """The same for a call or an envelope. A run can be given by its name, wherever an envelope can."""

        def look(tx: Tx) -> str:
            if tx.calls.exists(given) or tx.envelopes.get(given):
                return given
            named = self._seen(filter(None, map(tx.envelopes.get, tx.runs.named(given))))
            if len(named) > 1:
                some = ", ".join(f"{each.id} (of {each.delegator})" for each in named[:_MOST_NAMED])
                why = f"{len(named)} runs are named {given!r}. Nothing was done. Give the id of one, such as {some}."
                raise Refusal(why, code="ambiguous")
            if named:
                return named[0].id
            if given.startswith("c_"):
                return _only(given, self._calls_named(tx, given), "call")
            if given.startswith("e_"):
                return _only(given, self._envelopes_named(tx, given), "envelope")
            raise NotFound(f"There is no call, envelope or run {given[:80]!r}.")

        return await self.journal.read(look)

    def _seen(self, envelopes: Iterable[Envelope]) -> list[Envelope]:
        return [each for each in envelopes if each.path.startswith(self.actor.subtree)]

    def _calls_named(self, tx: Tx, given: str) -> dict[str, str]:
        """A few of them, each with a word on what it is."""
        if tx.calls.exists(given) or not ids.is_prefix(given):
            return {given: ""}
        found = tx.calls.beginning_with(given, self.actor.subtrees)
        seen = (call for call in found if self.actor.sees(call, self.settings))
        return {call.id: f"{call.label}, {call.state}" for call in islice(seen, _MOST_NAMED + 1)}

    def _envelopes_named(self, tx: Tx, given: str) -> dict[str, str]:
        found = self._seen(tx.envelopes.beginning_with(given)) if ids.is_prefix(given) else []
        return {each.id: f"run {each.run}" if each.is_run else f"of {each.delegatee}" for each in found}

    async def call(self, call_id: str) -> Call:
        """For a client that polls. It leaves recovery to the worker, and shows what that will make of the call."""
        return await self.journal.read(lambda tx: recover.as_recovered(tx, [self.call_in(tx, call_id)])[0])

    async def was_retried(self, call_id: str) -> bool:
        """Whether the latest `tools/call` that got this call's id was taken for its twin."""

        def look(tx: Tx) -> bool:
            asked = [each for each in deliver.joins(tx, self.call_in(tx, call_id)) if each.method == "tools/call"]
            return bool(asked) and asked[-1].how in ("join", "replay")

        return await self.journal.read(look)

    async def older_calls(self, before: str | None, limit: int) -> list[Call]:
        """Newest first."""

        def look(tx: Tx) -> list[Call]:
            if before is not None:
                self.call_in(tx, before)
            return tx.calls.find(self.filter_in(tx, CallFilter(before=before)), limit)

        return await self.journal.read(look)

    async def calls(self, wanted: CallFilter, limit: int) -> list[JsonObject]:
        """Newest first. A limit of 0 is all."""

        def look(tx: Tx) -> list[JsonObject]:
            found = tx.calls.find(self.filter_in(tx, wanted), limit)
            return [record_of(tx, call) for call in recover.as_recovered(tx, found)]

        return await self.look(look)

    def filter_in(self, tx: Tx, wanted: CallFilter) -> CallFilter:
        """With what only the journal can add to a person's words, and narrowed to what the actor may see."""
        actor = self.actor
        if wanted.search:
            wanted = replace(wanted, key_digest=twins.unreadable_key(wanted.search, tx.key))
        if wanted.run and wanted.run.startswith(RUN_PREFIX) and (runs := self._envelopes_named(tx, wanted.run)):
            run = self.envelope_in(tx, _only(wanted.run, runs, "run"))
            wanted = replace(wanted, run=run.run, within=run.path)
        if not (wanted.subtrees and all(path.startswith(actor.subtrees) for path in wanted.subtrees)):
            wanted = replace(wanted, within=actor.subtrees)
        if actor.envelope or actor.only_approves:
            wanted = replace(
                wanted, is_seen=partial(actor.sees, settings=self.settings), for_approver=actor.only_approves
            )
        return wanted

    async def calls_in_state(self, state: str | None, limit: int) -> list[JsonObject]:
        return await self.calls(CallFilter(states=[state] if state else []), limit)

    async def show(self, call_id: str) -> JsonObject:
        return await self.look(lambda tx: _story(tx, recover.as_recovered(tx, [self.call_in(tx, call_id)])[0]))

    async def replay(self, call_id: str) -> JsonObject:
        return await self.look(lambda tx: replayed(tx, self.call_in(tx, call_id)))

    async def acknowledgements(self, call_ids: list[str], patience: float) -> list[JsonObject]:
        """Wait a little for what came of cancelling these calls."""
        give_up = time.monotonic() + patience
        while True:
            calls = await self.look(lambda tx: [self.call_in(tx, each) for each in call_ids])
            pending = any(call.phase is Phase.CANCELLED and not call.terminal_ack for call in calls)
            if not pending or time.monotonic() > give_up:
                return [acknowledgement(call) for call in calls]
            await anyio.sleep(0.05)

    async def envelopes(self) -> list[JsonObject]:
        """Each after its parent."""
        return await self.look(lambda tx: [envelope_record(each) for each in tx.envelopes.subtree(self.actor.subtree)])

    async def check_servers(self) -> None:
        """Have the workers find out whether their remote servers still answer. A slow worker is not waited for."""

        def with_remotes(tx: Tx) -> list[str]:
            return [row.id for row in tx.workers.all() if row.alive and any(each.remote for each in row.record.servers)]

        def ask(tx: Tx) -> list[TreePing]:
            return [tx.workers.ping_about(each, ASKED_OF_SERVERS) for each in with_remotes(tx)]

        self.actor.require_operator("check servers")
        if await self.journal.read(with_remotes):
            with anyio.move_on_after(CHECK_WAIT + 1), suppress(JournalError):
                pings = await self.journal.write(ask, locking=ASKED_OF_SERVERS)
                while not await self.journal.read(lambda tx: all(map(tx.workers.is_answered, pings))):
                    await anyio.sleep(0.02)

    async def workers(self, *, recovering: bool = True) -> list[JsonObject]:
        def look(tx: Tx) -> list[JsonObject]:
            rows: dict[str, list[tuple[WorkerRecord, int]]] = {}
            for row in sorted(tx.workers.all(), key=lambda each: each.record.started_at):
                if row.alive:
                    owned = sum(call.owner == row.id for call in tx.calls.tied_to(row.id))
                    rows.setdefault(row.worker, []).append((row.record, owned))
            return [worker_record(*each) for each in rows.items()]

        self.actor.require_operator("list workers")
        return await (self.look(look) if recovering else self.journal.read(look))


def _only(given: str, found: dict[str, str], kind: str) -> str:
    if len(found) > 1:
        some = ", ".join(f"{each} ({about})" for each, about in islice(found.items(), _MOST_NAMED))
        more = ", and more" if len(found) > _MOST_NAMED else ""
        why = f"{given!r} begins the id of more than one {kind}. Nothing was done. Give more of one: {some}{more}."
        raise Refusal(why, code="ambiguous")
    if not found:
        raise NotFound(f"There is no {kind} {given[:80]!r}.")
    return next(iter(found))


def undo_of(tx: Tx, call: Call) -> JsonObject | None:
    """How its latest undo stands. The undo's own words are left out, since a delegate may not see that call."""
    undo = compensate.standing(tx, call)
    return undo and {"id": undo["id"], "status": undo["status"]}


def cautions_of(tx: Tx, call: Call) -> list[str]:
    chain = tx.envelopes.chain(call.envelope_path) if call.phase is Phase.QUEUED else []
    return cautions(call, chain, tx.calls.get(call.repeats) if call.repeats else None, undo_of(tx, call), tx.now)


def record_of(tx: Tx, call: Call) -> JsonObject:
    run = tx.envelopes.get(call.envelope_id) if call.names_run else None
    return {**call_record(call, tx.calls.read_payload(call.id, "request"), run), "undo": undo_of(tx, call)}


def _story(tx: Tx, call: Call) -> JsonObject:
    answer = tx.calls.read_payload(call.id, "answer") or {}
    asked = tx.calls.read_payload(call.id, "input") if call.pause_reason is PauseReason.INPUT else None
    return {
        **record_of(tx, call),
        "result": answer.get("result"),
        "error": answer.get("error"),
        "questions": asked["requests"] if asked else None,
        "rule": call.checkpoint.written_rule,
        "cautions": cautions_of(tx, call),
        "events": [event_record(each.seq, each.event) for each in tx.events_of(call.id)],
    }


def replayed(tx: Tx, stored: Call) -> JsonObject:
    """The story re-derived from the events, with `verified`, and `problems` where the journal disagrees with itself."""
    problems, call = [], stored
    try:
        call = fold(each.event for each in tx.events_of(stored.id))
    except (IllegalEvent, ValueError) as error:
        problems.append(f"its events are not a possible history: {error}")
    derived, kept = (jsontext.loads(jsontext.encode(asdict(each))) for each in (call, stored))
    for name in sorted(kept):
        if derived[name] != kept[name]:
            problems.append(f"its record has {name} {kept[name]!r}, and its events give {derived[name]!r}")
    if tx.calls.payload_size(call.id, "request") is not None and intact_request(tx, call) is None:
        problems.append("its stored arguments or checkpoint are not those that were accepted")
    answer = tx.calls.payload(call.id, "answer")
    if answer is not None and jsontext.bytes_digest(answer, tx.key) != call.answer_digest:
        problems.append("its stored answer is not the one that was received")
    return {**_story(tx, call), "verified": not problems, "problems": problems}
