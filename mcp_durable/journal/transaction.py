"""A transaction, as the layers above see it.

A call is changed only by recording events, so its stored record is always the fold of its history. Which events to
record is for the caller to decide.
"""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

import msgspec

from mcp_durable.core import attention, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.clock import Clock
from mcp_durable.core.events import Event, Sending
from mcp_durable.core.fold import apply
from mcp_durable.core.twins import Milestones
from mcp_durable.journal import call_rows, codec, facts, history
from mcp_durable.journal.browsing import Browsing
from mcp_durable.journal.calls import CallQueries
from mcp_durable.journal.codec import storable
from mcp_durable.journal.envelopes import EnvelopeRows
from mcp_durable.journal.evidence import NoticeRows, ReceiptRows
from mcp_durable.journal.history import LoggedEvent
from mcp_durable.journal.limits import LimitUses
from mcp_durable.journal.logins import LoginRows
from mcp_durable.journal.news import Concern
from mcp_durable.journal.owed_notices import OwedNotices
from mcp_durable.journal.payloads import Payload
from mcp_durable.journal.runs import RunQueries
from mcp_durable.journal.schedules import ScheduleRows
from mcp_durable.journal.sessions import SessionRows
from mcp_durable.journal.store import Sql, Store
from mcp_durable.journal.workers import WorkerRows

CLOCK = "clock"


class Step(NamedTuple):
    before: Call
    events: Sequence[Event]
    payload: Payload | None


class NewCall:
    """A call that goes on in memory before it is stored. It too changes only by events."""

    def __init__(self, draft: Call) -> None:
        self.call = draft
        self.steps: list[Step] = []

    def add(self, *events: Event, payload: Payload | None = None) -> Call:
        self.steps.append(Step(self.call, events, payload))
        self.call = reduce(apply, events, self.call)
        return self.call


class Tx:
    def __init__(self, sql: Sql, store: Store, key: bytes) -> None:
        self.sql = sql
        """For this package alone."""
        self.now = sql.now
        self.key = key
        """The journal's secret, for keyed digests."""
        self.changed: dict[str, Call] = {}
        """The calls that this work has recorded, as they now stand."""
        self.concern = Concern()
        self.calls = CallQueries(sql, self.changed)
        self._store = store

    @property
    def leases(self) -> bool:
        return self._store.leases

    def lock(self, name: str) -> None:
        """Have this too until the commit, such as a count that spans principals. Call it before reading that.

        If it is not held yet, the work is undone and begins again with it. So locks are always taken in one order.
        """
        if locked := self.sql.locked:
            locked.require(name)

    def lock_everything(self) -> None:
        """Like `lock`, for the whole journal."""
        if locked := self.sql.locked:
            locked.require(None)

    @property
    def clock(self) -> Clock:
        """In a write it has taken in `now`. A snapshot may be from before a jump was noticed."""
        if stored := self.fact(CLOCK):
            return msgspec.convert(stored, Clock)
        return Clock(history.latest_moment(self.sql) or self.now)

    @property
    def envelopes(self) -> EnvelopeRows:
        return EnvelopeRows(self.sql, self.concern)

    @property
    def runs(self) -> RunQueries:
        return RunQueries(self.sql)

    @property
    def limits(self) -> LimitUses:
        return LimitUses(self.sql)

    @property
    def workers(self) -> WorkerRows:
        return WorkerRows(self.sql, self._store, self.concern)

    @property
    def sessions(self) -> SessionRows:
        return SessionRows(self.sql, self.concern)

    @property
    def schedules(self) -> ScheduleRows:
        return ScheduleRows(self.sql, self.concern)

    @property
    def receipts(self) -> ReceiptRows:
        return ReceiptRows(self.sql)

    @property
    def logins(self) -> LoginRows:
        return LoginRows(self.sql)

    def notices(self, receiver: str) -> NoticeRows:
        return NoticeRows(self.sql, receiver)

    @property
    def owed_notices(self) -> OwedNotices:
        return OwedNotices(self.sql, self.concern)

    @property
    def browse(self) -> Browsing:
        return Browsing(self.sql)

    def record(self, call: Call, *events: Event, payload: Payload | None = None) -> Call:
        """Append events to a call that is new or was read in this transaction, and store what they make of it.

        The payload replaces what its slot held. If `call` is stale, the whole write fails.
        """
        after = reduce(apply, events, call)
        if locked := self.sql.locked:
            locked.note_call(after)
        if call.version:
            self.sql.run(*call_rows.update(call, after))
        else:
            self._insert(after)
        return self._add_step(call, after, events, payload)

    def record_new(self, new: NewCall) -> Call:
        """Its row is written once, however many steps it has taken."""
        if locked := self.sql.locked:
            locked.note_call(new.call)
        self._insert(new.call)
        for before, events, payload in new.steps:
            self._add_step(before, new.call, events, payload)
        return new.call

    def _insert(self, call: Call) -> None:
        call_rows.insert(self.sql, call)
        if call.tool_call_id:
            self.runs.add_id(call.tool_call_id, call.envelope_id, call)

    def record_if_current(self, known: Call, *events: Event, payload: Payload | None = None) -> Call | None:
        """`record` for a copy from an earlier commit. None, with nothing written, if it has moved on or is gone."""
        if self.sql.locked:
            return self.record(known, *events, payload=payload) if self.calls.is_current(known) else None
        after = reduce(apply, events, known)
        if not self.sql.finds(*call_rows.update(known, after)):
            return None
        return self._add_step(known, after, events, payload)

    def _add_step(self, before: Call, call: Call, events: Sequence[Event], payload: Payload | None) -> Call:
        if payload and not (events and history.has_room_for(payload, before)):
            self.calls.put_payload(call.id, *payload)
            payload = None
        if events:
            history.add_step(self.sql, call.id, before.version + 1, events, payload)
        if not call.is_read and any(isinstance(each, Sending) for each in events):
            history.note_write(self.sql, call)
        if call.checkpoint.notifiers and (need := attention.need_of(call)):
            self.owed_notices.follow(before, call, events, need)
        self.changed[call.id] = call
        self.concern.note_call(before)
        self.concern.note_call(call)
        return call

    def forget(self, call: Call) -> None:
        """Delete a call, with its events and payloads."""
        if locked := self.sql.locked:
            locked.require_tree(call.envelope_path)
            locked.versions[call.id] = 0
        history.delete(self.sql, call.id)
        if call.checkpoint.notifiers:
            self.owed_notices.forget(call.id)
        self.calls.delete(call.id)
        self.changed.pop(call.id, None)

    def append(self, subject: str, happened: Event) -> None:
        """For an envelope, a connection or an upstream."""
        history.add_event(self.sql, storable(subject), happened)
        self.concern.note_event(happened)

    def events_of(self, subject: str) -> list[LoggedEvent]:
        return history.of(self.sql, storable(subject))

    def events_of_each(self, call_ids: Collection[str]) -> list[LoggedEvent]:
        """In one query, one call after another."""
        return history.of_each(self.sql, call_ids)

    def milestones(self, call: Call) -> Milestones:
        return twins.milestones((each.seq, each.event) for each in self.events_of(call.id))

    def events_after(self, seq: int, limit: int) -> list[LoggedEvent]:
        """Only as far as no earlier one can still be committed. So whoever goes on from the last misses none."""
        return history.after(self.sql, seq, limit)

    def moment_after(self, seq: int) -> float | None:
        """Since when a reader that has come that far has had more to read."""
        return history.moment_after(self.sql, seq)

    def other_events_after(self, seq: int, limit: int) -> list[LoggedEvent]:
        """Those that are no call's."""
        return history.others_after(self.sql, seq, limit)

    def forget_events(self, seqs: Sequence[int]) -> int:
        """For those that are no call's. Returns how many they were."""
        history.delete_others(self.sql, seqs)
        return len(seqs)

    def latest_event(self) -> int:
        return history.latest(self.sql)

    def settled_event(self) -> int:
        """How far `events_after` goes. It reaches `latest_event` once the writes that are under way have ended."""
        return min(self.sql.horizon, self.latest_event())

    def fact(self, name: str) -> Any:
        return facts.get(self.sql, name)

    def facts_named(self, names: Collection[str]) -> dict[str, Any]:
        """Those of them that there are, in one query."""
        return facts.get_each(self.sql, names)

    def set_fact(self, name: str, value: Any) -> None:
        facts.put(self.sql, name, value)

    def drop_fact(self, name: str) -> None:
        self.sql.run("DELETE FROM facts WHERE name = ?", (storable(name),))

    def facts_under(self, prefix: str) -> dict[str, Any]:
        """The facts named `prefix/…`, by the rest of their names."""
        rows = self.sql.rows("SELECT name, value FROM facts WHERE name >= ? AND name < ?", (f"{prefix}/", f"{prefix}0"))
        return {name[len(prefix) + 1 :]: codec.decode_json(value) for name, value in rows}
