"""The console's queries. Each stays quick however large the journal and its payloads are.

They are for operators: nothing here is narrowed to a subtree. An approver is shown only the calls that are theirs.
"""

import heapq
from dataclasses import replace
from itertools import islice

import anyio.to_thread

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope, Standing
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import call_record, envelope_record, event_record
from mcp_durable.core.states import Effect, PauseReason
from mcp_durable.core.units import DAY
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.queries import Queries, cautions_of, undo_of
from mcp_durable.engine.steps import compensate, recover
from mcp_durable.evidence import lookup, stats
from mcp_durable.journal import CallFilter, Slot, Tx
from mcp_durable.tools import inventory
from mcp_durable.tools.inventory import KnownServer

MOST_COUNTED = 1000
_MOST_IN_A_QUEUE = 20
_SMALL_REQUEST = 8000
_GLIMPSED_REQUEST = 2**18
_MOST_EVENTS = 500
_MOST_RUNS = 50
_MOST_ENVELOPES = 200
_MOST_UNDER_A_ROOT = 40


def _summary(tx: Tx, call: Call, most_bytes: int) -> JsonObject:
    """The record, with its arguments only if they are small. `request_bytes` is null once they are gone."""
    size = tx.calls.payload_size(call.id, "request")
    request = tx.calls.read_payload(call.id, "request") if size and size <= most_bytes else None
    envelope = tx.envelopes.get(call.envelope_id)
    record = call_record(call, request, envelope)
    if call.effect is Effect.APPLIED and not call.compensates:  # a rule may have been added since; the plan will say
        record["actions"] = list(dict.fromkeys([*record["actions"], "compensate"]))
    return {
        **record,
        "request_bytes": size,
        "caller": _holder(envelope) if envelope else call.principal,
        "undo": undo_of(tx, call),
        "cautions": cautions_of(tx, call),
    }


def _holder(envelope: Envelope) -> str:
    return envelope.delegator if envelope.is_run else envelope.delegatee


def _envelope(envelope: Envelope) -> JsonObject:
    offered = {
        "pause": envelope.standing == Standing.ACTIVE,
        "resume": envelope.standing == Standing.PAUSED,
        "cancel": envelope.standing in (Standing.ACTIVE, Standing.PAUSED),
        "compensate": envelope.writes > 0,
    }
    return {**envelope_record(envelope), "actions": [action for action, possible in offered.items() if possible]}


def _tree(tx: Tx, root_path: str, below: str, limit: int) -> JsonObject:
    found = tx.browse.envelopes_between(root_path, below, limit + 1)
    shown = {each.id: each for each in found[:limit]}
    for envelope in found[:limit]:
        if envelope.parent_id and envelope.parent_id not in shown:
            shown |= {each.id: each for each in tx.envelopes.chain(envelope.path)}
    return {
        "envelopes": [_envelope(each) for each in sorted(shown.values(), key=lambda each: each.path)],
        "older": found[limit - 1].path if found[limit:] and found[limit].id not in shown else None,
    }


class Overview(Queries):
    def __init__(self, operations: Operations) -> None:
        operations.actor.require_person("use the console")
        super().__init__(operations.journal, operations.settings, operations.actor)
        self.operations = operations

    def _summaries(self, tx: Tx, calls: list[Call], most_bytes: int = _SMALL_REQUEST) -> list[JsonObject]:
        summaries = [_summary(tx, call, most_bytes) for call in recover.as_recovered(tx, calls)]
        for summary in summaries if self.actor.only_approves else ():
            summary["actions"] = [each for each in summary["actions"] if each in ("approve", "deny")]
        return summaries

    def _queues(self, tx: Tx, limit: int) -> dict[str, list[str]]:
        if not self.actor.only_approves:
            return tx.browse.queues(limit)
        held = tx.calls.find(CallFilter(pause_reason=PauseReason.APPROVAL), MOST_COUNTED)
        theirs = [call.id for call in reversed(held) if self.actor.sees(call, self.settings)]
        return {"approval": theirs[:limit], "unknown": [], "blocked": []}

    async def pulse(self) -> JsonObject:
        """`version` moves whenever a call or an envelope does."""

        def look(tx: Tx) -> JsonObject:
            waiting = {name: len(ids) for name, ids in self._queues(tx, MOST_COUNTED).items()}
            workers = len({each.worker for each in tx.workers.all() if each.alive})
            return {
                "version": tx.latest_event() + tx.settled_event(),
                "now": tx.now,
                "waiting": waiting,
                "workers": workers,
            }

        return await self.look(look)

    async def attention(self) -> JsonObject:
        """The head of each queue of calls that wait for a person."""

        def look(tx: Tx) -> JsonObject:
            queues = self._queues(tx, _MOST_IN_A_QUEUE)
            return {name: self._summaries(tx, [self.call_in(tx, each) for each in ids]) for name, ids in queues.items()}

        return await self.look(look)

    async def failed_undos(self) -> list[JsonObject]:
        """The calls that someone has tried in vain to undo within a day, latest first."""

        def look(tx: Tx) -> list[JsonObject]:
            undos = tx.calls.find(CallFilter(undos=True, errors=True, since=tx.now - DAY), MOST_COUNTED)
            calls = filter(None, map(tx.calls.get, dict.fromkeys(undo.compensates or "" for undo in undos)))
            failed = (call for call in calls if (undo_of(tx, call) or {}).get("status") in ("failed", "changed"))
            return self._summaries(tx, list(islice(failed, _MOST_IN_A_QUEUE)))

        return await self.look(look)

    async def undos(self, call_ids: list[str]) -> JsonObject:
        """How the latest undo of each stands."""
        return await self.look(lambda tx: {each: compensate.standing(tx, self.call_in(tx, each)) for each in call_ids})

    async def page(self, wanted: CallFilter, limit: int, below: int | None, envelope_id: str | None) -> JsonObject:
        """Newest first. `next` is the `below` that goes on from there, if any are left."""

        def look(tx: Tx) -> JsonObject:
            within = self.envelope_in(tx, envelope_id).path if envelope_id else None
            found = tx.calls.find_numbered(self.filter_in(tx, replace(wanted, within=within)), limit + 1, below)
            records = self._summaries(tx, [call for _, call in found[:limit]], _GLIMPSED_REQUEST)
            calls = [{**record, "seq": seq} for (seq, _), record in zip(found, records, strict=False)]
            return {"calls": calls, "next": calls[-1]["seq"] if found[limit:] else None}

        await self.journal.index_for(wanted)
        return await self.look(look)

    async def summary(self, call_id: str) -> JsonObject:
        return await self.look(lambda tx: self._summaries(tx, [self.call_in(tx, call_id)])[0])

    async def detail(self, call_id: str) -> JsonObject:
        """Like `show`, with spans and receipts, and without the payloads that `payload` gives."""

        def look(tx: Tx) -> JsonObject:
            call, events = self.call_in(tx, call_id), tx.events_of(call_id)
            ends = events if len(events) <= _MOST_EVENTS else events[: _MOST_EVENTS // 2] + events[-_MOST_EVENTS // 2 :]
            return {
                **self._summaries(tx, [call])[0],
                "answered": call.answered,
                "answer_bytes": tx.calls.payload_size(call_id, "answer"),
                "round": call.round,
                "rule": call.checkpoint.written_rule,
                "events": [event_record(each.seq, each.event) for each in ends],
                "events_left_out": len(events) - len(ends),
                "spans": lookup.spans_of(tx, call_id),
                "receipts": lookup.receipts_of(tx, call_id),
                "trace_url": link.replace("{trace_id}", call.trace.trace_id) if link else None,
            }

        link = self.settings.trace_url
        return await self.look(look)

    async def payload(self, call_id: str, slot: Slot) -> JsonObject | None:
        if slot != "request":
            self.actor.require_operator("read what a server said")
        body = await self.journal.read(lambda tx: tx.calls.payload(self.call_in(tx, call_id).id, slot))
        return None if body is None else dict(await anyio.to_thread.run_sync(jsontext.loads, body))

    async def trees(self, root_id: str | None, below: str | None) -> JsonObject:
        """Each root with its newest descendants, or more of one root's. `older` and `next` are further `below`s."""

        def look(tx: Tx) -> JsonObject:
            if root_id:
                path = self.envelope_in(tx, root_id).path
                end = path[:-1] + "0"  # "0" is the character after "/"
                return {"trees": [_tree(tx, path, min(below or end, end), _MOST_ENVELOPES)], "next": None}
            trees: list[JsonObject] = []
            cursor = below or "0"
            while last := tx.browse.envelopes_between("/", cursor, 1):
                if sum(len(each["envelopes"]) for each in trees) >= _MOST_ENVELOPES:
                    return {"trees": trees, "next": cursor}
                root_path = f"/{last[0].ids[0]}/"
                trees.append(_tree(tx, root_path, cursor, _MOST_UNDER_A_ROOT))
                cursor = root_path
            return {"trees": trees, "next": None}

        return await self.look(look)

    async def runs(self, below: str | None) -> JsonObject:
        """Newest first, each with its latest call. `next` is the `below` that goes on. This reads every run."""

        def place(run: Envelope) -> tuple[float, str]:
            return run.created_at, run.id

        def look(tx: Tx) -> JsonObject:
            runs = tx.envelopes.runs()
            if below:
                last = place(self.envelope_in(tx, below))
                runs = [each for each in runs if place(each) < last]
            newest, shown = heapq.nlargest(_MOST_RUNS + 1, runs, key=place), []
            for run in newest[:_MOST_RUNS]:
                latest = tx.runs.latest_call(run.id, run.run or "")
                shown.append({**_envelope(run), "latest": latest and self._summaries(tx, [latest])[0]})
            return {"runs": shown, "next": shown[-1]["id"] if newest[_MOST_RUNS:] else None}

        return await self.look(look)

    async def known_servers(self) -> list[KnownServer]:
        return await self.look(inventory.known_servers)

    async def figures(self) -> JsonObject:
        """This one counts every call."""
        return await self.look(lambda tx: {**stats.figures(tx), "at": tx.now})
