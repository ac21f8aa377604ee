"""Queries on events, which are stored one step to a row.

A step takes the next numbers after the highest that was ever given. Writes are serialized, so that is the order of
commits: whoever has read up to an event will never find a new one before it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from mcp_durable.core.calls import Call
from mcp_durable.core.events import AnyEvent, Event, Unreadable
from mcp_durable.journal import codec, facts
from mcp_durable.journal.payloads import Payload
from mcp_durable.journal.store import Row, Sql

HIGHEST_PRUNED = "events/issued"
"""The fact that keeps a pruned event's seq from being given again."""

_HIGHEST_SEQ = f"""(
    SELECT coalesce(max(seq), 0) FROM (
        SELECT max(last_seq) AS seq FROM history
        UNION ALL SELECT CAST(value AS BIGINT) FROM facts WHERE name = '{HIGHEST_PRUNED}'
    ) AS given
)"""
NEXT_NUMBER = "(SELECT coalesce(max(first_number), 0) + 1 FROM history WHERE subject = ?)"
_ADD_STEP = f"INSERT INTO history VALUES ({_HIGHEST_SEQ} + ?, ?, ?, ?, ?, ?)"
_ADD_EVENT = f"INSERT INTO history VALUES ({_HIGHEST_SEQ} + 1, ?, {NEXT_NUMBER}, ?, NULL, NULL)"
_KEEP_HIGHEST_SEQ = f"""
    INSERT INTO facts VALUES ('{HIGHEST_PRUNED}', CAST({_HIGHEST_SEQ} AS TEXT))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value
"""
_SELECT_HIGHEST = f"SELECT {_HIGHEST_SEQ}"
_NOTE_WRITE = """
    INSERT INTO latest_writes VALUES (?, ?, ?, (SELECT max(last_seq) FROM history))
    ON CONFLICT (server, principal) DO UPDATE SET call_id = excluded.call_id, seq = excluded.seq
"""
_LARGEST_PAYLOAD = 2**16
_SELECT = "SELECT last_seq, subject, events FROM history"


class LoggedEvent(NamedTuple):
    seq: int
    subject: str
    event: AnyEvent | Unreadable


def has_room_for(payload: Payload, before: Call) -> bool:
    is_new = before.version == 0
    is_first_answer = payload.slot == "answer" and not before.answered
    return (is_new or is_first_answer) and len(payload.body) <= _LARGEST_PAYLOAD


def add_step(sql: Sql, call_id: str, first_number: int, events: Sequence[Event], payload: Payload | None) -> None:
    slot, body, _ = payload or (None, None, None)
    sql.run(_ADD_STEP, (len(events), call_id, first_number, codec.encode(events), slot, body))


def note_write(sql: Sql, call: Call) -> None:
    """The latest step has sent it."""
    sql.run(_NOTE_WRITE, (codec.storable(call.server), codec.storable(call.principal), call.id))


def add_event(sql: Sql, subject: str, event: Event) -> None:
    """For a subject that is not a call."""
    sql.run(_ADD_EVENT, (subject, subject, codec.encode([event])))


def _logged(rows: list[Row]) -> Iterator[LoggedEvent]:
    for last_seq, subject, stored in rows:
        events = codec.decode_events(stored)
        for seq, event in enumerate(events, start=last_seq - len(events) + 1):
            yield LoggedEvent(seq, subject, event)


def of(sql: Sql, subject: str) -> list[LoggedEvent]:
    return list(_logged(sql.rows(f"{_SELECT} WHERE subject = ? ORDER BY first_number", (subject,))))


def after(sql: Sql, seq: int, limit: int) -> list[LoggedEvent]:
    """Both ends may fall inside a step."""
    rows = sql.rows(f"{_SELECT} WHERE last_seq > ? ORDER BY last_seq LIMIT ?", (seq, limit))
    return list(islice((each for each in _logged(rows) if each.seq > seq), limit))


def others_after(sql: Sql, seq: int, limit: int) -> list[LoggedEvent]:
    """Each of these is a step of its own."""
    query = f"{_SELECT} WHERE last_seq > ? AND substr(subject, 1, 2) <> 'c_' ORDER BY last_seq LIMIT ?"
    return list(_logged(sql.rows(query, (seq, limit))))


def delete_others(sql: Sql, seqs: Sequence[int]) -> None:
    if seqs:
        sql.run(_KEEP_HIGHEST_SEQ)
        sql.run(f"DELETE FROM history WHERE last_seq IN ({codec.marks(seqs)})", seqs)


def latest(sql: Sql) -> int:
    return int(sql.rows("SELECT coalesce(max(last_seq), 0) FROM history")[0][0])


def latest_moment(sql: Sql) -> float | None:
    last_step = list(_logged(sql.rows(f"{_SELECT} ORDER BY last_seq DESC LIMIT 1")))
    return last_step[-1].event.at if last_step else None


def moment_after(sql: Sql, seq: int) -> float | None:
    """When the step after that event happened, if there is one."""
    next_step = list(_logged(sql.rows(f"{_SELECT} WHERE last_seq > ? ORDER BY last_seq LIMIT 1", (seq,))))
    return next_step[-1].event.at if next_step else None


def highest(sql: Sql) -> int:
    """The highest seq that was ever given, even if its event is gone."""
    return int(sql.rows(_SELECT_HIGHEST)[0][0])


def skip_to(sql: Sql, seq: int) -> None:
    """Give no number up to this one, which is no lower than the highest."""
    facts.put(sql, HIGHEST_PRUNED, seq)


def delete(sql: Sql, subject: str) -> None:
    sql.run(_KEEP_HIGHEST_SEQ)
    sql.run("DELETE FROM history WHERE subject = ?", (subject,))
